"""One open stream: its state, its position in the log, and the matches that wait for its socket.

`Lanes` owns a stream: it alone changes its state and fills its outbox. The stream's `StreamSession`
empties the outbox.
"""

from __future__ import annotations

import asyncio
import heapq
import math
import sys
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from pubsub_policy.audience import audiences_of
from pubsub_proxy.delivery.frames import FRAME_BYTES, first_frame, size_of
from pubsub_proxy.delivery.last_matches import LastMatches
from pubsub_proxy.delivery.sink import Close, Delivery
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.matching.ephemeral import Selection
from pubsub_schemas.limits import MIB
from pubsub_schemas.shards import Shard
from pubsub_schemas.throttles import Throttle

OUTBOX_BYTES = 2 * MIB
HELD_BYTES = 8 * MIB
ORG_BYTES = 64 * MIB

_WRITERS_MAX = 8


class StreamState(Enum):
    STANDBY = auto()  # Another stream of its consumer is the active one.
    LOADING = auto()  # The matchers are being sent its subscriptions, or changes to them.
    CATCHING_UP = auto()  # It is behind, and older events are matched again for it.
    JOINING = auto()  # It is in its last catch-up round, and already in the live lanes.
    LIVE = auto()  # It shares the batches of new events.
    BLOCKED = auto()  # Nothing is matched for it until its outbox is empty.
    DELAYED = auto()  # Its next event is more recent than its `delay_s` or `every_s` allows.
    CLOSED = auto()


class Gap(NamedTuple):
    position: int  # Events up to here are missing.
    reason: str


class OrgShare:
    """What all of one org's streams have in common."""

    def __init__(self) -> None:
        self.unsent_bytes = 0
        self.scan_bytes = 0  # Of its throttled streams' tables of keys.
        # Bounds the frames that one read barrier releases for the org at once.
        self.writers = asyncio.Semaphore(_WRITERS_MAX)


class Stream:
    """Overflow: a stream that `is_full` is BLOCKED, and later catches up from the log.

    So it skips nothing, and neither publishers nor other streams ever wait for it.
    """

    # A fan-out's time goes into cache misses, and slots keep a stream in one piece of memory.
    __slots__ = (
        "__weakref__", "_held_bytes", "audiences", "awaits_live", "closed", "credential", "delay_s",
        "flush", "has_work", "held", "identity", "interruption", "is_isolated", "loaded_at",
        "may_use_indexes", "org", "outbox", "outbox_bytes", "pace", "paused_at_ns", "queued",
        "revision", "scan", "selection", "sent", "shard", "share", "state", "subscription_id",
        "throttle", "was_rematched",
    )  # fmt: skip

    def __init__(
        self,
        credential: Credential,
        subscription_id: str | None,
        position: int,
        shard: Shard | None,
        share: OrgShare,
        delay_s: float = 0,
        throttle: Throttle | None = None,
    ) -> None:
        self.credential = credential
        self.identity = credential.identity
        self.org = credential.identity.org
        self.audiences = audiences_of(credential.identity)
        self.subscription_id = subscription_id  # If it has one, it carries that and ends with it.
        # None if it carries all of its owner's stored subscriptions. `Router.select` changes it.
        self.selection: Selection | None = (
            None if subscription_id is None else {subscription_id: None}
        )
        self.shard = shard
        self.share = share
        self.state = StreamState.STANDBY
        self.delay_s = delay_s  # It gets an event only once that is this old.
        self.throttle = throttle
        self.scan = LastMatches(throttle) if throttle else None  # `Throttling` keeps it.
        self.paused_at_ns: int | None = None  # The time that was due when it was last DELAYED
        # It runs behind the log on purpose, and shares rounds only with streams of the same pace.
        self.pace = (delay_s, throttle and throttle.every_s) if delay_s or throttle else None
        # It shares no batch with another org: it would slow them, or its pace sets it apart.
        self.is_isolated = self.pace is not None
        self.may_use_indexes = True  # Until it is found that none would speed it up.
        self.sent = position  # The client has been told of everything up to here.
        self.queued = position  # Matches up to here are sent or in the outbox; see `Lanes.reached`.
        self.loaded_at: int | None = None  # Its position when it was last behind and LOADING
        self.revision = math.inf  # The oldest revision of the rules that matched anything unsent
        self.was_rematched = False  # It has dropped its outbox since it last sent a frame.
        self.interruption: Gap | Close | None = None  # What follows once the outbox is empty.
        self.awaits_live = False  # Its client is yet to be told that it has caught up.
        self.has_work = asyncio.Event()  # Set for as long as its session is awake.
        self.has_work.set()
        # Its session replaces this with a function that writes a frame at once if it can.
        self.flush: Callable[[], None] = self.has_work.set
        self.closed: asyncio.Future[Close] = asyncio.get_running_loop().create_future()
        self.outbox: list[Delivery] = []
        self.outbox_bytes = 0
        # A heap of matches that must wait, since an earlier event may yet turn out to match.
        self.held: list[Delivery] = []
        self._held_bytes = 0

    @property
    def first_unsent(self) -> int | None:
        return self.outbox[0][0] if self.outbox else None

    @property
    def first_held(self) -> int | None:
        return self.held[0][0] if self.held else None

    def may_reach(self, position: int) -> bool:
        """Whether a round may end there. A second pass goes only as far as its scan has decided."""
        return self.scan is None or self.scan.until is None or position <= self.scan.until

    def is_full(self) -> bool:
        if self.share.unsent_bytes >= ORG_BYTES:
            return bool(self.outbox or self.held)
        return self.outbox_bytes >= OUTBOX_BYTES or self._held_bytes >= HELD_BYTES

    def offer(self, deliveries: list[Delivery], size: int, revision: float) -> None:
        """Queues the deliveries that are past `queued`. It may have had the others already."""
        if deliveries[0][0] <= self.queued:
            deliveries = [each for each in deliveries if each[0] > self.queued]
            if not (size := size_of(deliveries)):
                return
        self.outbox += deliveries
        self.outbox_bytes += size
        self.share.unsent_bytes += size
        self.queued = deliveries[-1][0]
        if revision < self.revision:
            self.revision = revision

    def hold(self, deliveries: list[Delivery], size: int, revision: int) -> None:
        for delivery in deliveries:
            heapq.heappush(self.held, delivery)
        self._held_bytes += size
        self.share.unsent_bytes += size
        self.revision = min(self.revision, revision)

    def release(self, position: int) -> None:
        """Moves a frame's worth of the held deliveries, up to that position, to the outbox."""
        deliveries, size = [], 0
        while self.held and self.held[0][0] <= position and size < FRAME_BYTES:
            deliveries.append(heapq.heappop(self.held))
            size += size_of(deliveries[-1:])
        self._held_bytes -= size
        self.share.unsent_bytes -= size
        self.offer(deliveries, size, self.revision)

    def take(self, count_max: int = sys.maxsize) -> list[Delivery]:
        """Removes the next frame's deliveries from the outbox, and counts them as sent."""
        deliveries, size = self.outbox, self.outbox_bytes
        if size <= FRAME_BYTES and len(deliveries) <= count_max:
            self.outbox = []
        else:
            count, size = first_frame(deliveries[:count_max])
            deliveries, self.outbox = deliveries[:count], deliveries[count:]
        self.outbox_bytes -= size
        self.share.unsent_bytes -= size
        self.sent = deliveries[-1][0]
        if not self.outbox and not self.held:
            self.revision = math.inf
        return deliveries

    def put_back(self, deliveries: list[Delivery], revision: float) -> None:
        """Undoes `take` for the last of its deliveries. `revision` is the stream's from before."""
        size = size_of(deliveries)
        self.outbox[:0] = deliveries
        self.outbox_bytes += size
        self.share.unsent_bytes += size
        self.sent = deliveries[0][0] - 1
        self.revision = min(self.revision, revision)

    def drop_held(self) -> None:
        self.share.unsent_bytes -= self._held_bytes
        self.held, self._held_bytes = [], 0
        if not self.outbox:
            self.revision = math.inf

    def go_to(self, position: int) -> None:
        """Empties the outbox, and counts all up to that position as sent.

        A gap is dropped too. Either it has been passed, or the stream will reach it again.
        """
        self.sent = self.queued = position
        self.outbox.clear()
        self.share.unsent_bytes -= self.outbox_bytes
        self.outbox_bytes = 0
        if not self.held:
            self.revision = math.inf
        if isinstance(self.interruption, Gap):
            self.interruption = None
