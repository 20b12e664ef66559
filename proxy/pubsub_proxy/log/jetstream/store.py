"""The `Store` on JetStream. A record's number is its sequence in the log's stream."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial

from nats.aio.msg import Msg

from pubsub_proxy.log.high_water_mark import HighWaterMark
from pubsub_proxy.log.jetstream import bodies
from pubsub_proxy.log.jetstream.checkpoints import Checkpoints
from pubsub_proxy.log.jetstream.chunks import Chunks, new_attempt
from pubsub_proxy.log.jetstream.connection import NatsConnection
from pubsub_proxy.log.jetstream.layout import Names
from pubsub_proxy.log.jetstream.rollback import RollbackGuard
from pubsub_proxy.log.jetstream.room import spaces_left
from pubsub_proxy.log.jetstream.stream import (
    REQUEST_DEADLINE_S,
    Code,
    Document,
    NatsStream,
    Refused,
    call,
)
from pubsub_proxy.log.jetstream.tail import Tail
from pubsub_proxy.log.jetstream.token_passing import TokenPassing
from pubsub_proxy.log.store import Gone, LostRace, Room, StoreFailed
from pubsub_schemas.limits import MIB

_NEXT_WRITER = "Pubsub-Next-Writer"
_POLL_S = 1
_WINNER_POLL_S = 0.1
_RUN_BYTES = 4 * MIB
_GETS_AT_ONCE = 16


class JetStreamStore:
    shared = True

    def __init__(
        self, connection: NatsConnection, names: Names, mark: HighWaterMark | None
    ) -> None:
        self.room = Room.AMPLE
        self.headroom_bytes: float | None = None
        self.on_announcement: Callable[[bytes], None] = lambda _: None
        self._checkpoint_bytes = 0
        self._connection = connection
        self._names = names
        self._mark = mark
        self._marked = 0  # The number last written to the high-water mark.
        self._records = NatsStream(connection, names.log_stream)
        self._chunks = Chunks(connection, NatsStream(connection, names.chunk_stream))
        self._checkpoints = Checkpoints(self._chunks, names)
        self._tail = Tail()
        self._guard = RollbackGuard(self._records)
        self._token = TokenPassing(self._tail, partial(connection.send, names.token_news))
        self._seen = 0  # The highest number that the caller has read or written.
        self._tasks: list[asyncio.Task[None]] = []
        connection.listen(names.news, self._on_news)

    async def start(self) -> None:
        if self._mark is not None:
            info = await self._ask_leader()
            self._mark.store_id = hashlib.sha256(info["created"].encode()).digest()[:8]
            self._mark.check(info["state"]["last_seq"])
        await self._refresh()
        self._tasks = [asyncio.create_task(job) for job in (self._token.run(), self._poll())]

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._connection.aclose()
        if self._mark is not None:
            self._mark.flush()

    @property
    def heard(self) -> int:
        return self._tail.heard

    async def last(self) -> int:
        return int((await self._ask_leader())["state"]["last_seq"])

    async def maintain(self, checkpoint_bytes: int) -> None:
        self._checkpoint_bytes = checkpoint_bytes
        if self._mark is not None and self._marked < self._seen:
            self._marked = self._seen
            await asyncio.to_thread(self._mark.write, self._marked)

    async def wait_for(self, number: int) -> None:
        await self._tail.reaches(number, None)

    def writer_token(self) -> AbstractAsyncContextManager[None]:
        return self._token.held()

    async def announce(self, message: bytes) -> None:
        with suppress(ConnectionError):
            await self._connection.send(self._names.announcements, message)

    async def read(self, first: int, bytes_wanted: int) -> list[bytes]:
        if first < 1 or (first > self.heard and first > await self.last()):
            raise Gone
        end, size = self.heard, 0
        blobs: list[bytes] = []
        ahead: list[bytes] = []
        with suppress(Gone):
            while first + len(blobs) <= end and (size < bytes_wanted or len(blobs) < 2):
                ahead = ahead or await self._fetch(first + len(blobs), end, bytes_wanted - size)
                blobs.append(await self._resolve(body := ahead.pop()))
                self._guard.note(first + len(blobs) - 1, body)
                size += len(blobs[-1])
        if not blobs:
            raise Gone
        self._seen = max(self._seen, first + len(blobs) - 1)
        return blobs

    async def read_each(self, numbers: Sequence[int], bytes_wanted: int) -> list[bytes]:
        """Asks for several at once: as many as should still fit, going by their sizes so far."""
        blobs: list[bytes] = []
        size, count = 0, 2
        with suppress(Gone):
            while some := numbers[len(blobs) : len(blobs) + count]:
                gets = (self._records.run(number, 1, 1) for number in some)
                for found in await asyncio.gather(*gets):
                    if not found:
                        return blobs
                    blobs.append(await self._resolve(found[0]))
                    size += len(blobs[-1])
                    if size >= bytes_wanted and len(blobs) >= 2:
                        return blobs
                count = min(_GETS_AT_ONCE, 1 + (bytes_wanted - size) * len(blobs) // max(size, 1))
        return blobs

    async def append(self, number: int, blob: bytes) -> None:
        try:
            if len(blob) <= self._chunks.chunk_bytes:
                await self._append(number, bodies.encode(blob))
            else:
                await self._append_in_chunks(number, blob)
        except Refused as refusal:
            if refusal.code == "log_full":  # The next poll of NATS's limits may raise it again.
                self.room = Room.RESERVE
            raise
        self._seen = max(self._seen, number)
        self._tail.take(number)

    async def begin_at(self, number: int) -> None:
        if await self.last():
            raise LostRace
        await self._records.purge_below(number)
        await self.last()

    async def trim(self, through: int) -> None:
        # A purge past the end would move the stream's sequence on.
        keep_from = min(through + 1, await self.last())
        await self._records.purge_below(keep_from)
        self._tail.forget_below(keep_from)
        await self._chunks.drop_below(self._names.record_chunks, keep_from)
        await self._refresh()

    async def save_checkpoint(self, number: int, parts: list[bytes]) -> None:
        await self._checkpoints.save(number, parts)

    async def load_checkpoint(self) -> list[bytes]:
        return await self._checkpoints.load()

    async def _ask_leader(self) -> Document:
        """The log stream's state, from its leader. Raises if the log has become shorter."""
        known, info = self.heard, await self._records.info()
        await self._guard.check(known, info["state"]["last_seq"])
        self._tail.hear(info["state"]["last_seq"])
        self._tail.forget_below(info["state"]["first_seq"])
        return info

    async def _fetch(self, first: int, end: int, bytes_wanted: int) -> list[bytes]:
        """One or more messages from `first` on, reversed so that the caller can pop them."""
        if (body := self._tail.take(first)) is not None:
            return [body]
        found = await self._records.run(first, end - first + 1, min(bytes_wanted, _RUN_BYTES))
        if not found:
            raise Gone
        return found[::-1]

    async def _resolve(self, body: bytes) -> bytes:
        """The sealed record that a message holds, or whose chunks it points to."""
        content = bodies.decode(body)
        if isinstance(content, list) and len(content) == 1:
            return await self._chunks.get(content[0])
        # A damaged body is passed on, so that `Log` fails to open it and reports its number.
        return content if isinstance(content, bytes) else body

    async def _append_in_chunks(self, number: int, blob: bytes) -> None:
        """After a crash or an unknown outcome, the chunks stay until their number is trimmed."""
        attempt = new_attempt(self._names.record_chunks, number)
        pointer = bodies.encode(await self._chunks.put(attempt, [blob]))
        try:
            await self._append(number, pointer)
        except LostRace:
            with suppress(StoreFailed):
                winner = await self._records.run(number, 1, 1)
                if winner == [pointer]:
                    return
                if winner:
                    await self._chunks.stream.purge_subject(attempt)
            raise

    async def _append(self, number: int, body: bytes) -> None:
        """An unanswered request is repeated, so LostRace may mean that its first try won."""
        if number < 1:
            raise LostRace
        if self._guard.in_doubt:
            await self._ask_leader()
        successor = self._token.successor
        # There is no Nats-Msg-Id: the expected sequence already makes a second copy fail.
        headers = {"Nats-Expected-Last-Sequence": str(number - 1), _NEXT_WRITER: successor}
        try:
            await self._records.add(self._names.record, body, headers)
        except Refused as refusal:
            if refusal.reason != Code.WRONG_LAST_SEQUENCE:
                raise
            self._token.on_outcome(won=False)
            await self._await_winner(number)
            raise LostRace from None
        self._token.on_outcome(won=True)
        self._token.on_record(number, successor)
        self._tail.hear(number)
        self._guard.note(number, body)

    async def _await_winner(self, number: int) -> None:
        """Waits for the record that beat ours, which the leader may never commit."""
        for _ in range(round(REQUEST_DEADLINE_S / 2 / _WINNER_POLL_S)):
            if await self._tail.reaches(number, _WINNER_POLL_S):
                return
            if (last := await self.last()) >= number:
                return
            if last < number - 1:
                raise LostRace
        raise StoreFailed("the log on NATS commits nothing", "try again shortly")

    def _on_news(self, message: Msg) -> None:
        headers = message.headers or {}
        if message.subject == self._names.token_news:
            self._token.on_notice(message.data)
        elif message.subject == self._names.announcements:
            self.on_announcement(message.data)
        elif (sequence := headers.get("Nats-Sequence", "")).isdecimal():
            self._token.on_record(int(sequence), headers.get(_NEXT_WRITER, ""))
            self._tail.hear(int(sequence), message.data)

    async def _poll(self) -> None:
        """Asks for the log's end, since a reconnect silently loses republished records."""
        while True:
            await asyncio.sleep(_POLL_S)
            with suppress(StoreFailed):
                await self._refresh()

    async def _refresh(self) -> None:
        """Updates `heard`, `room` and `headroom_bytes`."""
        infos = [await self._ask_leader(), await self._chunks.stream.info()]
        account = await call(self._connection, "$JS.API.INFO")
        spaces = spaces_left(account, infos, self._checkpoint_bytes)
        self.room = min((each.room for each in spaces), default=Room.AMPLE)
        self.headroom_bytes = min((each.headroom_bytes for each in spaces), default=None)
