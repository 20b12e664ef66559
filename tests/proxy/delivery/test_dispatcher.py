"""Moments between two slices of a delivery, which a test of a whole broker cannot pick."""

import asyncio
import itertools
import math
from types import SimpleNamespace

from pubsub_proxy.base.scheduler import SLICE_S, FairScheduler
from pubsub_proxy.delivery.dispatcher import Dispatcher
from pubsub_proxy.delivery.lanes import Lanes
from pubsub_proxy.delivery.policy_expiry import PolicyExpiry
from pubsub_proxy.delivery.rule_changes import RuleChanges
from pubsub_proxy.delivery.stream import OrgShare, Stream
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log.cursors import Cursors
from pubsub_proxy.log.entries import Published
from pubsub_proxy.log.records import Record, encode_content
from pubsub_proxy.matching.pool import Pool
from pubsub_proxy.matching.readers import Readers
from pubsub_proxy.state.model import StoredPartner
from pubsub_schemas.identity import Identity
from pubsub_schemas.link import Answer
from support.stores import asynchronous


class Rig:
    """Every step is a slice of its own, and `log` has each barrier and each frame."""

    def __init__(self, streams):
        self.log, self.readers = [], Readers()
        self.lanes = Lanes(self.readers.set_live, throttling=None)
        scheduler = FairScheduler(itertools.count(step=SLICE_S).__next__)
        sync, cursors = SimpleNamespace(readers=self.readers), Cursors(bytes(32))
        expiry = PolicyExpiry(changes := RuleChanges(), lambda: 0, lambda: True)
        self.dispatcher = Dispatcher(
            self.lanes, Pool(1), sync, changes, expiry, scheduler, cursors, self._barrier, None
        )
        self.streams = [self._open(f"org{n}") for n in range(streams)]

    def publish(self, number, org):
        entries = [Published(number, org, "app", 1, 2, ["*"], None, None)]
        record = Record(number, bytes(32), entries, encode_content(entries, [b"{}"]))
        [lane] = self.lanes.append(record, ())
        return lane, lane.cut()

    def _open(self, org):
        credential = Credential(Identity(org, "app"), 0, math.inf)
        stream = Stream(credential, None, self.lanes.head, None, OrgShare())
        stream.flush = lambda: stream.outbox and stream.take() and self.log.append("frame")
        self.readers.add(stream)
        self.lanes.place(stream)
        return stream

    async def _barrier(self):
        self.log.append("barrier")
        await asyncio.sleep(0)


@asynchronous
async def test_every_slice_that_releases_held_matches_follows_a_read_barrier():
    rig = Rig(streams=5)
    (slow, slow_batch), (fast, fast_batch) = rig.publish(1, "slow"), rig.publish(2, "fast")
    delivery = fast_batch.first, b"cursor", "fast", b"", b"id", b"{}", None
    list(rig.lanes.deliver(fast, fast_batch, [(rig.streams, [delivery])]))
    fast.complete(1)
    list(rig.lanes.release_waiters(fast))
    assert rig.log == []
    await rig.dispatcher._complete(slow, slow_batch)
    before_frames = [before for before, each in itertools.pairwise(rig.log) if each == "frame"]
    assert before_frames == ["barrier"] * 5


@asynchronous
async def test_an_org_that_takes_only_its_partners_events_waits_for_no_others():
    rig = Rig(streams=2)
    entries = StoredPartner("fast", "{}", suspended=False), StoredPartner("*", "{}", suspended=True)
    rig.lanes.reach.add_partners(("org0", each) for each in entries)
    rig.publish(1, "slow")
    fast, batch = rig.publish(2, "fast")
    delivery = batch.first, b"cursor", "fast", b"", b"id", b"{}", None
    list(rig.lanes.deliver(fast, batch, [(rig.streams, [delivery])]))
    assert (rig.log, [bool(each.held) for each in rig.streams]) == (["frame"], [False, True])


@asynchronous
async def test_a_lane_may_be_dropped_after_any_step_of_a_delivery():
    for steps_before in range(4):
        rig = Rig(streams=3)
        lane, batch = rig.publish(1, "acme")
        steps = rig.dispatcher._deliver(lane, batch, [Answer(1, left_out=[0, 1, 2])])
        list(itertools.islice(steps, steps_before))
        rig.lanes.drop(lane)
        list(steps)
        assert [rig.lanes.reached(each) < batch.first for each in rig.streams] == [True] * 3
