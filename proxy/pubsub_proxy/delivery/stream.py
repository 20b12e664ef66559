"""One open stream: where it is in the log, and what waits for its socket."""

from __future__ import annotations

import asyncio
from collections import deque
from enum import Enum
from itertools import islice
from typing import Final, NamedTuple

from pubsub_proxy.delivery.frames import FRAME_BYTES, Delivery, Parcel
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log.sealing import LogDamaged
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.limits import MIB
from pubsub_schemas.shards import Shard

OUTBOX_BYTES = 2 * MIB


class Close(Enum):
    """Why a stream ends: its websocket close code and reason."""

    CLIENT_LEFT = 1000, ""
    BAD_FRAME = 4400, "a stream takes only acks, and only if it names a consumer"
    BAD_ACK = 4400, "the cursor of an ack is not one of this log's"
    EXPIRED = 4401, "the credential has expired"
    BLOCKED = 4401, "this identity is blocked"
    SUBSCRIPTION_GONE = 4404, "the subscription is gone"
    RESTARTING = 1012, "the broker is restarting; reconnect with the cursor"
    LOG_OUT_OF_REACH = 1012, "the log is out of reach; reconnect with the cursor"
    LOG_DAMAGED = (
        4500,
        "the log is damaged here; tell its operator, or start with after=now",
    )
    TAKEN_OVER = 1012, "another stream took the consumer over while this proxy was out of reach"
    OVER_BUDGET = 4429, "your org's filters took too long on one event"

    @classmethod
    def after(cls, failed_read: Unavailable) -> Close:
        """Only a fault that may pass tells the client to reconnect."""
        return cls.LOG_DAMAGED if isinstance(failed_read, LogDamaged) else cls.LOG_OUT_OF_REACH


class Gap(NamedTuple):
    position: int  # Events up to here are missing.
    reason: str


class _Waiting(Enum):
    WAITING = "for the matchers to have its subscriptions, or for its consumer"


WAITING: Final = _Waiting.WAITING

# What a stream meets once its outbox is empty.
Hurdle = Gap | Close | _Waiting


class Stream:
    """Overflow: an outbox that is full is offered nothing more.

    The stream then waits outside any lane until its socket has taken it all, and catches up from
    the log. Publishers and other streams never wait for it, and it skips nothing.
    """

    def __init__(
        self,
        credential: Credential,
        subscription_id: str | None,
        position: int,
        shard: Shard | None = None,
    ) -> None:
        self.credential = credential
        self.identity = credential.identity
        self.org = credential.identity.org
        self.shard = shard
        self.is_standby = self.is_loading = self.is_confirming = False
        self.hurdle: Hurdle | None = None
        self.subscription_id = subscription_id  # None: all of the owner's.
        self.sent = position  # The client has been told of everything up to here.
        self.queued = position  # Matches up to here are sent or in the outbox. See `Lanes.reached`.
        self.revision = 0  # The latest of the rules that concerned it.
        self.quiet_s = 0
        self.has_work = asyncio.Event()
        self.closed: asyncio.Future[Close] = asyncio.get_running_loop().create_future()
        self._outbox: deque[tuple[int, Parcel]] = deque()
        self._outbox_bytes = 0

    @property
    def has_unsent(self) -> bool:
        return bool(self._outbox)

    @property
    def first_unsent(self) -> int | None:
        return self._outbox[0][1].deliveries[0][0] if self._outbox else None

    def is_full(self) -> bool:
        return self._outbox_bytes >= OUTBOX_BYTES

    def offer(self, parcels: list[Parcel], revision: int) -> None:
        """Queue what is past `queued`. `revision` is that of the rules which matched them."""
        for parcel in parcels:
            if parcel.deliveries[-1][0] <= self.queued:
                continue
            if parcel.deliveries[0][0] <= self.queued:
                parcel = Parcel([d for d in parcel.deliveries if d[0] > self.queued], parcel.size)
            self._outbox.append((revision, parcel))
            self._outbox_bytes += parcel.size
            self.queued = parcel.deliveries[-1][0]

    def peek(self) -> tuple[int, list[Delivery]]:
        """The next frame's deliveries, and the revision at which the first were matched."""
        parcels = islice(self._outbox, self._frame_parcels())
        return self._outbox[0][0], [each for _, parcel in parcels for each in parcel.deliveries]

    def take(self) -> list[Delivery]:
        """The next frame's worth, which must go to the socket before any other task runs."""
        deliveries: list[Delivery] = []
        for _ in range(self._frame_parcels()):
            _, parcel = self._outbox.popleft()
            deliveries += parcel.deliveries
            self._outbox_bytes -= parcel.size
        if deliveries:
            self.sent, self.quiet_s = deliveries[-1][0], 0
        return deliveries

    def holds_older_than(self, revision: int) -> bool:
        return bool(self._outbox) and self._outbox[0][0] < revision

    def drop_unsent(self) -> None:
        self._outbox.clear()
        self._outbox_bytes = 0
        self.queued = self.sent
        if isinstance(self.hurdle, Gap):  # It will be met again, in its place.
            self.hurdle = None

    def _frame_parcels(self) -> int:
        size = 0
        for count, (_, parcel) in enumerate(self._outbox):
            size += parcel.size
            if count and size > FRAME_BYTES:
                return count
        return len(self._outbox)
