"""Lanes and rounds under every order of events that a seed can draw, against pretend matchers."""

import asyncio
import random
from itertools import islice
from unittest import mock

import pytest

from pubsub_policy.audience import Audience
from pubsub_proxy.delivery import lane, lanes, round_planning, stream
from pubsub_proxy.delivery.lane import LiveLane, Round
from pubsub_proxy.delivery.lanes import Lanes
from pubsub_proxy.delivery.stream import OrgShare, Stream, StreamState
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log.entries import Published
from pubsub_proxy.log.log_start import LogStart
from pubsub_proxy.log.positions import BEGINNING, next_record, position_of
from pubsub_proxy.log.records import Record, encode_content
from pubsub_proxy.state.model import StoredPolicy
from pubsub_schemas.identity import Identity

LARGE = bytes(stream.OUTBOX_BYTES // 8)
# Each publisher, and the orgs that it has a policy for.
GRANTS = {"p": "a", "q": "ab", "r": "c", "s": ""}


class Simulation:
    """It plays the matchers, the tasks that run lanes, and each stream's session."""

    def __init__(self, rng, data=b""):
        self.rng, self.data = rng, data
        self.lanes = Lanes(lambda *_: None, throttling=None)
        self.rounds = self.lanes.rounds
        for org, others in GRANTS.items():
            audiences = (Audience(f"org:{other}") for other in others)
            self.lanes.reach.add((org, StoredPolicy("", each, "", True)) for each in audiences)
        self.log_start, self.records = LogStart(), []
        self.events = {}  # By position: the orgs that may see it.
        self.streams = {}  # Each one's start, its interest (every nth event), and what it got.
        self.gaps = {}  # For each stream, the stretches that it was told are missing.
        self.known = {}  # For each batch, the streams that it was matched for.
        self.steps = {}  # For each lane that is part-way through a delivery, the rest of it.
        self.shares = {org: OrgShare() for org in "abc"}
        self.stuck = set()  # The queues that the matchers do not answer.
        self.batches = 0

    def publish(self, orgs="pqrs", to=0.2):
        number, entries, bodies = len(self.records) + 1, [], []
        position = position_of(number, 0)
        for _ in range(self.rng.randrange(1, 4)):
            org, count = self.rng.choice(orgs), self.rng.randrange(5)
            named = self.rng.choice("abc") if self.rng.random() < to else None
            lines = b"\n".join(b"%d" % (position + 1 + n) for n in range(count))
            groups = named and [f"org:{named}"]
            entries.append(Published(0, org, "x", count, len(lines), groups, None, None))
            bodies += [lines] if count else []
            self.events.update({position + 1 + n: named or GRANTS[org] for n in range(count)})
            position += count
        self.records.append(Record(number, b"", entries, encode_content(entries, bodies)))
        self.lanes.append(self.records[-1], ())

    def open(self, start=None, org=None, every=None):
        if start is None:
            start = self.rng.choice([BEGINNING, self.lanes.head, *list(self.events)[-20:]])
        org = org or self.rng.choice("abc")
        opened = Stream(Credential(Identity(org, "x"), 0, 0), None, start, None, self.shares[org])
        self.gaps[opened] = []
        self.streams[opened] = start, every or self.rng.randrange(1, 4), []
        self.lanes.place(opened)
        return opened

    def running(self):
        return [
            *self.lanes.live.values(),
            *self.rounds.sweeps.values(),
            *self.rounds.solos.values(),
        ]

    def start_round(self, org=None):
        if org is None:
            leader = self.rounds.sweep_leader()
        else:
            leader = org not in self.rounds.solos and self.rounds.solo_leader(org, self.lanes.head)
        if leader and leader.queued >= self.lanes.head:
            self.lanes.place(leader)
        elif leader and leader.queued < self.log_start.position:
            self.lanes.follow_trim(self.log_start)
        elif leader:
            records = self.records[next_record(leader.queued) - 1 :][:3]
            round_planning.start_round(self.lanes, leader, org is None, records, (), now_ns=0)

    def dispatch(self, which):
        if which not in self.steps and which.can_cut(3):
            sent = which.cut()
            if len(sent.batch.events) > 1 and self.rng.random() < 0.1:
                which.shorten(sent, self.rng.randrange(1, len(sent.batch.events)))
            assert list(map(int, sent.batch.events)) == sent.batch.positions
            self.known[sent] = [each for each in self.streams if self.lanes.has(which, each)]
            self.batches += 1

    def advance(self, which, count=None, trouble=0.0):
        """Runs that many steps of the lane's delivery, or all of them."""
        if which.queue not in self.stuck:
            steps = self.steps.setdefault(which, self.complete(which, trouble))
            if len(list(islice(steps, count))) != count:
                del self.steps[which]

    def complete(self, which, trouble):
        if which.has_next:
            sent = which.in_flight[0]
            done, known = len(sent.batch.events), self.known.pop(sent)
            if self.rng.random() < trouble:
                done = self.rng.randrange(done + 1)
            if known and self.rng.random() < trouble / 2:
                left_out = known.pop(self.rng.randrange(len(known)))
                if self.lanes.has(which, left_out):
                    self.lanes.evict(left_out, isolate=self.rng.random() < 0.5)
            matches = (
                ([each], [(at, b"", "", b"", b"", self.data, None) for at in wanted])
                for each in known
                if (wanted := self.wanted(each, sent.batch.positions[:done]))
            )
            for _ in self.lanes.deliver(which, sent, matches):
                yield
                if which.is_done:
                    return
            which.complete(done)
            if isinstance(which, LiveLane):
                yield from self.lanes.release_waiters(which)
        if isinstance(which, Round) and (which.is_done or not which.streams):
            for each in which.streams:
                each.is_isolated &= self.rng.random() < trouble
            which.abandon()
            yield from self.lanes.end_round(which)
        elif which.is_done and self.lanes.live.get(which.org) is which:
            del self.lanes.live[which.org]

    def wanted(self, of, positions):
        every = self.streams[of][1]
        return [at for at in positions if at % every == 0 and of.org in self.events[at]]

    def tick(self):
        for each in self.rounds.tick(self.lanes.head, self.lanes.reached):
            self.lanes.evict(each)

    def trim(self):
        least = self.log_start.number
        number = self.rng.randint(least, max(least, len(self.records) - 3))
        dropped = [at for at in self.events if at <= position_of(number)]
        self.log_start = LogStart(number, b"", max(dropped, default=BEGINNING))

    def write(self, to):
        if not to.has_work.is_set():
            return
        if to.outbox:
            self.streams[to][2].extend(delivery[0] for delivery in to.take())
            return
        if gap := to.interruption:
            assert to.sent < self.log_start.last_event
            self.gaps[to].append(range(to.queued + 1, gap.position + 1))
            to.go_to(gap.position)
        if to.state is StreamState.BLOCKED:
            self.lanes.place(to)
        to.has_work.clear()
        assert self.lanes.reached(to) >= to.sent
        to.go_to(self.lanes.reached(to))  # As a heartbeat does.
        self.check(to, to.sent)

    def rematch(self, which):
        self.lanes.rewind(which, which.sent, StreamState.BLOCKED)

    def check(self, of, end):
        start, _, got = self.streams[of]
        due = [at for at in self.events if start < at <= end]
        assert got == self.wanted(of, [at for at in due if not any(at in g for g in self.gaps[of])])

    def turn(self):
        for org in None, *"abc":
            self.start_round(org)
        for each in self.running():
            self.dispatch(each)
            self.advance(each)
        for each in self.streams:
            self.write(each)

    def is_done(self, which):
        return self.lanes.reached(which) == self.lanes.head and not which.outbox

    def finish(self):
        """No timer ticks here, so a stream that the lanes fail to wake is stuck."""
        self.rounds.favoured = None
        for _ in range(5000):
            self.turn()
            if all(map(self.is_done, self.streams)):
                return
        raise AssertionError("a stream is stuck")


@pytest.mark.parametrize("seed", range(150))
def test_each_stream_gets_each_of_its_events_once_and_in_order(seed, monkeypatch):
    monkeypatch.setattr(lanes, "COALESCING_STREAMS_MIN", 1 + seed % 3)
    monkeypatch.setattr(round_planning, "ROUND_BYTES", 300 if seed % 2 else 10_000)
    monkeypatch.setattr(lanes, "STEP_BYTES", 0 if seed % 4 else lanes.STEP_BYTES)
    monkeypatch.setattr(lane, "EVENTS_MAX", 1 + seed % 7)

    async def main():
        rng = random.Random(seed)
        sim = Simulation(rng, data=LARGE if seed % 5 > 2 else b"")
        sim.open()

        def with_a(things, act):
            return lambda: (found := list(things())) and act(rng.choice(found))

        steps = {
            sim.publish: 6,
            sim.open: 0.5,
            sim.tick: rng.choice([0.2, 3]),
            sim.trim: 0.3 * (seed % 2),
            with_a(lambda: [None, None, *"abc"], sim.start_round): 12,
            with_a(sim.running, sim.dispatch): 25,
            with_a(sim.running, lambda each: sim.advance(each, rng.randrange(1, 12), 0.2)): 45,
            with_a(sim.lanes.live.values, sim.lanes.drop): 0.2,
            with_a(sim.streams.keys, sim.write): rng.choice([3, 60]),
            with_a(sim.streams.keys, lambda each: each.has_work.set()): 3,
            with_a(sim.streams.keys, sim.rematch): 0.5,
        }
        for step in rng.choices(list(steps), list(steps.values()), k=1500):
            step()
        sim.finish()
        for each in sim.streams:
            sim.check(each, sim.lanes.head)
        assert not any(share.unsent_bytes for share in sim.shares.values())

    asyncio.run(main())


def run(test):
    return lambda: asyncio.run(_call(test))


async def _call(test):
    test(Simulation(random.Random(1)))


@run
def test_a_stream_never_waits_for_events_that_cannot_reach_it(sim):
    held_up, free = sim.open(BEGINNING, "a", every=1), sim.open(BEGINNING, "b", every=1)
    sim.stuck = {"live p"}
    for _ in range(30):
        sim.publish("pq", to=0)
    for _ in range(100):
        sim.turn()
    assert sim.is_done(free)
    assert held_up.sent < position_of(3)
    sim.stuck = set()
    sim.finish()
    sim.check(held_up, sim.lanes.head)


@run
def test_events_that_can_reach_no_stream_are_not_matched(sim):
    idle = sim.open(BEGINNING, "b")
    for _ in range(30):
        sim.publish("prs", to=0)
    assert not sim.lanes.live
    replaying = sim.open(BEGINNING, "b")
    sim.finish()
    assert (sim.batches, sim.is_done(idle), sim.is_done(replaying)) == (0, True, True)


@run
def test_an_org_overtakes_a_slow_lane_that_gives_it_nothing(sim):
    waiting = sim.open(BEGINNING, "a", every=1)
    sim.stuck = {"live p"}
    for _ in range(6):
        sim.publish("pq", to=0)
    for _ in range(30):
        sim.turn()
        sim.tick()
    assert sim.is_done(waiting)
    assert waiting.state is StreamState.LIVE
    sim.check(waiting, sim.lanes.head)


@run
def test_a_stalled_sweep_holds_up_no_other_org(sim):
    for _ in range(30):
        sim.publish()
    sim.open(BEGINNING, "a")
    others = [sim.open(BEGINNING, org) for org in "bc"]
    sim.stuck = {"sweep a", "catch-up a"}
    for _ in range(100):
        sim.turn()
        sim.tick()
    assert all(map(sim.is_done, others))


@run
def test_a_stream_that_overtakes_a_long_lane_still_paces_its_publisher(sim):
    held = sim.open(BEGINNING, "a", every=1)
    sim.stuck = {"live p", "catch-up a"}
    for orgs in "ppq":
        sim.publish(orgs, to=0)
    sim.turn()
    sim.lanes.evict(held)
    sim.rounds.favoured = "a"
    with mock.patch.object(round_planning, "ROUND_BYTES", 1):
        sim.start_round("a")
    assert held.state is StreamState.JOINING
    before = sim.lanes.live["p"].size
    for _ in range(3):
        sim.publish("p", to=0)
    assert sim.lanes.live["p"].size > before


@run
def test_a_live_batch_from_before_a_rematch_does_not_make_the_rematch_look_stale(sim):
    rematched = sim.open(BEGINNING, "a", every=1)
    while "q" not in sim.lanes.live:
        sim.publish("q", to=0)
    sim.dispatch(live := sim.lanes.live["q"])
    sim.lanes.rewind(rematched, BEGINNING, StreamState.BLOCKED)
    sim.lanes.place(rematched)
    sim.start_round()
    sim.dispatch(sweep := sim.rounds.sweeps["a"])
    sweep.in_flight[0].revision = live.in_flight[0].revision + 1
    sim.advance(live)
    sim.advance(sweep)
    assert (rematched.state, rematched.revision) == (StreamState.LIVE, 1)


@run
def test_an_isolated_org_shares_no_batch(sim):
    costly, other = sim.open(BEGINNING, "a"), sim.open(BEGINNING, "b")
    sim.lanes.evict(costly, isolate=True)
    sim.stuck = {"catch-up a"}
    for _ in range(30):
        sim.publish("q")
        sim.turn()
    assert [known for known in sim.known.values() if costly in known and len(known) > 1] == []
    assert sim.is_done(other)
    assert not sim.is_done(costly)


@run
def test_a_favoured_org_still_serves_its_isolated_streams(sim):
    for _ in range(100):
        sim.publish("p", to=0)
    replaying, isolated = sim.open(BEGINNING, "a"), sim.open(position_of(90), "a")
    sim.lanes.evict(isolated, isolate=True)
    for _ in range(30):
        sim.tick()
        sim.tick()
        sim.start_round("a")
        for each in sim.running():
            sim.dispatch(each)
            sim.advance(each)
        if isolated.queued > position_of(90):
            break
    assert isolated.queued > position_of(90)
    assert BEGINNING < replaying.queued < position_of(10)


def test_many_streams_that_are_behind_share_their_passes_over_the_log():
    async def batches_for(count):
        sim = Simulation(random.Random(1))
        for _ in range(200):
            sim.publish("q", to=0)
        for start in list(sim.events)[:count]:
            sim.open(start, sim.rng.choice("ab"))
        sim.finish()
        return sim.batches

    assert asyncio.run(batches_for(100)) < 1.5 * asyncio.run(batches_for(1))


def test_an_orgs_streams_together_hold_a_bounded_number_of_bytes(monkeypatch):
    monkeypatch.setattr(stream, "ORG_BYTES", 20 * len(LARGE))
    monkeypatch.setattr(lane, "EVENTS_MAX", 1)

    async def main():
        sim = Simulation(random.Random(1), data=LARGE)
        unread = [sim.open(BEGINNING, "a", every=1) for _ in range(10)]
        for _ in range(100):
            sim.publish("p", to=0)
            for each in sim.running():
                sim.dispatch(each)
                sim.advance(each)
        assert {each.state for each in unread} == {StreamState.BLOCKED}
        assert sim.shares["a"].unsent_bytes < 21 * len(LARGE)
        sim.finish()

    asyncio.run(main())
