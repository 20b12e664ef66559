"""Checks a proxy's log against its witnesses, and keeps them up to date with it."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import NoReturn

from pubsub_proxy.base.retry import retry
from pubsub_proxy.base.waiting import wait_at_most
from pubsub_proxy.log.chain import Log
from pubsub_proxy.state.writer import LogWriter
from pubsub_proxy.witness import messages
from pubsub_proxy.witness.history import History
from pubsub_proxy.witness.link import Link, NoAnswer
from pubsub_proxy.witness.messages import Voucher
from pubsub_proxy.witness.quorum import Quorum, Standing, View, standing_of
from pubsub_proxy.witness.settings import WitnessSettings, parse_witnesses
from pubsub_schemas.errors import Unavailable

_PERIOD_S = 2
_START_RETRY_S = 0.5
# An offer is refused when another proxy's came first. That one soon covers this proxy's record.
_OFFERS_MAX = 16

logger = logging.getLogger(__name__)
# Inside `WitnessTracker.deferring`, the records that it must wait for at its end.
_deferred: ContextVar[list[int] | None] = ContextVar("deferred", default=None)


class Unwitnessed(Unavailable):
    """No majority of the witnesses could be heard. Trying again may help."""

    code = "unwitnessed"


class RolledBack(Unavailable):
    """The log lacks a record that the broker has vouched for. It ends the proxy."""

    code = "rolled_back"


class WitnessTracker:
    """Each witness has a task of its own, so a slow one delays nothing.

    With no witnesses in the settings, every record counts as witnessed.
    """

    def __init__(self, settings: WitnessSettings, log: Log, writer: LogWriter) -> None:
        self._settings = settings
        self._log = log
        self._writer = writer
        self._signer = messages.log_signer(log.keys)
        self._log_key = messages.public_key(self._signer)
        listed = parse_witnesses(settings)
        self._links = [Link(each, self._log_key) for each in listed]
        self._quorum = Quorum(len(listed))
        self._history = History(log)
        self._wanted = [asyncio.Event() for _ in listed]
        self._progress = asyncio.Condition()
        # For each witness whose last turn failed: the record that it was to get, and the reason.
        self._faults: dict[int, tuple[int, str]] = {}
        self.configured = len(listed)
        self.answering = 0  # Those whose last turn succeeded.
        self.started = asyncio.Event()  # The proxy may serve.
        if listed:
            writer.follower.listeners.append(lambda record, _: self._history.follow(record))
        else:
            self.started.set()

    @property
    def lacks_majority(self) -> bool:
        return self.configured > 0 and self.answering < self._quorum.majority

    async def run(self) -> None:
        """Raises RolledBack at any time, and Unwitnessed if it cannot set `started`."""
        if not self._links:
            return
        try:
            await retry(
                self._start,
                Unavailable,
                pause_s=_START_RETRY_S,
                deadline_s=self._settings.witness_start_s,
                is_final=lambda error: isinstance(error, RolledBack),
                warning="waiting for the witnesses",
            )
            self.started.set()
            async with asyncio.TaskGroup() as tasks:
                for i in range(self.configured):
                    tasks.create_task(self._keep_up_to_date(i))
        finally:
            for link in self._links:
                link.close()

    @asynccontextmanager
    async def deferring(self) -> AsyncIterator[None]:
        """Moves the waits of `require` to the block's end, when its locks and threads are free."""
        numbers: list[int] = []
        token = _deferred.set(numbers)
        try:
            yield
        finally:
            _deferred.reset(token)
        if numbers:
            await self._wait_for(max(numbers))

    async def require(self, number: int) -> None:
        """Keeps the caller's answer back until that record is witnessed. Raises Unwitnessed."""
        if (numbers := _deferred.get()) is None:
            await self._wait_for(number)
        else:
            numbers.append(number)

    async def _wait_for(self, number: int) -> None:
        """Returns once a majority holds that record or a later one. Raises Unwitnessed."""

        def is_settled() -> bool:
            failed = sum(tried >= number for tried, _ in self._faults.values())
            return self._witnessed() >= number or self.configured - failed < self._quorum.majority

        for wanted in self._wanted:
            wanted.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.witness_timeout_s), self._progress:
                await self._progress.wait_for(is_settled)
        if self._witnessed() < number:
            raise Unwitnessed(
                "any change is in force, but no majority of the witnesses has it, so a rollback "
                "could undo it",
                "repeat the request until it gets another answer",
            )

    async def trim_limit(self) -> int:
        """The last record that retention may drop, after trying to have the head witnessed."""
        with suppress(Unwitnessed):
            await self._wait_for(self._log.head_number)
        return self._witnessed()

    def _witnessed(self) -> int:
        return self._quorum.witnessed() if self._links else self._log.head_number

    async def _start(self) -> None:
        """Every witness gets its time to answer, since a single one may know of a rollback."""
        everyone = range(self.configured)
        await self._take_turns(everyone, 0, lambda i: self._ask(i, self._deadline_s()))
        # Only now is it known which epoch a majority shares.
        await self._take_turns(everyone - self._faults.keys(), 0, self._compare)
        if not self._quorum.is_confirmed():
            raise self._refusal()
        # A killed process may have left a record that can be read but was never synced, and this
        # append syncs it too. It also gives two proxies that start from copies of one log
        # different histories at once, of which only one can be witnessed.
        await self._writer.append_empty()
        number = self._log.head_number
        await self._take_turns(everyone, number, partial(self._vouch, number=number))
        if self._witnessed() < number:
            raise self._refusal()

    async def _take_turns(
        self, witnesses: Iterable[int], number: int, turn: Callable[[int], Awaitable[None]]
    ) -> None:
        async with asyncio.TaskGroup() as tasks:
            for i in witnesses:
                tasks.create_task(self._take_turn(i, number, turn))
        self._check_history()

    async def _keep_up_to_date(self, i: int) -> NoReturn:
        """An idle proxy asks too, since the host may be hiding another proxy's records from it."""
        while True:
            await wait_at_most(_PERIOD_S, self._wanted[i])
            self._wanted[i].clear()
            number = self._log.head_number
            await self._take_turn(i, number, partial(self._vouch, number=number))
            self._check_history()
            async with self._progress:
                self._progress.notify_all()

    async def _take_turn(self, i: int, number: int, turn: Callable[[int], Awaitable[None]]) -> None:
        """Notes whether the turn failed. `number` is the record that the witness is to get."""
        url, before = self._links[i].witness.url, self._faults.get(i)
        try:
            await turn(i)
        except (NoAnswer, Unavailable) as error:
            reason = str(error) if isinstance(error, NoAnswer) else f"cannot be checked ({error})"
            self._faults[i] = number, reason
            if before is None or before[1] != reason:
                logger.warning("the witness at %s %s", url, reason)
        else:
            if self._faults.pop(i, None):
                logger.info("the witness at %s answers again", url)
        self.answering = len(self._quorum.current().keys() - self._faults.keys())

    async def _vouch(self, i: int, number: int) -> None:
        """Has the witness hold that record or a later one. All its offers share one deadline."""
        deadline_s = self._deadline_s()
        for _ in range(_OFFERS_MAX):
            offer = self._quorum.offer(i, self._history.head)
            await self._ask(i, deadline_s, offer and offer.signed(self._signer))
            if not self._quorum.is_heeded(i):
                raise NoAnswer("has not accepted the same reset as a majority")
            await self._compare(i)
            held = self._quorum.answers[i].head
            if held.number >= number or self._quorum.objections():
                return
            if offer and offer.previous == held:  # No other proxy's came first.
                break
        raise NoAnswer("does not take this proxy's vouchers")

    def _deadline_s(self) -> float:
        return asyncio.get_running_loop().time() + self._settings.witness_timeout_s

    async def _ask(self, i: int, deadline_s: float, offer: Voucher | None = None) -> None:
        voucher = await self._links[i].ask(deadline_s, offer)
        if self._quorum.goes_back(i, voucher):
            raise NoAnswer("has gone back to an earlier record")
        self._quorum.answers[i] = voucher

    async def _compare(self, i: int) -> None:
        """It has no deadline, or a witness that is far behind could never catch up."""
        if self._quorum.needs_comparing(i):
            voucher = self._quorum.answers[i]
            await self._read_as_far_as(voucher.head.number)
            last, digest = self._log.head_number, await self._history.digest_at(voucher.head.number)
            self._quorum.views[i] = View(voucher, standing_of(voucher.head, last, digest))

    async def _read_as_far_as(self, number: int) -> None:
        """Afterwards the head is before that record only if the store lacks it."""
        if self._log.head_number < number:
            await self._writer.read_barrier()
        # A NATS server that has just lost its leadership may still report a shorter log. Only an
        # append proves where the log ends.
        if self._log.head_number < number and self._log.store.shared:
            await self._writer.append_empty()

    def _check_history(self) -> None:
        for i, (voucher, standing) in self._quorum.objections().items():
            ours = "ends before it" if standing is Standing.MISSING else "has another in its place"
            raise RolledBack(
                f"the log has been rolled back or forked: the witness at "
                f"{self._links[i].witness.url} holds record {voucher.head.number}, and this log "
                f"{ours}",
                "put the latest log back or, if you restored this one on purpose, run "
                "`pubsub-sgx witness reset`",
            )

    def _refusal(self) -> Unwitnessed:
        """Why the proxy cannot start, though no witness objects."""
        urls = [link.witness.url for link in self._links]
        faults = [f"{urls[i]} {reason}" for i, (_, reason) in sorted(self._faults.items())]
        if self.configured - len(faults) < self._quorum.majority:
            return Unwitnessed(
                f"{self._quorum.majority} of the {self.configured} witnesses must answer, but "
                + ", and ".join(faults),
                f"start them, or run `pubsub-sgx witness enrol` for log {self._log_key.hex()}",
            )
        if not self._quorum.current():
            problem = "no majority of the witnesses has accepted the same reset"
            return Unwitnessed(problem, "have their keepers accept its code")
        return Unwitnessed(
            "the witnesses that answer hold only records that retention has dropped",
            "start the others or, if the broker ran without witnesses, run "
            "`pubsub-sgx witness reset`",
        )
