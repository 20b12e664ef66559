"""Transient subscriptions, as SELIS has them: they last until their last stream ends.

They are stored as ordinary subscriptions, with a prefix on their ids, so that "all of the caller's"
never reaches those that the same identity has made on the main port.
"""

from __future__ import annotations

import asyncio
import hashlib
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from pubsub_proxy.delivery import lease_keeper
from pubsub_proxy.delivery.session import StreamRequest, StreamSession
from pubsub_proxy.delivery.sink import Delivery
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log import entries
from pubsub_proxy.service.broker import Broker
from pubsub_proxy.state import commands
from pubsub_proxy.state.feature_level import of_filter
from pubsub_proxy.state.model import Subscription
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import TRANSIENT_PREFIX
from pubsub_schemas.errors import BrokerError, Unavailable
from pubsub_schemas.identity import Owner
from pubsub_schemas.requests import SubscriptionRequest

_CONNECT_S = 60  # How long a new subscription waits for its first stream.


class _Awaited(NamedTuple):
    position: int  # The head of the log when the subscription was made
    until_s: float


class TransientSubscriptions:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._streams = Counter[tuple[Owner, str | None]]()  # None: for all of the owner's.
        self._awaited = OrderedDict[tuple[Owner, str], _Awaited]()  # Oldest first.

    async def delete_leftovers(self) -> None:
        """For a start after a crash. On a shared log they may be another proxy's, so they stay."""
        state = self._broker.state
        if not self._broker.streams.is_shared:
            owners = [owner for owner, _ in state.subscription_tables.items()]
            await self._expire({owner: _own(state, owner, None) for owner in owners})

    async def subscribe(self, credential: Credential, name: str, filter_text: str) -> None:
        key = credential.identity.owner, _id_of(name)
        self._forget_overdue()
        self._awaited[key] = _Awaited(self._broker.log.head, time.monotonic() + _CONNECT_S)
        self._awaited.move_to_end(key)
        request = SubscriptionRequest(key[1], filter_text, earliest=False, ttl_s=_CONNECT_S)
        try:
            await self._broker.put_subscription(credential, request, of_filter(request.filter))
        except BrokerError:
            self._awaited.pop(key, None)
            raise

    async def unsubscribe(self, credential: Credential, name: str | None) -> None:
        command = partial(_delete, credential.identity.owner, name and _id_of(name))
        await self._broker.write_unwitnessed(credential, command)

    @asynccontextmanager
    async def open(self, credential: Credential, name: str | None) -> AsyncIterator[StreamSession]:
        """A stream of what is published from now on.

        A subscription's first stream also gets what was published since the subscription was made,
        because the Java client's `subscribe` returns before it has connected.
        """
        broker, owner, only = self._broker, credential.identity.owner, name and _id_of(name)
        self._streams[owner, only] += 1
        try:
            await broker.log_writer.read_barrier()
            self._forget_overdue()
            keys = ((owner, each.id) for each in _own(broker.state, owner, only))
            starts = {k[1]: self._awaited.pop(k).position for k in keys if k in self._awaited}
            keeps = partial(_is_due, starts, head := broker.log.head)
            after = await broker.log.cursor_at(min(starts.values(), default=head))
            request = StreamRequest(only, after, keeps=keeps)
            async with broker.streams.open(credential, request) as session:
                yield session
        finally:
            self._streams[owner, only] -= 1
            if not self._streams[owner, only]:
                del self._streams[owner, only]

    async def delete_unused(self, owner: Owner, name: str | None) -> None:
        if self._broker.streams.is_shared:  # Until then this proxy has a lease on them.
            await asyncio.sleep(3 * lease_keeper.PERIOD_S)
        if (owner, None) not in self._streams:
            self._forget_overdue()
            own = _own(self._broker.state, owner, name and _id_of(name))
            await self._expire({owner: [each for each in own if not self._is_used(owner, each.id)]})

    def _is_used(self, owner: Owner, subscription_id: str) -> bool:
        key = owner, subscription_id
        return key in self._streams or key in self._awaited

    async def _expire(self, unused: dict[Owner, list[Subscription]]) -> None:
        if any(unused.values()):
            with suppress(Unavailable):  # Their `ttl_s` then removes them.
                command = partial(commands.expire_subscriptions, unused)
                await self._broker.write_unwitnessed(None, command)

    def _forget_overdue(self) -> None:
        now_s = time.monotonic()
        while self._awaited and next(iter(self._awaited.values())).until_s < now_s:
            self._awaited.popitem(last=False)


def _id_of(name: str) -> str:
    """A client's name for a subscription may be any text, so it is hashed into an id."""
    return TRANSIENT_PREFIX + hashlib.sha256(name.encode()).hexdigest()[:32]


def _is_due(starts: dict[str, int], opened_at: int, delivery: Delivery) -> bool:
    position, _, _, _, ids, _, _ = delivery
    own = (each for each in ids.decode().split() if each.startswith(TRANSIENT_PREFIX))
    return any(position > starts.get(each, opened_at) for each in own)


def _own(state: State, owner: Owner, only: str | None) -> list[Subscription]:
    table = state.subscriptions(owner)
    if only is not None:
        return [table[only]] if only in table else []
    return table.transient()


def _delete(owner: Owner, only: str | None, state: State, pending: PendingRecord) -> None:
    if ids := [each.id for each in _own(state, owner, only)]:
        pending.claim(("subscriptions", owner), ids)
        pending.add(entries.Unsubscribed(pending.time_ns, *owner, ids), sum(map(len, ids)))
