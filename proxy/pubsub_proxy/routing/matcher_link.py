"""The proxy's connection to one matcher. It reconnects for ever."""

from __future__ import annotations

import asyncio
import logging
import ssl
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

from pubsub_proxy.routing import messages
from pubsub_proxy.settings import Address
from pubsub_schemas import link
from pubsub_schemas.limits import KIB, MIB

_BACKLOG_BYTES_MAX = 128 * MIB
_SEND_BYTES = 256  # About what holding one costs.
# A matcher that takes frames this large is alive, though a long reload keeps it from answering.
_PROGRESS_BYTES = 128 * KIB
_RETRY_MIN_S, _RETRY_MAX_S = 0.05, 1.0

logger = logging.getLogger(__name__)


def tls_context(trust: Path, certificate: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_verify_locations(trust)
    context.load_cert_chain(certificate)
    return context


class MatcherLink:
    """Messages reach the matcher in the order given. While it is away they are dropped.

    Overflow: a matcher that lets _BACKLOG_BYTES_MAX pile up is disconnected. Either way nothing
    is lost, since a new connection starts with all that the matcher needs.
    """

    def __init__(self, name: str, address: Address, tls: ssl.SSLContext, timeout_s: float) -> None:
        self.name = name
        self.address = address
        self.interpreter: str | None = None
        self._tls = tls
        self._timeout_s = timeout_s
        self._writer: asyncio.StreamWriter | None = None
        self._backlog: deque[tuple[Iterable[bytes], int]] = deque()
        self._backlog_bytes = 0
        self._has_backlog = asyncio.Event()
        self._questions: deque[asyncio.Future[link.Answer | None]] = deque()
        self._silent_s = 0

    @property
    def connected(self) -> bool:
        return self._writer is not None

    def send(self, frame: bytes) -> None:
        self.send_lazily([frame], len(frame))

    def send_lazily(self, frames: Iterable[bytes], held_bytes: int) -> None:
        """The frames are drawn only as the matcher takes them. Until then they hold that much."""
        if self._writer is None:
            return
        if self._backlog_bytes > _BACKLOG_BYTES_MAX:
            self._writer.transport.abort()
            return
        self._backlog.append((frames, _SEND_BYTES + held_bytes))
        self._backlog_bytes += _SEND_BYTES + held_bytes
        self._has_backlog.set()

    def ping(self) -> asyncio.Future[link.Answer | None]:
        """Done once the matcher has dealt with all that was sent before."""
        return self.ask(messages.match([], [], None))

    def ask(self, frame: bytes) -> asyncio.Future[link.Answer | None]:
        """The answer to a `match`, or None if the connection is lost first."""
        answer: asyncio.Future[link.Answer | None] = asyncio.get_running_loop().create_future()
        if self.connected:
            self._questions.append(answer)
            self.send(frame)
        else:
            answer.set_result(None)
        return answer

    async def run(self, on_connect: Callable[[MatcherLink], None]) -> NoReturn:
        retry_s, reported = _RETRY_MIN_S, False
        while True:
            try:
                await self._converse(on_connect)
            except* (OSError, EOFError, link.LinkError) as errors:
                if self.connected:
                    retry_s, reported = _RETRY_MIN_S, False
                if not reported:
                    logger.warning("%s is out of reach (%s)", self.name, _brief(errors))
                reported = True
            finally:
                self._disconnect()
            await asyncio.sleep(retry_s)
            retry_s = min(2 * retry_s, _RETRY_MAX_S)

    async def _converse(self, on_connect: Callable[[MatcherLink], None]) -> None:
        async with asyncio.timeout(self._timeout_s):
            reader, writer = await asyncio.open_connection(
                *self.address, ssl=self._tls, server_hostname=link.MATCHER_NAME, limit=MIB
            )
        try:
            async with asyncio.timeout(self._timeout_s):
                hello, _ = await _read_frame(reader)
            if hello.get("version") != link.VERSION:
                raise link.LinkError("it runs another release; upgrade proxy and matchers together")
            self._writer, self.interpreter = writer, str(hello.get("interpreter"))
            on_connect(self)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._write(writer))
                tasks.create_task(self._watch())
                await self._read(reader)
        finally:
            writer.transport.abort()

    async def _write(self, writer: asyncio.StreamWriter) -> NoReturn:
        while True:
            await self._has_backlog.wait()
            while self._backlog:
                frames, size = self._backlog.popleft()
                self._backlog_bytes -= size
                for frame in frames:
                    if writer.is_closing():
                        raise ConnectionResetError
                    writer.write(frame)
                    await writer.drain()
                    if len(frame) >= _PROGRESS_BYTES:
                        self._silent_s = 0
            self._has_backlog.clear()

    async def _read(self, reader: asyncio.StreamReader) -> NoReturn:
        while True:
            answer = link.decode_answer(*await _read_frame(reader))
            if not self._questions:
                raise link.LinkError("it answered without being asked")
            self._silent_s = 0
            if not (question := self._questions.popleft()).cancelled():
                question.set_result(answer)

    async def _watch(self) -> NoReturn:
        self._silent_s = 0
        while self._silent_s <= self._timeout_s:
            await asyncio.sleep(1)
            if self._questions:
                self._silent_s += 1
            else:
                self.ping()
        raise TimeoutError

    def _disconnect(self) -> None:
        self._writer = None
        self._backlog.clear()
        self._backlog_bytes = 0
        while self._questions:
            if not (question := self._questions.popleft()).cancelled():
                question.set_result(None)


async def _read_frame(reader: asyncio.StreamReader) -> tuple[dict[str, Any], bytes]:
    header_bytes, body_bytes = link.decode_prefix(await reader.readexactly(link.PREFIX.size))
    header = link.decode_header(await reader.readexactly(header_bytes))
    return header, await reader.readexactly(body_bytes)


def _brief(errors: BaseExceptionGroup[Exception]) -> str:
    first = errors.exceptions[0]
    return "it hung up" if isinstance(first, EOFError) else str(first) or type(first).__name__
