"""The broker without its web layer: what each route does, once its input has been checked.

Every method runs on the event loop.
"""

from __future__ import annotations

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar

from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.cursors import Mark
from pubsub_proxy.routing.matcher_link import MatcherLink
from pubsub_proxy.routing.mirror import Mirror
from pubsub_proxy.routing.placement import Placement
from pubsub_proxy.routing.router import Router
from pubsub_proxy.routing.stream import Close, Stream
from pubsub_proxy.settings import Settings
from pubsub_proxy.state import commands
from pubsub_proxy.state.expiry import IdleTimers
from pubsub_proxy.state.ledger import Command, Ledger
from pubsub_proxy.state.model import LISTED_PREFIX, Change, Subscription, SubscriptionsChanged
from pubsub_proxy.state.receipts import Receipt
from pubsub_proxy.state.state import State
from pubsub_schemas import strict_json
from pubsub_schemas.errors import OverQuota, Unavailable
from pubsub_schemas.identity import Owner
from pubsub_schemas.requests import SubscriptionRequest

T = TypeVar("T")

_EXPIRY_PERIOD_S = 0.5

logger = logging.getLogger(__name__)


class Accepted(NamedTuple):
    accepted: int
    cursor: str
    duplicate: bool


def new_id() -> str:
    """128 random bits: the only key to an anonymous subscription."""
    return secrets.token_hex(16)


class Broker:
    def __init__(self, settings: Settings, log: Log, links: list[MatcherLink]) -> None:
        self.settings = settings
        self.log = log
        self.links = links
        self.state = State(settings)
        self.placement = Placement(settings.partitions, [link.name for link in links])
        self._ledger = Ledger(log, self.state, time.time_ns)
        self._mirror = Mirror(self.state, links, self.placement)
        self.router = Router(log, self._mirror, links)
        self._timers = IdleTimers()
        self._ledger.listeners += [self.router.follow, self._time_subscriptions]

    async def restore(self) -> None:
        """Rebuild the state from the log. Call it before `run`."""
        await self._ledger.catch_up()
        self._timers.restart_all(time.monotonic())

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._ledger.run())
            tasks.create_task(self.router.run())
            tasks.create_task(self._expire_subscriptions())

    async def install_listed(self, policies: list[tuple[str, dict[str, Any]]]) -> None:
        """Make these (org, policy) pairs the policies of the settings.

        They go into the log like any other, which keeps each one's `since` across restarts. An id
        is a hash of the content, so an edit makes a new policy.
        """
        listed = {(org, _listed_id(normal)): normal for org, normal in policies}
        await self.write(None, partial(commands.delete_unlisted_policies, set(listed)))
        for (org, policy_id), normal in listed.items():
            await self.write(None, partial(commands.put_policy, Owner(org, ""), policy_id, normal))

    async def publish(self, credential: Credential, request: commands.Publication) -> Accepted:
        command = partial(commands.publish, credential.identity.owner, request)
        result, digest = await self._ledger.submit(command, credential)
        if isinstance(result, Receipt):
            return Accepted(result.accepted, self.log.cursors.encode(result.mark), True)
        return Accepted(request.event_count, self.log.cursors.encode(Mark(result, digest)), False)

    async def write(self, credential: Credential | None, command: Command[T]) -> T:
        """Returns once the change is on disk, and no stream can be served as if it were not."""
        try:
            return (await self._ledger.submit(command, credential))[0]
        finally:
            # A refusal waits too: to a repeated delete, 404 says that the first one is done.
            await self.router.settled()

    async def read(self, credential: Credential, query: Callable[[State], T]) -> T:
        """Runs the query on a state that shows every change answered before now."""
        await self._ledger.catch_up()
        self.state.check_admitted(credential)
        return query(self.state)

    async def put_subscriptions(
        self, credential: Credential, requests: list[SubscriptionRequest]
    ) -> list[tuple[Subscription, bool]]:
        """Each subscription, and whether it is new."""
        owner = credential.identity.owner
        if credential.identity.anonymous:
            longest_s = self.settings.max_anonymous_ttl_s
            requests = [r._replace(ttl_s=min(r.ttl_s or longest_s, longest_s)) for r in requests]
        by_id = {request.id or new_id(): request for request in requests}
        for subscription_id in by_id:  # Also those that the request leaves as they are.
            self._timers.restart(owner, subscription_id, time.monotonic())
        return await self.write(credential, partial(commands.put_subscriptions, owner, by_id))

    @asynccontextmanager
    async def stream(
        self, credential: Credential, subscription_id: str | None, after: str | None
    ) -> AsyncIterator[Stream]:
        """`after` is a cursor, "now", or None for the beginning."""
        owner = credential.identity.owner
        position = await self.read(credential, lambda _: self.log.head if after == "now" else 0)
        if after is not None and after != "now":
            position = await self.log.locate(after, "after")
        # Nothing yields from here until the router has the stream, so no change slips between.
        self.state.check_admitted(credential)
        self._check_room_for_stream(credential)
        position = max(position, self._earliest_start(owner, subscription_id))
        stream = Stream(credential, subscription_id, position)
        self.router.open(stream)
        try:
            yield stream
        finally:
            self.router.close(stream, Close.CLIENT_LEFT)
            self._timers.restart(owner, subscription_id, time.monotonic())

    def _check_room_for_stream(self, credential: Credential) -> None:
        limit = self.settings.max_streams
        if credential.identity.anonymous:
            limit = self.settings.max_anonymous_subscriptions
        if self.router.stream_counts[credential.identity.owner] >= limit:
            problem = f"{limit} streams are open already"
            raise OverQuota(problem, "close one first", code="too_many_streams")

    def _earliest_start(self, owner: Owner, subscription_id: str | None) -> int:
        if subscription_id is not None:
            return self.state.subscription(owner, subscription_id).start
        starts = (each.start for each in self.state.subscriptions(owner).values())
        return min(starts, default=self.log.head)

    def _time_subscriptions(self, changes: list[Change]) -> None:
        for change in changes:
            if isinstance(change, SubscriptionsChanged):
                self._timers.start(change.owner, change.put, time.monotonic())
                self._timers.stop(change.owner, change.removed)

    async def _expire_subscriptions(self) -> NoReturn:
        while True:
            await asyncio.sleep(_EXPIRY_PERIOD_S)
            expired = self._timers.expired(time.monotonic(), self._mirror.has_stream)
            try:
                if expired:
                    await self.write(None, partial(commands.expire_subscriptions, expired))
            except Unavailable as error:
                logger.warning("cannot expire subscriptions yet: %s", error)


def _listed_id(normal: dict[str, Any]) -> str:
    digest = hashlib.sha256(strict_json.dumps(normal, sort_keys=True).encode())
    return LISTED_PREFIX + digest.hexdigest()[:32]
