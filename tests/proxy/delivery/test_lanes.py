"""Lanes under every order of events that a seed can draw, against pretend matchers."""

import asyncio
import random

import pytest

from pubsub_proxy.delivery import lanes
from pubsub_proxy.delivery.lanes import Lanes
from pubsub_proxy.delivery.stream import OUTBOX_BYTES, Stream
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log.log_start import LogStart
from pubsub_proxy.log.positions import BEGINNING, next_record, position_of
from pubsub_proxy.log.records import Published, Record, encode_content
from pubsub_proxy.matching.batch import MatchBatch
from pubsub_schemas.identity import Identity

LARGE = bytes(OUTBOX_BYTES // 8)


class Simulation:
    def __init__(self, rng, data=LARGE):
        self.rng, self.data = rng, data
        self.log_start, self.trouble = LogStart(), 0
        self.gaps = {}  # For each stream, the stretches that it was told are missing.
        self.lanes = Lanes(BEGINNING)
        self.records, self.positions = [], []
        self.streams = {}  # Each one's start, its interest (every nth event), and what it got.
        self.known = {}  # For each batch, the streams that the matchers had when it was sent.
        self.revision = self.catch_up_batches = self.frames = 0

    @property
    def head(self):
        return position_of(len(self.records))

    def publish(self):
        counts = [self.rng.randrange(5) for _ in range(self.rng.randrange(1, 4))]
        entries = [Published(0, "acme", "x", count, 0, None, None, None) for count in counts]
        number = len(self.records) + 1
        content = encode_content(entries, [b"{}"] * sum(counts))
        self.records.append(Record(number, b"", entries, content))
        self.positions += [position_of(number, n + 1) for n in range(sum(counts))]

    def open(self, start=None):
        if start is None:
            start = self.rng.choice([BEGINNING, self.head, *self.positions[-20:]])
        stream = Stream(Credential(Identity(self.rng.choice("ab"), "x"), 0, 0), None, start)
        self.gaps[stream] = []
        self.streams[stream] = start, self.rng.randrange(1, 4), []
        self.lanes.place(stream)
        return stream

    def dispatch(self, catching_up):
        if not catching_up:
            if (after := self.lanes.next_live(self.head)) is not None:
                batch = self.batch(after)
                bypassed = bool(batch and self.rng.random() < self.trouble)
                sent = batch and self.lanes.dispatch_live(batch, self.revision, bypassed)
                present = set() if bypassed else self.streams.keys() - self.lanes.absent()
                self.known[sent] = [each for each in self.streams if each in present]
        elif (leader := self.lanes.next_catch_up(self.head)) and (
            batch := self.batch(leader.queued)
        ):
            sent = self.lanes.dispatch_catch_up(batch, self.revision, leader)
            self.known[sent] = [each for each in self.streams if each in sent.catching_up]
            self.catch_up_batches += 1

    def batch(self, after):
        if after < self.log_start.position:
            return self.lanes.follow_trim(self.log_start)
        return MatchBatch(
            self.records[next_record(after) - 1 :][:3], after, self.rng.randrange(1, 9)
        )

    def trim(self):
        number = self.rng.randint(
            self.log_start.number, max(self.log_start.number, len(self.records) - 3)
        )
        dropped = [at for at in self.positions if at <= position_of(number)]
        self.log_start = LogStart(number, b"", max(dropped, default=BEGINNING))

    def mark_costly(self):
        org = self.rng.choice("ab")
        self.lanes.mark_costly([each for each in self.streams if each.org == org])

    def toggle_throttle(self):
        self.lanes.throttled = not self.lanes.throttled

    def complete(self, early=0.2):
        if not self.lanes.in_flight:
            return
        sent = self.lanes.in_flight[0]
        done = len(sent.batch.events)
        if done and self.rng.random() < early:
            done = self.rng.randrange(done + 1)
        matches = [
            ([stream], [(at, b"", "", b"", b"", self.data) for at in wanted])
            for stream in self.known.pop(sent)
            if (wanted := self.wanted(stream, sent.batch.positions[:done]))
        ]
        self.lanes.complete(done, matches)

    def wanted(self, stream, positions):
        return [at for at in positions if at % self.streams[stream][1] == 0]

    def tick(self):
        """As the timer does that makes a quiet stream send its position."""
        self.rng.choice(list(self.streams)).has_work.set()

    def write(self, stream):
        if not stream.has_work.is_set():
            return
        if deliveries := stream.take():
            self.frames += 1
            self.streams[stream][2].extend(delivery[0] for delivery in deliveries)
            return
        if gap := stream.interruption:
            assert stream.sent < self.log_start.last_event
            self.gaps[stream].append(range(stream.queued + 1, gap.position + 1))
            stream.skip_to(gap.position)
        stream.has_work.clear()
        self.lanes.unblock(stream)
        assert self.lanes.reached(stream) >= stream.sent
        stream.sent = self.lanes.reached(stream)
        self.check(stream, stream.sent)

    def change_rules(self, stream):
        self.revision += 1
        self.lanes.void_older_than(self.revision)
        if stream.has_matches_older_than(self.revision):
            self.lanes.rematch(stream)

    def lose_a_matcher(self):
        for sent in self.lanes.in_flight:
            self.lanes.void(sent)

    def check(self, stream, end):
        start, _, got = self.streams[stream]
        due = [at for at in self.positions if start < at <= end]
        kept = [at for at in due if not any(at in gap for gap in self.gaps[stream])]
        assert got == self.wanted(stream, kept)

    def turn(self):
        self.dispatch(catching_up=False)
        self.dispatch(catching_up=True)
        self.complete(early=0)
        for stream in self.streams:
            self.write(stream)

    def is_done(self, stream):
        return self.lanes.reached(stream) == self.head and not stream.has_unsent

    def finish(self):
        """No timer ticks here, so a stream that the lanes fail to wake is stuck."""
        self.trouble, self.lanes.throttled = 0, False
        for _ in range(5000):
            self.turn()
            if all(self.is_done(stream) for stream in self.streams):
                return
        raise AssertionError("a stream is stuck")


@pytest.mark.parametrize("seed", range(100))
def test_each_stream_gets_each_of_its_events_once_and_in_order(seed, monkeypatch):
    monkeypatch.setattr(lanes, "COALESCING_STREAMS_MIN", 1 + seed % 3)

    async def main():
        rng = random.Random(seed)
        sim = Simulation(rng, data=LARGE if seed % 5 > 1 else b"")
        sim.trouble = 0.05
        sim.open()
        steps = {
            sim.mark_costly: 1,
            sim.toggle_throttle: 1,
            sim.tick: 2,
            sim.trim: 0.3 * (seed % 2),
            sim.publish: 6,
            sim.open: 0.5,
            lambda: sim.dispatch(catching_up=False): 14,
            lambda: sim.dispatch(catching_up=True): 14,
            sim.complete: 20,
            lambda: sim.write(rng.choice(list(sim.streams))): rng.choice([3, 60]),
            lambda: sim.change_rules(rng.choice(list(sim.streams))): 1,
            sim.lose_a_matcher: 0.5,
        }
        for step in rng.choices(list(steps), list(steps.values()), k=700):
            step()
        sim.finish()
        for stream in sim.streams:
            sim.check(stream, sim.head)

    asyncio.run(main())


def far_behind(streams, records=60):
    sim = Simulation(random.Random(1), data=b"")
    for _ in range(records):
        sim.publish()
    sim.lanes.next_live(sim.head)
    for start in sim.positions[:streams]:
        sim.open(start)
    return sim


def test_many_lagging_streams_share_their_passes_over_the_log():
    async def batches_for(count):
        sim = far_behind(count, records=200)
        sim.finish()
        return sim.catch_up_batches

    assert asyncio.run(batches_for(100)) < 1.5 * asyncio.run(batches_for(1))


def test_a_crowd_is_served_before_it_has_caught_up_and_despite_changes_of_rules():
    async def served(turns, changing):
        sim = far_behind(0, records=200)
        crowd = [sim.open(BEGINNING) for _ in range(lanes.COALESCING_STREAMS_MIN)]
        for _ in range(turns):
            sim.turn()
            for stream in crowd if changing else ():
                sim.change_rules(stream)
        return all(BEGINNING < stream.sent < sim.positions[-100] for stream in crowd)

    assert asyncio.run(served(lanes.COALESCING_ROUNDS_MAX, changing=False))
    assert asyncio.run(served(10, changing=True))


def test_a_costly_org_gets_no_turn_while_it_rests_and_others_do():
    async def main():
        sim = far_behind(6)
        sim.mark_costly()
        costly = sim.lanes.absent()
        starts = {stream: stream.sent for stream in costly}
        sim.lanes.throttled = True
        for _ in range(300):
            sim.turn()
        assert set() < costly < sim.streams.keys()
        assert {stream: stream.sent for stream in costly} == starts
        assert all(map(sim.is_done, sim.streams.keys() - costly))
        sim.finish()

    asyncio.run(main())
