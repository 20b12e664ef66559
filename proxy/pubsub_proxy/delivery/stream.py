"""One open stream: its state, its position in the log, and the outbox that waits for its socket.

`Lanes` owns a stream: it alone changes its state and fills its outbox. The stream's `StreamSession`
empties the outbox.
"""

from __future__ import annotations

import asyncio
from collections import deque
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from pubsub_proxy.delivery.frames import FRAME_BYTES, DeliveryBatch
from pubsub_proxy.delivery.sink import Close, Delivery
from pubsub_proxy.identity.credential import Credential
from pubsub_schemas.limits import MIB
from pubsub_schemas.shards import Shard

OUTBOX_BYTES = 2 * MIB


class StreamState(Enum):
    """A stream leaves the first two in this order, and then moves between the next three."""

    STANDBY = auto()  # Another stream of its consumer is the active one.
    LOADING = auto()  # The matchers are being sent its subscriptions.
    LIVE = auto()  # It is at the head of the log, and shares each new batch.
    CATCHING_UP = auto()  # It is behind, and older batches are matched again for it.
    BLOCKED = auto()  # Nothing is matched for it until its outbox is empty.
    CLOSED = auto()


class Gap(NamedTuple):
    position: int  # Events up to here are missing.
    reason: str


class Stream:
    """Overflow: a stream whose outbox is full is BLOCKED, and later catches up from the log.

    So it skips nothing, and neither publishers nor other streams ever wait for it.
    """

    def __init__(
        self,
        credential: Credential,
        subscription_id: str | None,
        position: int,
        shard: Shard | None = None,
        state: StreamState = StreamState.LOADING,
    ) -> None:
        self.credential = credential
        self.identity = credential.identity
        self.org = credential.identity.org
        self.subscription_id = subscription_id  # None if it carries all of its owner's.
        self.shard = shard
        self.state = state
        self.sent = position  # The client has been told of everything up to here.
        self.queued = position  # Matches up to here are sent or in the outbox; see `Lanes.reached`.
        self.interruption: Gap | Close | None = None  # What follows once the outbox is empty.
        self.has_work = asyncio.Event()  # Wakes its session.
        self.closed: asyncio.Future[Close] = asyncio.get_running_loop().create_future()
        # Each batch is paired with the revision of the rules under which it was matched.
        self._outbox: deque[tuple[int, DeliveryBatch]] = deque()
        self._outbox_bytes = 0

    @property
    def has_unsent(self) -> bool:
        return bool(self._outbox)

    @property
    def first_unsent(self) -> int | None:
        return self._outbox[0][1].deliveries[0][0] if self._outbox else None

    def is_full(self) -> bool:
        return self._outbox_bytes >= OUTBOX_BYTES

    def has_matches_older_than(self, revision: int) -> bool:
        return bool(self._outbox) and self._outbox[0][0] < revision

    def offer(self, batches: list[DeliveryBatch], revision: int) -> None:
        """Queues the deliveries that are past `queued`. It may have had the others already."""
        for batch in batches:
            if batch.deliveries[-1][0] <= self.queued:
                continue
            if batch.deliveries[0][0] <= self.queued:
                new = [each for each in batch.deliveries if each[0] > self.queued]
                batch = DeliveryBatch(new, batch.size)
            self._outbox.append((revision, batch))
            self._outbox_bytes += batch.size
            self.queued = batch.deliveries[-1][0]

    def peek(self) -> tuple[int, list[Delivery]]:
        """What `take` would return, and the revision under which its first event was matched."""
        batches = islice(self._outbox, self._batches_in_next_frame())
        return self._outbox[0][0], [each for _, batch in batches for each in batch.deliveries]

    def take(self) -> list[Delivery]:
        """Removes the next frame's deliveries from the outbox, and counts them as sent."""
        deliveries: list[Delivery] = []
        for _ in range(self._batches_in_next_frame()):
            _, batch = self._outbox.popleft()
            deliveries += batch.deliveries
            self._outbox_bytes -= batch.size
        if deliveries:
            self.sent = deliveries[-1][0]
        return deliveries

    def skip_to(self, position: int) -> None:
        """Counts all up to that position as sent, any gap included. The outbox must be empty."""
        self.sent = self.queued = position
        self.drop_unsent()

    def drop_unsent(self) -> None:
        """Goes back to what was sent. A gap is dropped too, as the stream will reach it again."""
        self._outbox.clear()
        self._outbox_bytes = 0
        self.queued = self.sent
        if isinstance(self.interruption, Gap):
            self.interruption = None

    def _batches_in_next_frame(self) -> int:
        size = 0
        for count, (_, batch) in enumerate(self._outbox):
            size += batch.size
            if count and size > FRAME_BYTES:
                return count
        return len(self._outbox)
