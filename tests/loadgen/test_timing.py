from pubsub_loadgen.engine.timing import Pass, Rates, TimeBudget, time_interleaved

BUDGET = TimeBudget(cold_sweep_s=1, warm_sweep_s=1, warm_rounds=1, rounds=4, pass_s=2, scan_s=1)


class Scripted:
    def __init__(self, name, seconds, order):
        self.name, self.seconds, self.order = name, iter(seconds), order

    def warm_up(self, seconds_max):
        return 120

    def timed_pass(self, count, seconds_min):
        self.order.append(self.name)
        return Pass(count, next(self.seconds))


def test_engines_are_interleaved_and_warm_rounds_do_not_count():
    order = []
    rates = time_interleaved(
        [Scripted("a", [1, 2, 4, 3, 3], order), Scripted("b", [4] * 5, order)], BUDGET
    )
    assert "".join(order) == "ab" * 5
    assert rates == [Rates(best=60, mean=40, passes=4), Rates(best=30, mean=30, passes=4)]


def test_a_slow_engine_gets_three_passes():
    assert time_interleaved([Scripted("a", [60] * 5, [])], BUDGET) == [
        Rates(best=2, mean=2, passes=3)
    ]
