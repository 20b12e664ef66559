"""The one writer: turns queued commands into records, and records into state."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.records import Record
from pubsub_proxy.log.store import LostRace
from pubsub_proxy.state.draft import Draft, MustWait
from pubsub_proxy.state.model import Change
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import BrokerError, Unavailable

T = TypeVar("T")

Command = Callable[[State, Draft], T]

QUEUE_MAX = 10_000

logger = logging.getLogger(__name__)


class _Pending(NamedTuple):
    command: Command[Any]
    credential: Credential | None
    outcome: asyncio.Future[tuple[Any, bytes]]


class Ledger:
    """Commands that arrive during one commit share the next.

    Overflow: with QUEUE_MAX commands waiting, a further one is refused with 503. Their bytes are
    bounded by the web layer, which counts a request's body until it has been answered.
    """

    def __init__(self, log: Log, state: State, clock_ns: Callable[[], int]) -> None:
        self._log = log
        self._state = state
        self._clock_ns = clock_ns
        self._queue: deque[_Pending] = deque()
        self._queued = asyncio.Event()
        self._head_lock = asyncio.Lock()
        # Each hears of every record as it is applied, before any other task runs.
        self.listeners: list[Callable[[list[Change]], None]] = []

    async def submit(self, command: Command[T], credential: Credential | None) -> tuple[T, bytes]:
        """The command's result, once on disk and applied, and the hash of the record it went in."""
        if len(self._queue) >= QUEUE_MAX:
            raise Unavailable("too many writes are waiting", "try again shortly", code="overloaded")
        pending = _Pending(command, credential, asyncio.get_running_loop().create_future())
        self._queue.append(pending)
        self._queued.set()
        return await pending.outcome

    async def catch_up(self) -> None:
        """Apply all that the store holds, whoever wrote it."""
        async with self._head_lock:
            await self._advance()

    async def run(self) -> NoReturn:
        while True:
            await self._queued.wait()
            async with self._head_lock:
                await self._commit()
            if not self._queue:
                self._queued.clear()

    async def _commit(self) -> None:
        draft = Draft(self._log.head_number + 1, self._state.time_ns, self._clock_ns())
        results = self._decide(draft)
        try:
            digest = await self._write(draft)
        except Unavailable as error:
            logger.error("cannot commit: %s", error)
            results, digest = [error] * len(results), b""
        if digest is None:
            return
        for result in results:
            outcome = self._queue.popleft().outcome
            if outcome.cancelled():
                continue
            if isinstance(result, BrokerError):
                outcome.set_exception(result)
            else:
                outcome.set_result((result, digest))

    def _decide(self, draft: Draft) -> list[Any]:
        """The results of as many commands, from the front of the queue, as fit the draft."""
        results: list[Any] = []
        for command, credential, _ in self._queue:
            try:
                if credential is not None:
                    self._state.check_admitted(credential)
                results.append(command(self._state, draft))
            except MustWait:
                break
            except BrokerError as refusal:
                results.append(refusal)
            if draft.is_full():
                break
        return results

    async def _write(self, draft: Draft) -> bytes | None:
        """The new record's hash. None if the state was stale, so that all must be decided again."""
        if not draft.entries:
            return None if await self._advance() else b""
        try:
            record = await self._log.append(draft.entries, draft.events)
        except LostRace:
            if await self._advance():
                return None
            raise Unavailable("the log lost its latest records", "restart the broker") from None
        self._apply(record)
        return record.digest

    async def _advance(self) -> bool:
        moved = False
        while records := await self._log.advance():
            moved = True
            for record in records:
                self._apply(record)
        return moved

    def _apply(self, record: Record) -> None:
        changes = self._state.apply(record)
        for listener in self.listeners:
            listener(changes)
