"""Small batches are matched again in idle time, for a while, and the proxy never knows."""

import random

import pytest

from pubsub_matcher import server, warm_up
from pubsub_schemas.link import Run
from support import generators
from support.cases import rule
from support.world import World, answer_of, match_request, random_run, received

ONE = [Run(1, 1, 0, "acme", "x", None)]


def test_the_warm_up_begins_after_some_small_batches_and_ends_for_good():
    eager = []
    progress = warm_up.WarmUp(eager.append)
    assert not any(progress.repeats(is_small=False) for _ in range(1000))
    assert not any(progress.repeats(is_small=True) for _ in range(warm_up.BATCHES_BEFORE))
    assert not eager
    assert progress.repeats(is_small=True) == warm_up.REPEATS
    # Large batches are not repeated, but they count, or the JIT could stay eager for ever.
    assert not any(progress.repeats(is_small=False) for _ in range(warm_up.BATCHES))
    assert not any(progress.repeats(is_small=True) for _ in range(1000))
    assert eager == [True] * warm_up.BATCHES + [False]


def test_a_batch_is_small_by_its_bytes_and_by_its_work():
    world = World()
    for n in range(20):
        world.subscribe(1, f"s{n}", [rule("l", "contains", f"x{n}")])
    assert world.session.take_last_match() is None
    for event, is_small in (({}, True), ({"t": "a" * 9000}, False), ({"l": [1] * 3000}, False)):
        world.match(ONE, [event])
        assert world.session.take_last_match().is_small == is_small


class Proxy:
    """Stands in for the connection. A request arrives once the matcher has polled so many times."""

    def __init__(self, requests):
        self.requests, self.answers = requests, []

    def has_input(self, wait_ms=0):
        if self.requests:
            self.requests[0][0] -= 1
        return bool(self.requests) and self.requests[0][0] < 0

    def read(self):
        if not self.requests:
            raise EOFError
        return self.requests.pop(0)[1]

    def write(self, frames):
        self.answers += frames


@pytest.mark.parametrize(("polls_max", "is_idle"), [(0, False), (30, True)])
def test_repeats_give_way_to_requests_and_change_no_answer(polls_max, is_idle, monkeypatch):
    monkeypatch.setattr(server, "_warm_up", warm_up.WarmUp(lambda _: None))
    rng, world, repeated = random.Random(0), World(), []
    world.change_at_random(rng)
    repeat = world.session.repeat
    monkeypatch.setattr(world.session, "repeat", lambda last: repeated.append(1) or repeat(last))
    batches = [
        ([random_run(rng, 20)._replace(length=1)], [generators.event(rng)]) for _ in range(99)
    ]
    requests = [match_request(n, *batch) for n, batch in enumerate(batches)]
    proxy = Proxy([[rng.randint(0, polls_max), request] for request in requests])
    with pytest.raises(EOFError):
        server._converse(proxy, world.session, b"")
    answers = [answer_of(frame) for frame in proxy.answers[1:]]
    assert [request_id for request_id, _ in answers] == list(range(len(batches)))
    for (_, answer), (runs, events) in zip(answers, batches):
        assert received(answer, events) == world.expected(runs, events)
    assert len(repeated) > 100 if is_idle else not repeated


def test_the_jit_is_not_eager_while_requests_queue_up(monkeypatch):
    eager, world = [], World()
    progress = warm_up.WarmUp(eager.append)
    monkeypatch.setattr(server, "_warm_up", progress)
    while not progress.repeats(is_small=True):
        pass
    seen, match = [], world.session.engine.match
    monkeypatch.setattr(
        world.session.engine, "match", lambda *a: seen.append(eager[-1]) or match(*a)
    )
    proxy = Proxy([[0, match_request(n, ONE, [{}])] for n in range(5)])
    with pytest.raises(EOFError):
        server._converse(proxy, world.session, b"")
    assert seen[:6] == [True, False, False, False, False, True]  # The last is a repeat.
