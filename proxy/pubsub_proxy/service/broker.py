"""The broker without its web layer: its parts, and what routes ask of them.

Every method runs on the event loop.
"""

from __future__ import annotations

import asyncio
import hashlib
import secrets
import ssl
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from pubsub_proxy.base.fair_semaphore import FairSemaphore
from pubsub_proxy.delivery.router import Router
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.delivery.streams import Streams
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.ingest.limiter import IngressLimiter
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.cursors import Mark
from pubsub_proxy.log.records import Record
from pubsub_proxy.matching.membership import Launcher, Membership
from pubsub_proxy.matching.pool import Pool
from pubsub_proxy.matching.sync import MatcherSync
from pubsub_proxy.service.health import Health
from pubsub_proxy.service.settings import ServiceSettings
from pubsub_proxy.service.traffic import Traffic
from pubsub_proxy.state import commands
from pubsub_proxy.state.clock import SteadyClock, system_clocks
from pubsub_proxy.state.dedup import DedupEntry
from pubsub_proxy.state.model import LISTED_PREFIX, Change, Subscription
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.preconditions import Guard, guarded
from pubsub_proxy.state.retention import Retention
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import Command, LogWriter
from pubsub_schemas import strict_json
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.identity import Owner
from pubsub_schemas.requests import SubscriptionRequest

T = TypeVar("T")


class Accepted(NamedTuple):
    accepted: int
    cursor: str
    duplicate: bool


def new_id() -> str:
    """128 random bits: the only key to an anonymous subscription."""
    return secrets.token_hex(16)


class Broker:
    def __init__(
        self, settings: ServiceSettings, log: Log, link_tls: ssl.SSLContext, launch: Launcher | None
    ) -> None:
        self.settings = settings
        self.log = log
        self.state = State(settings)
        self.clock = SteadyClock(system_clocks, settings.clock_settle_s)
        self.log_writer = LogWriter(log, self.state, self.clock)
        self.retention = Retention(log, self.state, self.log_writer)
        self.health = Health(log, self.state, self.clock, self.retention)
        self.pool = Pool(settings.partitions, settings.replicas)
        sync = MatcherSync[Stream](self.state, self.pool)
        self.membership = Membership(settings, self.state, self.pool, sync, link_tls, launch)
        self.router = Router(settings, log, self.pool, sync)
        self.streams = Streams(log, self.state, self.log_writer, self.router)
        self.limiter = IngressLimiter(settings.max_org_events_per_s, self._has_company)
        self.traffic = Traffic()
        self.parsing = FairSemaphore()  # For large bodies: parsed JSON can be fifty times its text.

    async def run(self) -> None:
        """Call it once the ledger is restored."""
        self.log_writer.listeners.append(self._follow)
        self.router.dispatcher.listeners.append(self._release_matched)
        self.pool.listeners.append(self._release_matched)
        async with asyncio.TaskGroup() as tasks:
            for part in (self.log_writer, self.membership, self.router.dispatcher, self.streams):
                tasks.create_task(part.run())
            tasks.create_task(self.health.run())
            tasks.create_task(self.retention.run())

    async def check_log(self) -> None:
        """Raises unless the log answers now, and has taken the last record that it was given."""
        await self.log_writer.read_barrier()
        if fault := self.log_writer.write_fault:
            problem, fix = "the log takes no writes", "the proxy's own log says why"
            raise Unavailable(problem, fix, code=fault.code)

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
        result, digest = await self.log_writer.submit(command, credential)
        if isinstance(result, DedupEntry):
            return Accepted(result.accepted, self.log.cursors.encode(result.mark), True)
        self.traffic.events += request.event_count
        self.traffic.event_bytes += len(request.lines)
        return Accepted(request.event_count, self.log.cursors.encode(Mark(result, digest)), False)

    async def write(self, credential: Credential | None, command: Command[T]) -> T:
        """Returns once the change is on disk, and no stream can be served as if it were not."""
        if self.log.store.shared:
            command = partial(_fenced, credential.identity.org if credential else "", command)
        try:
            return (await self.log_writer.submit(command, credential))[0]
        finally:
            # A refusal waits too: to a repeated delete, 404 says that the first one is done.
            await self.router.settled()

    async def read(self, credential: Credential, query: Callable[[State], T]) -> T:
        """Runs the query on a state that shows every change answered before now."""
        await self.log_writer.read_barrier()
        self.state.check_admitted(credential)
        return query(self.state)

    async def put_subscriptions(
        self,
        credential: Credential,
        requests: list[SubscriptionRequest],
        guards: Sequence[Guard] = (),
    ) -> list[tuple[Subscription, bool]]:
        """Each subscription, and whether it is new."""
        if credential.identity.anonymous:
            longest_s = self.settings.max_anonymous_ttl_s
            requests = [r._replace(ttl_s=min(r.ttl_s or longest_s, longest_s)) for r in requests]
        by_id = {request.id or new_id(): request for request in requests}
        command = partial(commands.put_subscriptions, credential.identity.owner, by_id)
        return await self.write(credential, partial(guarded, guards, command))

    def _follow(self, record: Record, changes: list[Change]) -> None:
        self.router.follow(changes)
        self.streams.follow(changes)
        if self.pool.ready:
            self.limiter.follow_unmatched(record)
        self.limiter.follow_rate(record)

    def _release_matched(self) -> None:
        self.limiter.matched(self.router.matched)

    def _has_company(self, org: str) -> bool:
        streaming = self.router.readers.by_org
        return len(streaming) > (org in streaming)


def _fenced(org: str, command: Command[T], state: State, pending: PendingRecord) -> T:
    """Takes the log's next place even if it changes nothing. Another proxy's append that has timed
    out may still be on its way there, with the very policy that this request finds absent."""
    try:
        return command(state, pending)
    finally:
        pending.require(org)


def _listed_id(normal: dict[str, Any]) -> str:
    digest = hashlib.sha256(strict_json.dumps(normal, sort_keys=True).encode())
    return LISTED_PREFIX + digest.hexdigest()[:32]
