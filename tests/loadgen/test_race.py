from pubsub_loadgen.engine.race import Effort, Pass, Rates, race

EFFORT = Effort(cold_sweep_s=1, warm_sweep_s=1, warm_rounds=1, rounds=4, pass_s=2, scan_s=1)


class Scripted:
    def __init__(self, name, seconds, turns):
        self.name, self.seconds, self.turns = name, iter(seconds), turns

    def warm_up(self, seconds_max):
        return 120

    def timed_pass(self, count, seconds_min):
        self.turns.append(self.name)
        return Pass(count, next(self.seconds))


def test_contenders_take_turns_and_warm_rounds_do_not_count():
    turns = []
    rates = race([Scripted("a", [1, 2, 4, 3, 3], turns), Scripted("b", [4] * 5, turns)], EFFORT)
    assert "".join(turns) == "ab" * 5
    assert rates == [Rates(best=60, mean=40, passes=4), Rates(best=30, mean=30, passes=4)]


def test_a_slow_contender_gets_three_passes():
    assert race([Scripted("a", [60] * 5, [])], EFFORT) == [Rates(best=2, mean=2, passes=3)]
