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
        self.known = {}  # For each flight, the streams that the matchers had when it left.
        self.revision = self.lagging_flights = self.frames = 0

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

    def depart(self, lagging):
        if not lagging:
            if (after := self.lanes.next_live(self.head)) is not None:
                batch = self.batch(after)
                bypassed = bool(batch and self.rng.random() < self.trouble)
                flight = batch and self.lanes.depart_live(batch, self.revision, bypassed)
                present = set() if bypassed else self.streams.keys() - self.lanes.absent()
                self.known[flight] = [each for each in self.streams if each in present]
        elif (leader := self.lanes.next_lagging(self.head)) and (
            batch := self.batch(leader.queued)
        ):
            flight = self.lanes.depart_lagging(batch, self.revision, leader)
            self.known[flight] = [each for each in self.streams if each in flight.lagging]
            self.lagging_flights += 1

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

    def demote(self):
        org = self.rng.choice("ab")
        self.lanes.demote([each for each in self.streams if each.org == org])

    def rest_or_go_on(self):
        self.lanes.resting = not self.lanes.resting

    def land(self, early=0.2):
        if not self.lanes.flights:
            return
        flight = self.lanes.flights[0]
        done = len(flight.batch.events)
        if done and self.rng.random() < early:
            done = self.rng.randrange(done + 1)
        matches = [
            ([stream], [(at, b"", b"", b"", self.data) for at in wanted])
            for stream in self.known.pop(flight)
            if (wanted := self.wanted(stream, flight.batch.positions[:done]))
        ]
        self.lanes.land(done, matches)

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
        if gap := stream.hurdle:
            assert stream.sent < self.log_start.last_event
            self.gaps[stream].append(range(stream.queued + 1, gap.position + 1))
            stream.sent, stream.queued, stream.hurdle = gap.position, gap.position, None
        stream.has_work.clear()
        self.lanes.drained(stream)
        assert self.lanes.reached(stream) >= stream.sent
        stream.sent = self.lanes.reached(stream)
        self.check(stream, stream.sent)

    def change_rules(self, stream):
        self.revision += 1
        self.lanes.void_older_than(self.revision)
        if stream.holds_older_than(self.revision):
            stream.drop_unsent()
            self.lanes.place(stream)

    def lose_a_matcher(self):
        for flight in self.lanes.flights:
            self.lanes.void(flight)

    def check(self, stream, end):
        start, _, got = self.streams[stream]
        due = [at for at in self.positions if start < at <= end]
        kept = [at for at in due if not any(at in gap for gap in self.gaps[stream])]
        assert got == self.wanted(stream, kept)

    def turn(self):
        self.depart(lagging=False)
        self.depart(lagging=True)
        self.land(early=0)
        for stream in self.streams:
            self.write(stream)

    def is_done(self, stream):
        return self.lanes.reached(stream) == self.head and not stream.has_unsent

    def finish(self):
        """No timer ticks here, so a stream that the lanes fail to wake is stuck."""
        self.trouble, self.lanes.resting = 0, False
        for _ in range(5000):
            self.turn()
            if all(self.is_done(stream) for stream in self.streams):
                return
        raise AssertionError("a stream is stuck")


@pytest.mark.parametrize("seed", range(100))
def test_each_stream_gets_each_of_its_events_once_and_in_order(seed, monkeypatch):
    monkeypatch.setattr(lanes, "CROWD", 1 + seed % 3)

    async def main():
        rng = random.Random(seed)
        sim = Simulation(rng, data=LARGE if seed % 5 > 1 else b"")
        sim.trouble = 0.05
        sim.open()
        steps = {
            sim.demote: 1,
            sim.rest_or_go_on: 1,
            sim.tick: 2,
            sim.trim: 0.3 * (seed % 2),
            sim.publish: 6,
            sim.open: 0.5,
            lambda: sim.depart(lagging=False): 14,
            lambda: sim.depart(lagging=True): 14,
            sim.land: 20,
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
    async def flights_for(count):
        sim = far_behind(count, records=200)
        sim.finish()
        return sim.lagging_flights

    assert asyncio.run(flights_for(100)) < 1.5 * asyncio.run(flights_for(1))


def test_a_crowd_is_served_before_it_has_caught_up_and_despite_changes_of_rules():
    async def served(turns, changing):
        sim = far_behind(0, records=200)
        crowd = [sim.open(BEGINNING) for _ in range(lanes.CROWD)]
        for _ in range(turns):
            sim.turn()
            for stream in crowd if changing else ():
                sim.change_rules(stream)
        return all(BEGINNING < stream.sent < sim.positions[-100] for stream in crowd)

    assert asyncio.run(served(lanes.HELD_TURNS_MAX, changing=False))
    assert asyncio.run(served(10, changing=True))


def test_a_costly_org_gets_no_turn_while_it_rests_and_others_do():
    async def main():
        sim = far_behind(6)
        sim.demote()
        costly = sim.lanes.absent()
        starts = {stream: stream.sent for stream in costly}
        sim.lanes.resting = True
        for _ in range(300):
            sim.turn()
        assert set() < costly < sim.streams.keys()
        assert {stream: stream.sent for stream in costly} == starts
        assert all(map(sim.is_done, sim.streams.keys() - costly))
        sim.finish()

    asyncio.run(main())
