"""Turns commands into records, and appends those to the log."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar
from weakref import WeakValueDictionary

from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.store import LostRace, StoreFailed
from pubsub_proxy.state import feature_level
from pubsub_proxy.state.clock import SteadyClock
from pubsub_proxy.state.follower import LogFollower
from pubsub_proxy.state.pending_record import MustWait, PendingRecord
from pubsub_proxy.state.rationing import Rationing
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import BrokerError, OverQuota, Unavailable
from pubsub_schemas.limits import KIB

T = TypeVar("T")

Command = Callable[[State, PendingRecord], T]

QUEUE_MAX = 10_000

# While several orgs are at work, records are kept small, since each must wait for the one before.
_CONTENDED_RECORD_BYTES = 256 * KIB
_BROKER = "*"  # In place of an org, for the broker's own writes.
_PLACES_DIVISOR = 20  # So the writes for one org take a tenth of the broker's half of the queue.

logger = logging.getLogger(__name__)


class _Queued(NamedTuple):
    command: Command[Any]
    credential: Credential | None
    outcome: asyncio.Future[tuple[Any, bytes]]


class LogWriter:
    """Group commit: commands that arrive during one commit share the next record.

    Each org has a queue, and a record takes one command from each in turn until it is full.

    Overflow: with QUEUE_MAX commands waiting, a further one is refused with 503, and an org that
    has half of those places gets 429. `ingest.limiter` and the listeners bound their bytes.
    """

    def __init__(
        self,
        log: Log,
        state: State,
        clock: SteadyClock,
        is_contended: Callable[[], bool] = lambda: False,
    ) -> None:
        self._is_contended = is_contended
        self._log = log
        self._state = state
        self._clock = clock
        self.follower = LogFollower(log, state, clock)
        self._queues: dict[str, deque[_Queued]] = {}  # None is empty. The last served comes last.
        self._queued_count = 0
        self._places = WeakValueDictionary[str, asyncio.Semaphore]()  # By org, for `submit_for`.
        # The outcome of the next step to begin: whether it has found the head up to date.
        self._next_step: asyncio.Future[bool] | None = None
        self._has_work = asyncio.Event()
        self._rationing = Rationing(log.store, state)
        self._logged_fault: str | None = None
        self.commit_s = 0.0  # The total time from getting the writer token to a record's answer.
        # Why the last append failed, if it did. Reads may work all the while.
        self.write_fault: StoreFailed | None = None

    async def submit(self, command: Command[T], credential: Credential | None) -> tuple[T, bytes]:
        """The command's result, once on disk and applied, and the hash of the record it went in.

        Without a credential it is the broker's own write, such as that of a consumer's ack. If the
        org that it is for is over its share of the log, it fails as Unavailable, as on a full disk,
        and so is tried again later.
        """
        org = _BROKER if credential is None else credential.identity.org
        has_its_half = len(self._queues.get(org, ())) >= QUEUE_MAX // 2
        if self._queued_count >= QUEUE_MAX or (has_its_half and org == _BROKER):
            raise Unavailable("too many writes are waiting", "try again shortly", code="overloaded")
        if has_its_half:
            problem = "too many of your org's writes are waiting"
            raise OverQuota(problem, "send fewer and larger ones", code="over_rate")
        queued = _Queued(command, credential, asyncio.get_running_loop().create_future())
        self._queues.setdefault(org, deque()).append(queued)
        self._queued_count += 1
        self._has_work.set()
        try:
            return await queued.outcome
        except OverQuota as refusal:
            if credential is not None or refusal.code != "over_log_share":
                raise
            raise Unavailable(refusal.detail, "then try again", code=refusal.code) from None

    async def submit_for(self, org: str, command: Command[None]) -> None:
        """The broker's own write for one of an org's connections, such as a consumer's ack.

        Thousands may come at once, so each waits for one of the org's places in the broker's queue.
        Otherwise they would fill it, and be refused along with those for all other orgs.
        """
        async with self._places.setdefault(org, asyncio.Semaphore(QUEUE_MAX // _PLACES_DIVISOR)):
            await self.submit(command, None)

    async def append_empty(self) -> None:
        """Has a record appended. Then the head is on disk, and was the last in the store."""
        await self.submit(lambda _, pending: pending.require(""), None)

    async def read_barrier(self) -> None:
        """As the follower's, but if writes are queued here, it first waits for the next record.

        So a client reads a consumer's position as of the ack that it has just sent.
        """
        if self._queues and self.follower.fault is None:
            self._next_step = self._next_step or asyncio.get_running_loop().create_future()
            self._has_work.set()
            if await asyncio.shield(self._next_step):
                return  # A successful append proves that the head was up to date.
        await self.follower.read_barrier()

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.follower.run())
            while True:
                await self._has_work.wait()
                self._has_work.clear()
                awaited, self._next_step = self._next_step, None
                has_committed = bool(self._queues) and await self._step()
                if awaited is not None:
                    awaited.set_result(has_committed)
                if self._queues:
                    self._has_work.set()

    async def _step(self) -> bool:
        try:
            has_committed = await self._commit_in_turn()
        except Unavailable as error:
            if self._logged_fault != error.detail:
                logger.error("cannot use the log: %s", error)
            self._logged_fault = error.detail
            self._answer([(org, error) for org, queue in self._queues.items() for _ in queue], b"")
            self.follower.check_if_behind(error)
            return False
        if self.write_fault is None:
            self._logged_fault = None
        return has_committed

    async def _commit_in_turn(self) -> bool:
        # While the store is out of reach, a write is refused before it is sent, and so for certain.
        if self.follower.fault is not None:
            await self.follower.read_barrier()
        async with self._log.store.writer_token(), self.follower.head_lock:
            began_s = time.monotonic()
            try:
                await self.follower.advance_to(self._log.known)
                return await self._commit()
            finally:
                self.commit_s += time.monotonic() - began_s

    async def _commit(self) -> bool:
        """Writes one record. False if the state was stale: the commands then run again."""
        log, room = self._log, self._log.store.room
        now_ns, doubt_ns = self._clock.now_ns(), self._clock.doubt_ns
        admit, level_range = self._rationing.admit, feature_level.range_for_next_record(log)
        pending = PendingRecord(
            log.head_number + 1, self._state.time_ns, now_ns, admit, doubt_ns, level_range
        )
        if self._is_contended():
            pending.bytes_free = _CONTENDED_RECORD_BYTES
        pending.is_needed = self.write_fault is not None  # Only an append can clear that fault.
        results = self._decide(pending)
        if pending.entries or pending.is_needed:
            try:
                record = await log.append(pending.entries, pending.events, pending.level)
            except LostRace:
                if log.known <= log.head_number:
                    raise StoreFailed("the log refused its next record", "try again") from None
                return False
            except StoreFailed as error:
                self.write_fault = error
                # Decide again under the lower room, which refuses events, so that a large publish
                # cannot make the revocations in the same record fail.
                if error.code == "log_full" and log.store.room < room:
                    return False
                raise
            self.follower.apply(record)
            self.write_fault = None
        elif (last := await log.look_ahead()) > log.head_number:
            await self.follower.advance_to(last)
            return False
        self._answer(results, log.head_digest)
        return True

    def _answer(self, results: list[tuple[str, Any]], digest: bytes) -> None:
        """Each result is for the first command in that org's queue."""
        for org, result in results:
            queue = self._queues.pop(org)
            outcome = queue.popleft().outcome
            self._queued_count -= 1
            if queue:
                self._queues[org] = queue
            if outcome.cancelled():
                continue
            if isinstance(result, BrokerError):
                outcome.set_exception(result)
            else:
                outcome.set_result((result, digest))

    def _decide(self, pending: PendingRecord) -> list[tuple[str, Any]]:
        """Runs as many commands as fit the record, and returns each one's org and result.

        One that must wait holds back the later ones of its own org, and no others.
        """
        results: list[tuple[str, Any]] = []
        turns = deque((org, iter(queue)) for org, queue in self._queues.items())
        while turns and not pending.is_full():
            org, queue = turn = turns.popleft()
            if (queued := next(queue, None)) is None:
                continue
            try:
                if queued.credential is not None:
                    self._state.check_admitted(queued.credential)
                results.append((org, queued.command(self._state, pending)))
            except MustWait:
                continue
            except BrokerError as refusal:
                results.append((org, refusal))
            turns.append(turn)
        return results
