"""Requests that share a matcher: their order, their turns, and what each sees of the others."""

import itertools
import math
import random
import threading

import pytest

from pubsub_matcher import changes, scheduler, shared_index, stride, subscriptions, work
from pubsub_matcher.fair_queue import FairQueue
from pubsub_matcher.index import sharded_dict
from pubsub_schemas import link
from pubsub_schemas.identity import Identity
from pubsub_schemas.link import Run
from pubsub_schemas.shards import shard_key
from support import generators
from support.cases import rule
from support.world import (
    READERS,
    World,
    change_request,
    converse,
    expected,
    match_request,
    random_run,
    received,
)

ONE = [Run(1, 1, 0, "acme", "z", None)]
LONG = {"text": "a" * 50_000}
TICK_S = 1e-7


@pytest.fixture
def world():
    """Reader 0 takes dozens of slices for a LONG event, and reader 1 takes less than one."""
    readers = [Identity("shop", "app"), Identity("port", "app")]
    made = World(itertools.count(step=TICK_S).__next__, readers=readers)
    made.grant("acme", "p", {"group": "*"})
    for i in range(300):
        made.subscribe(0, f"s{i}", [rule("text", "contains", f"b{i}")])
    made.subscribe(1, "all", [])
    return made


def costly(request_id, queue):
    return match_request(request_id, ONE, [LONG], queue, readers=[0])


def cheap(request_id, queue):
    return match_request(request_id, ONE, [{}], queue, readers=[1])


def test_only_a_sharded_reader_gets_keys():
    by = dict(enumerate([None, "id", "$publisher", "$sender"]))
    world = World(by=by, readers=[Identity("shop", "app")] * 4)
    world.grant("acme", "p", {"group": "*"})
    world.subscribe(0, "all", [])
    answer = world.match([Run(2, 1, 0, "acme", "z", None)], [{"id": 4.0}, {}])
    keys = {hits.reader: hits.keys for hits in answer.hits}
    assert keys == {0: [], 1: [shard_key([4]), shard_key([])], 2: [shard_key(["acme"])] * 2}


def test_readers_of_one_identity_share_its_subscriptions():
    world = World(by={n: f"k{n}" for n in range(20)}, readers=[Identity("shop", "app")] * 20)
    world.subscribe(0, "s", [rule("id", "eq", 1)])
    assert world.engine.subscriptions.index.size == 1


def test_a_cheap_request_and_a_ping_wait_one_slice_for_a_costly_one(world):
    later = [cheap(2, "quiet"), ({"type": "ping", "id": 3}, b""), cheap(4, "busy")]
    ended = {
        n: at for n, (at, _) in converse(world.session, {0: [costly(1, "busy")], 5: later}).items()
    }
    assert (ended[3], ended[2]) == (5, 6)
    assert 20 < ended[1] < ended[4]


def test_busy_queues_take_equal_turns_however_many_requests_they_have(world):
    requests = [*(costly(n, "many") for n in range(5)), costly(5, "one")]
    answers = converse(world.session, {0: requests})
    assert abs(answers[5][0] - answers[0][0]) <= 2
    assert answers[5][1].busy_s == pytest.approx(answers[4][1].busy_s, rel=0.1)


def test_a_queue_is_not_made_to_pay_for_a_pause_of_the_whole_process():
    queue, turns = FairQueue(), []
    for name in "quiet", "quiet", "busy":
        queue.add(name, name)
    assert queue.take(lambda: True) == "quiet"
    queue.finish(100 * scheduler.SLICE_S)
    while (job := queue.take(lambda: True)) == "busy":
        turns.append(job)
        queue.suspend(scheduler.SLICE_S)
    assert 1 <= len(turns) <= 2
    queue.suspend(100 * scheduler.SLICE_S)  # A second long slice may be its own doing.
    while queue.take(lambda: True) == "busy":
        turns.append("busy")
        queue.suspend(scheduler.SLICE_S)
    assert len(turns) >= 100


@pytest.mark.parametrize(("replays", "live_share"), [(1, 1 / 2), (4, 1 / 5), (200, 1 / 5)])
def test_live_events_keep_a_share_however_many_orgs_replay(replays, live_share):
    queue, turns = FairQueue(), []
    for n in range(replays):
        queue.add(f"replay {n}", "replay")
    queue.add("live", "live", is_live=True)
    for _ in range(2500):
        turns.append(queue.take(lambda: True))
        queue.suspend(scheduler.SLICE_S)
    assert turns.count("live") / len(turns) == pytest.approx(live_share, abs=0.02)


def test_a_batch_that_waits_its_turn_sees_no_later_change(world):
    revocation = change_request(3, "acme", [["policy", "p"]])
    answers = converse(world.session, {0: [costly(1, "a"), cheap(2, "a")], 2: [revocation]})
    assert answers[3][0] < answers[2][0]
    assert [hits.ids for hits in answers[2][1].hits] == [[b"all"]]
    assert not world.engine.grants.of("acme")


def test_a_cancelled_request_is_answered_at_once_and_its_work_stops(world):
    cancels = [({"type": "cancel", "id": n}, b"") for n in (1, 2, 99)]
    requests = {0: [costly(1, "a"), costly(2, "a"), cheap(3, "a")], 4: cancels}
    answers = converse(world.session, requests)
    assert [(answers[n][0], answers[n][1].events_done) for n in (1, 2)] == [(4, 0)] * 2
    assert answers[3][0] < 8
    world.revoke("acme", "p")
    assert not world.engine.grants.of("acme")  # No snapshot keeps it.


def test_with_no_thread_to_spare_jobs_wait_for_those_that_have_begun(world, monkeypatch):
    monkeypatch.setattr(scheduler, "_thread_slots", threading.Semaphore(2))
    answers = converse(world.session, {0: [costly(n, f"q{n}") for n in range(6)]})
    assert [answer.events_done for _, answer in answers.values()] == [1] * 6
    ends = sorted(at for at, _ in answers.values())
    assert ends[0] < 0.6 * ends[-1]  # With a thread for each, all six would end together.


def test_a_bad_request_ends_the_session_and_every_suspended_job(world):
    before = set(threading.enumerate())
    bad = change_request(9, "shop", [["unknown"]])
    with pytest.raises(link.LinkError, match="unknown form"):
        converse(world.session, {0: [costly(n, f"q{n}") for n in range(3)], 7: [bad]})
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


class Model(World):
    """Keeps its changes to itself, so that a test can send them when it likes."""

    def __init__(self, **options):
        self.rows = {}
        super().__init__(**options)

    def change(self, org, *rows):
        own = [
            {key: value for key, value in table.items() if org_of(key, value) == org}
            for table, org_of in (
                (self.readers, lambda _, reader: reader[0].org),
                (self.policies, lambda key, _: key[0]),
                (self.subscriptions, lambda key, _: key[0].org),
            )
        ]
        self.rows.setdefault(org, []).append((rows[0], own))

    def expected_after(self, counts, runs, events):
        """What a batch must get once each org has had that many of its rows applied."""
        tables = {}, {}, {}
        for org, count in counts.items():
            for table, own in zip(tables, self.rows[org][count - 1][1]):
                table.update(own)
        return expected(*tables, runs, events)


@pytest.mark.parametrize(("seed", "shared_steps"), [(0, 0), (1, 150), (2, 150), (3, math.inf)])
def test_a_batch_is_matched_against_one_moment_however_changes_interleave(
    seed, shared_steps, monkeypatch
):
    rng = random.Random(seed)
    monkeypatch.setattr(subscriptions, "_SHARED_STEPS_MAX", shared_steps)
    monkeypatch.setattr(work, "PAUSE_STEPS", 8)
    monkeypatch.setattr(scheduler, "SLICE_PAUSES", 1)
    monkeypatch.setattr(sharded_dict, "PLAIN_KEYS_MAX", [2, 1000][seed % 2])
    monkeypatch.setattr(stride, "_EVENTS_TIMES_ENTRIES", 500)
    monkeypatch.setattr(shared_index, "SEARCH_STEPS_MAX", 300)
    # Steps of uneven length make the order of slices irregular.
    clock_s = itertools.accumulate(iter(lambda: rng.random() ** 8 * TICK_S, None)).__next__
    model = Model(clock_s=clock_s, by={2: "a"})
    model.change_at_random(rng)
    loaded = {org: len(rows) for org, rows in model.rows.items()}
    for number in (1, 2):
        model.change_at_random(rng)
        model.remove_reader(number)
        model.add_reader(len(READERS) + number, READERS[number])
    for org, rows in model.rows.items():
        model.session.handle(*change_request(0, org, [row for row, _ in rows[: loaded[org]]]))

    begun, ended, moments = dict(loaded), dict(loaded), []
    apply_row, open_snapshot = changes._apply_row, model.engine.versions.open

    def counted_row(engine, org, row, meter):
        begun[org] += 1
        apply_row(engine, org, row, meter)
        ended[org] += 1

    def dated_snapshot():
        moments.append([{ended[org], begun[org]} for org in loaded])
        return open_snapshot()

    monkeypatch.setattr(changes, "_apply_row", counted_row)
    monkeypatch.setattr(model.engine.versions, "open", dated_snapshot)
    batches = [
        ([random_run(rng, n + 1)], [generators.event(rng) for _ in "1234"]) for n in range(60)
    ]
    requests = {n * 190: [match_request(n, *each, f"q{n % 3}")] for n, each in enumerate(batches)}
    ids = itertools.count(len(batches))
    for org, rows in model.rows.items():
        for n, (row, _) in enumerate(rows[loaded[org] :]):
            requests.setdefault(n * 150, []).append(change_request(next(ids), org, [row]))
    answers = converse(model.session, requests)

    for n, (runs, events) in enumerate(batches):
        choices = itertools.product(*moments[n])
        allowed = (model.expected_after(dict(zip(loaded, each)), runs, events) for each in choices)
        assert received(answers[n][1], events) in allowed
    assert len({str(each) for each in moments}) > 30
    assert sum(len(answer.hits) for _, answer in answers.values()) > 60

    assert all(ended[org] == len(rows) for org, rows in model.rows.items())
    for owner, name in list(model.subscriptions):
        model.session.handle(*change_request(0, owner.org, [["subscription", owner.name, name]]))
    for number, (identity, _) in model.readers.items():
        model.session.handle(*change_request(0, identity.org, [["reader", number]]))
    held = model.engine.subscriptions
    assert (held.orgs, held.readers, held.index.is_empty()) == ({}, {}, True)
