"""Moves the log through the matchers to the open streams."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Callable
from typing import NoReturn

from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.positions import next_record
from pubsub_proxy.routing import messages
from pubsub_proxy.routing.batch import Batch
from pubsub_proxy.routing.gather import gather
from pubsub_proxy.routing.lanes import Flight, Lanes
from pubsub_proxy.routing.matcher_link import MatcherLink
from pubsub_proxy.routing.mirror import Mirror
from pubsub_proxy.routing.stream import Close, Stream
from pubsub_proxy.state.model import Change, IdentityBlocked, PolicyChanged, SubscriptionsChanged
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.identity import Owner
from pubsub_schemas.link import Answer

# How long a change of the rules waits for batches matched under the old ones, before it has them
# matched again. Always matching again would let a run of changes starve every stream.
_SETTLE_TIMEOUT_S = 1
_READ_RETRY_S = 0.2

logger = logging.getLogger(__name__)


class Router:
    def __init__(self, log: Log, mirror: Mirror, links: list[MatcherLink]) -> None:
        self._log = log
        self._mirror = mirror
        self._links = links
        self._lanes = Lanes(log.head)
        self._revision = 0
        # For each of the lanes' flights: its answers, and a future that is done once it has landed.
        self._returns: deque[tuple[list[asyncio.Future[Answer | None]], asyncio.Future[None]]]
        self._returns = deque()
        self._settling: set[asyncio.Task[None]] = set()
        self._live_work = asyncio.Event()
        self._lagging_work = asyncio.Event()
        self._landing_work = asyncio.Event()
        self.streams: set[Stream] = set()
        self.stream_counts: Counter[Owner] = Counter()

    @property
    def connected(self) -> bool:
        return all(link.connected for link in self._links)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for link in self._links:
                tasks.create_task(link.run(self._on_connect))
            tasks.create_task(self._send_live())
            tasks.create_task(self._send_lagging())
            tasks.create_task(self._land())

    def open(self, stream: Stream) -> None:
        """It moves once the matchers have its subscriptions. The caller must `close` it."""
        self.streams.add(stream)
        self.stream_counts[stream.identity.owner] += 1
        if loading := self._mirror.attach(stream):
            loading.add_done_callback(lambda _: self._start(stream))
        else:
            self._start(stream)

    def close(self, stream: Stream, reason: Close) -> None:
        if stream not in self.streams:
            return
        self.streams.remove(stream)
        self.stream_counts[stream.identity.owner] -= 1
        if not self.stream_counts[stream.identity.owner]:
            del self.stream_counts[stream.identity.owner]
        self._lanes.remove(stream)
        self._mirror.detach(stream)
        stream.drop_unsent()
        stream.closed.set_result(reason)

    def drained(self, stream: Stream) -> int:
        """The stream's outbox is empty. Gives the position up to which it has had everything."""
        if self._lanes.drained(stream):
            self._wake()
        return self._lanes.reached(stream)

    def follow(self, changes: list[Change]) -> None:
        """A record was applied. Matchers learn its changes before they see any later event."""
        for change in changes:
            self._revision += 1
            match change:
                case PolicyChanged():
                    self._follow_policy(change)
                case SubscriptionsChanged():
                    self._follow_subscriptions(change)
                case IdentityBlocked():
                    for reader in self._mirror.readers_of(change.owner):
                        for stream in reader.streams():
                            self.close(stream, Close.BLOCKED)
        self._live_work.set()

    async def settled(self) -> None:
        """Returns once nothing that was matched before the changes so far can still be sent."""
        if self._settling:
            await asyncio.wait(self._settling)

    def _start(self, stream: Stream) -> None:
        if stream in self.streams:
            self._lanes.next_live(self._log.head)  # An idle live lane skips to the head first.
            self._lanes.place(stream)
            self._wake()

    def _follow_policy(self, change: PolicyChanged) -> None:
        self._mirror.follow_policy(change)
        audiences = {policy.audience for policy in (change.old, change.new) if policy}
        readers = [each for each in self._mirror.readers.values() if audiences & each.audiences]
        self._redo_unsent([stream for reader in readers for stream in reader.streams()])

    def _follow_subscriptions(self, change: SubscriptionsChanged) -> None:
        self._mirror.follow_subscriptions(change)
        if not change.removed and not change.refiltered:
            return
        for reader in self._mirror.readers_of(change.owner):
            self._redo_unsent(reader.streams(change.removed + change.refiltered))
            for stream in reader.streams(change.removed):
                if stream.subscription_id is not None:
                    self.close(stream, Close.SUBSCRIPTION_GONE)

    def _redo_unsent(self, streams: list[Stream]) -> None:
        if streams:
            landings = [landed for _, landed in self._returns]
            task = asyncio.create_task(self._settle(streams, self._revision, landings))
            self._settling.add(task)
            task.add_done_callback(self._settling.discard)

    async def _settle(
        self, streams: list[Stream], revision: int, landings: list[asyncio.Future[None]]
    ) -> None:
        if landings:
            await asyncio.wait(landings, timeout=_SETTLE_TIMEOUT_S)
            self._lanes.void_older_than(revision)
        for stream in streams:
            if stream.holds_older_than(revision):
                stream.drop_unsent()
                self._lanes.place(stream)
        self._wake()

    def _on_connect(self, link: MatcherLink) -> None:
        self._mirror.reload(link)
        self._wake()

    def _wake(self) -> None:
        self._live_work.set()
        self._lagging_work.set()

    async def _send_live(self) -> NoReturn:
        while True:
            after = await self._next(self._live_work, self._lanes.next_live)
            if batch := await self._read(after, self._lanes.live_events_max):
                self._multicast(self._lanes.depart_live(batch, self._revision))

    async def _send_lagging(self) -> NoReturn:
        while True:
            after = await self._next(self._lagging_work, self._lanes.next_lagging)
            if batch := await self._read(after, self._lanes.lagging_events_max):
                self._multicast(self._lanes.depart_lagging(batch, self._revision))

    async def _next(self, work: asyncio.Event, start: Callable[[int], int | None]) -> int:
        while not self.connected or (after := start(self._log.head)) is None:
            work.clear()
            await work.wait()
        return after

    async def _read(self, after: int, events_max: int) -> Batch | None:
        try:
            return Batch(await self._log.read(next_record(after)), after, events_max)
        except Unavailable as error:
            logger.error("cannot serve streams: %s", error)
            for stream in self._lanes.waiting_for(after):
                self.close(stream, Close.LOG_OUT_OF_REACH)
            await asyncio.sleep(_READ_RETRY_S)
            return None

    def _multicast(self, flight: Flight | None) -> None:
        if flight is None:
            return
        answers = []
        if flight.batch.events:
            readers = None
            if flight.lagging is not None:
                readers = list({self._mirror.reader_of(each).number for each in flight.lagging})
            frame = messages.match(flight.batch.runs, flight.batch.events, readers)
            answers = [link.ask(frame) for link in self._links]
        self._returns.append((answers, asyncio.get_running_loop().create_future()))
        self._landing_work.set()

    async def _land(self) -> NoReturn:
        while True:
            while not self._returns:
                self._landing_work.clear()
                await self._landing_work.wait()
            (awaited, landed), flight = self._returns[0], self._lanes.flights[0]
            answers = [answer for each in awaited if (answer := await each) is not None]
            if len(answers) < len(awaited):
                self._lanes.void(flight)
            done = min((answer.events_done for answer in answers), default=0)
            readers, cursors = self._mirror.readers, self._log.cursors
            self._lanes.land(done, gather(flight.batch, answers, done, readers, cursors))
            self._returns.popleft()
            landed.set_result(None)
            self._wake()
            await asyncio.sleep(0)  # Sockets take this batch before the next can fill an outbox.
