"""What the role `subscribe` allows, apart from streams: subscriptions, consumers and tickets."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TypeVar

from pubsub_proxy.base.workers import Worker
from pubsub_proxy.log import levels
from pubsub_proxy.matching.placement import partition_of
from pubsub_proxy.service.ids import new_id
from pubsub_proxy.service.roles import Role
from pubsub_proxy.state import commands, feature_level
from pubsub_proxy.state.model import Consumer, Subscription
from pubsub_proxy.state.preconditions import Guard, Precondition, guarded, subscription_etag
from pubsub_proxy.state.state import State
from pubsub_schemas.meter import CHARS_PER_STEP
from pubsub_schemas.requests import SubscriptionRequest

T = TypeVar("T")

Preconditions = Sequence[Precondition]

_REQUEST_STEPS = 16


class SubscriptionHolder(Role):
    """What an anonymous caller may do too.

    Anonymous callers all share one owner, and only its random id keeps a subscription private. So
    nothing here lists subscriptions, or lets the caller choose an id.
    """

    ROLE = "subscribe"
    ALLOWS_ANONYMOUS = True

    def create(
        self, request: SubscriptionRequest, preconditions: Preconditions, worker: Worker
    ) -> Subscription:
        subscription, _ = self._put(request._replace(id=None), preconditions, worker)
        return subscription

    async def get(self, subscription_id: str) -> Subscription:
        return await self._read(lambda state: state.subscription(self._owner, subscription_id))

    async def delete(self, subscription_id: str, preconditions: Preconditions = ()) -> None:
        """A missing subscription is NotFound whatever the preconditions (RFC 9110, 13.2.1)."""

        def etag(state: State) -> str:
            return subscription_etag(state.subscription(self._owner, subscription_id))

        command = partial(commands.delete_subscription, self._owner, subscription_id)
        guards = [Guard("subscription", etag, preconditions)]
        await self._write_unwitnessed(partial(guarded, guards, command))

    def placement(self, subscription_id: str) -> tuple[int, str | None]:
        """The subscription's partition, and the name of a matcher that serves it."""
        partition = partition_of(self._owner, subscription_id, self._broker.settings.partitions)
        return partition, self._broker.pool.holder_of(partition)

    def _put(
        self, request: SubscriptionRequest, preconditions: Preconditions, worker: Worker
    ) -> tuple[Subscription, bool]:
        guard = Guard("subscription", partial(self._etag_if_any, request.id), preconditions)
        level = feature_level.of_filter(request.filter, worker)
        return worker.wait(self._broker.put_subscription(self._credential, request, level, [guard]))

    def _etag_if_any(self, subscription_id: str | None, state: State) -> str | None:
        found = state.subscription_tables.find(self._owner, subscription_id or "")
        return None if found is None else subscription_etag(found)


class Subscriber(SubscriptionHolder):
    ALLOWS_ANONYMOUS = False

    def put(
        self, request: SubscriptionRequest, preconditions: Preconditions, worker: Worker
    ) -> tuple[Subscription, bool]:
        """Returns the subscription, and whether it is new."""
        return self._put(request, preconditions, worker)

    def put_batch(
        self,
        requests: list[SubscriptionRequest],
        preconditions: Iterable[Preconditions],
        worker: Worker,
    ) -> list[str]:
        """Stores all or none, and returns their ids. `preconditions` has an entry for each."""
        by_id, guards, level = {}, [], levels.FIRST
        for i, (request, own) in enumerate(zip(requests, preconditions, strict=True)):
            worker.spend(_REQUEST_STEPS + len(request.filter) // CHARS_PER_STEP)
            by_id[request.id or new_id()] = request
            level = max(level, feature_level.of_filter(request.filter, worker))
            if own:
                noun = f"subscription for subscriptions[{i}]"
                guards.append(Guard(noun, partial(self._etag_if_any, request.id), own))
        command = partial(commands.put_subscriptions, self._owner, by_id, level)
        worker.wait(self._write_unwitnessed(partial(guarded, guards, command)))
        return list(by_id)

    async def subscriptions(self) -> list[Subscription]:
        return await self._read(lambda state: state.subscriptions(self._owner).snapshot())

    async def consumers(self) -> list[Consumer]:
        return await self._read(lambda state: state.consumers(self._owner).snapshot())

    async def cursor_of(self, consumer: Consumer) -> str:
        return await self._broker.log.cursor_at(consumer.position)

    async def delete_consumer(self, consumer_id: str) -> None:
        await self._write_unwitnessed(partial(commands.delete_consumer, self._owner, consumer_id))

    def issue_ticket(self) -> str:
        return self._backend.authenticator.tickets.issue(self._credential, time.time())
