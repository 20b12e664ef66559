"""Wires the broker's parts together, and gives the roles its two primitives: read and write.

Every method runs on the event loop. No role is checked here, so adapters may not import this.
"""

from __future__ import annotations

import asyncio
import hashlib
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pubsub_proxy.base.fair_semaphore import FairSemaphore
from pubsub_proxy.base.retry import retry
from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.base.workers import Workers
from pubsub_proxy.delivery.router import Router
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.delivery.streams import Streams
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.indexes.indexer import Indexer
from pubsub_proxy.indexes.indexes import Indexes
from pubsub_proxy.indexes.selection import Selector
from pubsub_proxy.ingest.congestion import Congestion
from pubsub_proxy.ingest.ingest import Ingest
from pubsub_proxy.ingest.limiter import WINDOW_BYTES, IngressLimiter
from pubsub_proxy.ingest.rates import PublishRates
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.reader import LogReader
from pubsub_proxy.log.records import Record
from pubsub_proxy.matching.membership import Launcher, Membership
from pubsub_proxy.matching.pool import Pool
from pubsub_proxy.matching.rules import Rules
from pubsub_proxy.matching.sync import MatcherSync
from pubsub_proxy.queries.admission import QueryAdmission
from pubsub_proxy.service.checkpoint_pages import CheckpointPages
from pubsub_proxy.service.health import Health
from pubsub_proxy.service.ids import new_id
from pubsub_proxy.service.mqtt_sessions.registry import SessionRegistry
from pubsub_proxy.service.rewrite_pacing import RewritePacing, voided_by
from pubsub_proxy.service.settings import ServiceSettings
from pubsub_proxy.state import commands
from pubsub_proxy.state.clock import SteadyClock, system_clocks
from pubsub_proxy.state.model import LISTED_PREFIX, Change, Subscription
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.policies import PolicyWrite, delete_unlisted_policies, put_policy
from pubsub_proxy.state.preconditions import Guard, guarded
from pubsub_proxy.state.retention import Retention
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import Command, LogWriter
from pubsub_proxy.witness.changes import WitnessedCommand
from pubsub_proxy.witness.tracker import WitnessTracker
from pubsub_schemas import strict_json
from pubsub_schemas.errors import BrokerError, Unavailable
from pubsub_schemas.identity import Owner
from pubsub_schemas.requests import SubscriptionRequest

T = TypeVar("T")
_Check = Callable[[], bool]


class _Paused(Unavailable):
    """`write_policy` waits, and then tries again."""


class Broker:
    def __init__(
        self,
        settings: ServiceSettings,
        log: Log,
        link_tls: ssl.SSLContext,
        launch: Launcher | None,
        index_folder: Path,
    ) -> None:
        self.settings = settings
        self.log = log
        self.state = State(settings)
        self.scheduler = FairScheduler()
        self.clock = SteadyClock(system_clocks, settings.clock_settle_s)
        self.log_writer = LogWriter(log, self.state, self.clock, self.scheduler.is_contended)
        self.witnesses = WitnessTracker(settings, log, self.log_writer)
        self.retention = Retention(log, self.state, self.log_writer, self.witnesses.trim_limit)
        self.pool = Pool(settings.partitions)
        self.health = Health(log, self.state, self.clock, self.retention, self.witnesses, self.pool)
        rules = Rules(self.state, log.keys.pseudonym_key)
        sync = MatcherSync[Stream](self.state, rules, self.pool, self.scheduler)
        self.membership = Membership(settings, self.state, self.pool, sync, link_tls, launch)
        follower = self.log_writer.follower
        read_barrier = partial(retry, follower.read_barrier, Unavailable, pause_s=0.2)
        before_frames = read_barrier if log.store.shared else None
        self.log_reader = reader = LogReader(log, self.scheduler)
        self.workers = Workers(self.scheduler)
        self.indexes = Indexes(log, self.state)
        self._indexer = Indexer(log, self.state, self.indexes, index_folder)
        selector = Selector(self.state, self.indexes, self.scheduler, self.workers)
        self.router = Router(
            reader, selector, self.state, self.clock, self.pool, sync, self.scheduler, before_frames
        )
        self.query_admission = QueryAdmission(settings)
        self.streams = Streams(reader, self.state, self.log_writer, self.router)
        self.mqtt_sessions = SessionRegistry(
            self.state, self.log_writer, self.scheduler, self.streams, self.clock.now_ns
        )
        self.access_audits = FairSemaphore()  # Each may hold many parsed policies in memory.
        self._congestion = Congestion(log)
        self._limiter = IngressLimiter(settings.max_org_events_per_s, self._unmatched_bytes)
        self.ingest = Ingest(
            settings, log, self.log_writer, self._limiter, self.scheduler, self.workers
        )
        self.publish_rates = PublishRates()
        self._rewrite_pacing = RewritePacing()
        self._paced_writes = WeakValueDictionary[str, asyncio.Lock]()  # By org, while any waits.
        self.checkpoint_pages = CheckpointPages(log.store)

    async def run(self) -> None:
        """Call it after `log_writer.follower.restore`."""
        self.log_writer.follower.listeners.append(self._follow)
        self.router.dispatcher.on_progress = self._limiter.review
        self.pool.listeners.append(self._limiter.review)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.router.run())
            for part in (self.log_writer, self.membership, self.witnesses):
                tasks.create_task(part.run())
            await self.witnesses.started.wait()  # Until then the state may be a rolled-back one.
            tasks.create_task(self.streams.run())
            tasks.create_task(self.mqtt_sessions.run())
            if self.log.store.shared:
                tasks.create_task(self._congestion.run(self._congested_orgs, self._limiter.review))
            tasks.create_task(self.health.run())
            tasks.create_task(self.retention.run())
            tasks.create_task(self._indexer.run())

    async def check_log(self) -> None:
        """Raises Unavailable unless the log can be read now, and the last append succeeded."""
        await self.log_writer.read_barrier()
        if fault := self.log_writer.write_fault:
            problem, fix = "the log takes no writes", "the proxy's own log says why"
            raise Unavailable(problem, fix, code=fault.code)

    async def install_listed(self, policies: list[tuple[str, dict[str, Any]]]) -> None:
        """Stores the (org, policy) pairs that the settings list, and deletes any they dropped.

        They go into the log like any other, which keeps each one's `since` across restarts. An id
        is a hash of the content, so an edit makes a new policy.
        """
        listed = {(org, _listed_id(normal)): normal for org, normal in policies}
        write = partial(self.write_unwitnessed, None)  # Every start does this again.
        await write(partial(delete_unlisted_policies, set(listed)))
        for (org, policy_id), normal in listed.items():
            await write(partial(put_policy, Owner(org, ""), policy_id, PolicyWrite(normal)))

    async def write(
        self, credential: Credential | None, command: Command[T], is_paused: _Check | None = None
    ) -> T:
        """As `write_unwitnessed`, but the answer to a change of access waits for the witnesses."""
        if not self.witnesses.configured:
            return await self.write_unwitnessed(credential, command, is_paused)
        witnessed = WitnessedCommand(credential.identity.org if credential else "", command)
        try:
            result = await self.write_unwitnessed(credential, witnessed, is_paused)
        except BrokerError as refusal:
            if witnessed.awaited and not isinstance(refusal, Unavailable):
                await self.witnesses.require(witnessed.awaited)
            raise
        if witnessed.awaited:
            await self.witnesses.require(witnessed.awaited)
        return result

    async def write_unwitnessed(
        self, credential: Credential | None, command: Command[T], is_paused: _Check | None = None
    ) -> T:
        """Returns once the change is on disk, and every frame sent from now on obeys it.

        If `is_paused` holds when the command's turn comes, nothing is written: it raises _Paused.
        """
        if self.log.store.shared:
            command = partial(_fenced, credential.identity.org if credential else "", command)
        if is_paused is not None:
            command = partial(_unless, is_paused, command)
        try:
            return (await self.log_writer.submit(command, credential))[0]
        finally:
            # A refusal waits too, since a 404 to a retried delete says that the first took effect.
            await self.router.settled(credential.identity.org if credential else None)

    async def write_policy(self, credential: Credential, command: Command[T]) -> T:
        """As `write`, for a command that may take back what a policy has granted."""
        org = credential.identity.org

        def may_delay_others() -> bool:
            return self.log.store.shared or self._has_other_streams(org)

        def delay_s() -> float:
            return self._rewrite_pacing.delay_s(org, time.monotonic()) if may_delay_others() else 0

        # The pause is checked again in the log writer. Writes that were let in together may take a
        # commit each, and would otherwise make a burst last many times as long.
        write = partial(self.write, credential, command, lambda: delay_s() > 0)
        is_paced = may_delay_others() and self._rewrite_pacing.is_paced(org, time.monotonic())
        if not is_paced and org not in self._paced_writes:
            with suppress(_Paused):
                return await write()
        async with self._paced_writes.setdefault(org, asyncio.Lock()):
            while True:
                await asyncio.sleep(delay_s())
                with suppress(_Paused):
                    return await write()

    async def read(self, credential: Credential, query: Callable[[State], T]) -> T:
        """Runs the query on a state that has every change which any proxy has acknowledged."""
        await self.log_writer.read_barrier()
        self.state.check_admitted(credential)
        return query(self.state)

    async def put_subscription(
        self,
        credential: Credential,
        request: SubscriptionRequest,
        level: int,
        guards: Sequence[Guard] = (),
    ) -> tuple[Subscription, bool]:
        """Returns the subscription, and whether it is new. `level` is what its filter needs."""
        if credential.identity.anonymous:
            longest_s = self.settings.max_anonymous_ttl_s
            request = request._replace(ttl_s=min(request.ttl_s or longest_s, longest_s))
        owner, subscription_id = credential.identity.owner, request.id or new_id()
        command = partial(commands.put_subscription, owner, subscription_id, request, level=level)
        return await self.write_unwitnessed(credential, partial(guarded, guards, command))

    def _follow(self, record: Record, changes: list[Change]) -> None:
        self.router.follow(record, changes)
        self.streams.follow(changes)
        self.mqtt_sessions.follow(changes)
        self._indexer.follow(changes)
        self._limiter.follow(record.published)
        self.publish_rates.add(record.published, time.monotonic())
        for change in changes:
            if voided := voided_by(change):
                self._rewrite_pacing.follow(*voided, time.monotonic())

    def _unmatched_bytes(self, org: str) -> int:
        return WINDOW_BYTES if self._congestion.holds_back(org) else self._unmatched_here(org)

    def _unmatched_here(self, org: str) -> int:
        """They pace the org only while another has a stream open, which its events could delay."""
        return self.router.unmatched_bytes(org) if self._has_other_streams(org) else 0

    def _congested_orgs(self) -> list[str]:
        """A matcher that hangs is no publisher's fault, and must not stop the other proxies."""
        if any(member.link.is_silent for member in self.pool):
            return []
        is_congested = self._limiter.is_congested
        return [o for o in self.router.live_orgs if is_congested(o, self._unmatched_here(o))]

    def _has_other_streams(self, org: str) -> bool:
        streaming = self.router.readers.by_org
        return len(streaming) > (org in streaming)


def _unless(is_paused: _Check, command: Command[T], state: State, pending: PendingRecord) -> T:
    if is_paused():
        raise _Paused("the org's rewrites are paused", "try again")
    return command(state, pending)


def _fenced(org: str, command: Command[T], state: State, pending: PendingRecord) -> T:
    """Runs the command, and has a record appended even if it changes nothing.

    Another proxy's timed-out PUT may still be on its way to sequence N. So a DELETE that finds
    nothing writes an empty record at N before it answers, and the late PUT fails its check.
    """
    try:
        return command(state, pending)
    finally:
        pending.require(org)


def _listed_id(normal: dict[str, Any]) -> str:
    digest = hashlib.sha256(strict_json.dumps(normal, sort_keys=True).encode())
    return LISTED_PREFIX + digest.hexdigest()[:32]
