"""The proxy's connection to one matcher. It reconnects for ever."""

from __future__ import annotations

import asyncio
import logging
import ssl
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from enum import Enum, auto
from pathlib import Path
from typing import Any, NoReturn

from pubsub_proxy.base.addresses import Address
from pubsub_proxy.base.retry import retry
from pubsub_proxy.matching import messages
from pubsub_proxy.matching.attestation import Attest
from pubsub_schemas import link
from pubsub_schemas.limits import KIB, MIB

_BACKLOG_BYTES_MAX = 128 * MIB
_SEND_BYTES = 256  # About the memory that one entry of the backlog takes, beside its frames.
# A matcher that reads a frame this large counts as alive, even while a long reload keeps it from
# answering.
_PROGRESS_BYTES = 128 * KIB
_RETRY_MIN_S, _RETRY_MAX_S = 0.05, 1.0

logger = logging.getLogger(__name__)


class Lost(Enum):
    """Given in place of an answer: how far the matcher had got when the connection ended."""

    WHILE_MATCHING = auto()
    BEFORE_STARTING = auto()


Listener = Callable[[link.Answer | Lost], object]
_WhileConnected = Callable[[], Coroutine[Any, Any, NoReturn]]


def tls_context(trust: Path, certificate: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_verify_locations(trust)
    context.load_cert_chain(certificate)
    return context


class MatcherLink:
    """Messages reach the matcher in the order given. While it is disconnected they are dropped.

    Overflow: a matcher that lets _BACKLOG_BYTES_MAX pile up is disconnected. Nothing is lost in
    either case, since each new connection begins by sending all the state that the matcher needs.
    """

    def __init__(
        self,
        name: str,
        address: Address,
        tls: ssl.SSLContext,
        attest: Attest | None,
        timeout_s: float,
    ) -> None:
        self.name = name
        self.address = address
        self.interpreter: str | None = None
        self.busy_s = 0.0  # The total time that the matcher has reported working for this proxy.
        self._tls = tls
        self._attest = attest
        self._timeout_s = timeout_s
        self._writer: asyncio.StreamWriter | None = None
        self._backlog: deque[tuple[Iterable[bytes], int]] = deque()
        self._backlog_bytes = 0
        self._has_backlog = asyncio.Event()
        self._listeners: deque[Listener] = deque()  # One for each unanswered `match`, oldest first.
        self._silent_s = 0
        self._has_failed = False

    @property
    def connected(self) -> bool:
        return self._writer is not None

    def send(self, frame: bytes) -> None:
        self.send_lazily([frame], len(frame))

    def send_lazily(self, frames: Iterable[bytes], held_bytes: int) -> None:
        """Queues frames that are produced only as the matcher reads them.

        `held_bytes` is the memory that they keep alive until then.
        """
        if self._writer is None:
            return
        if self._backlog_bytes > _BACKLOG_BYTES_MAX:
            self._writer.transport.abort()
            return
        self._backlog.append((frames, _SEND_BYTES + held_bytes))
        self._backlog_bytes += _SEND_BYTES + held_bytes
        self._has_backlog.set()

    async def ping(self) -> None:
        """Returns once the matcher has dealt with all that was sent before."""
        answered = asyncio.Event()
        self.ask(messages.PING, lambda _: answered.set())
        await answered.wait()

    def ask(self, frame: bytes, listener: Listener) -> None:
        """Sends a `match`. The listener is called once, with the answer or with `Lost`."""
        if self.connected:
            self._listeners.append(listener)
            self.send(frame)
        else:
            listener(Lost.BEFORE_STARTING)

    async def run(
        self,
        on_connect: Callable[[], None],
        while_connected: _WhileConnected,
        on_hang: Callable[[], None] | None,
    ) -> NoReturn:
        """`on_connect` sends a connection's first messages. `on_hang` is called on a time-out."""

        async def connect() -> None:
            """Returns when a connection that worked has ended, which resets the back-off."""
            try:
                await self._serve(on_connect, while_connected)
            except* (OSError, EOFError, link.LinkError) as errors:
                if on_hang is not None and errors.subgroup(TimeoutError):
                    on_hang()
                if self.connected or not self._has_failed:  # One warning for each outage.
                    logger.warning("%s is out of reach (%s)", self.name, _brief(errors))
            finally:
                was_connected = self.connected
                self._disconnect()
            self._has_failed = True
            if not was_connected:
                raise ConnectionError

        while True:
            await retry(connect, ConnectionError, pause_s=_RETRY_MIN_S, pause_max_s=_RETRY_MAX_S)
            await asyncio.sleep(_RETRY_MIN_S)

    async def _serve(
        self, on_connect: Callable[[], None], while_connected: _WhileConnected
    ) -> None:
        async with asyncio.timeout(self._timeout_s):
            reader, writer = await asyncio.open_connection(
                *self.address, ssl=self._tls, server_hostname=link.MATCHER_NAME, limit=MIB
            )
        try:
            async with asyncio.timeout(self._timeout_s):
                hello, quote = await _read_frame(reader)
            if hello.get("version") != link.VERSION:
                raise link.LinkError("it runs another release; upgrade proxy and matchers together")
            if self._attest is not None:
                tls = writer.get_extra_info("ssl_object")
                await self._attest(quote, tls.getpeercert(binary_form=True))
            self._writer, self.interpreter = writer, str(hello.get("interpreter"))
            on_connect()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._write(writer))
                tasks.create_task(self._watch())
                tasks.create_task(while_connected())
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
            if not self._listeners:
                raise link.LinkError("it answered without being asked")
            self._silent_s = 0
            self.busy_s += answer.busy_s
            self._listeners.popleft()(answer)

    async def _watch(self) -> NoReturn:
        """Pings an idle matcher, and raises TimeoutError if it owes an answer for too long."""
        self._silent_s = 0
        while self._silent_s <= self._timeout_s:
            await asyncio.sleep(1)
            if self._listeners:
                self._silent_s += 1
            else:
                self.ask(messages.PING, lambda _: None)
        raise TimeoutError

    def _disconnect(self) -> None:
        self._writer = None
        self._backlog.clear()
        self._backlog_bytes = 0
        lost = Lost.WHILE_MATCHING
        while self._listeners:
            self._listeners.popleft()(lost)
            lost = Lost.BEFORE_STARTING


async def _read_frame(reader: asyncio.StreamReader) -> tuple[dict[str, Any], bytes]:
    header_bytes, body_bytes = link.decode_prefix(await reader.readexactly(link.PREFIX.size))
    header = link.decode_header(await reader.readexactly(header_bytes))
    return header, await reader.readexactly(body_bytes)


def _brief(errors: BaseExceptionGroup[Exception]) -> str:
    first = errors.exceptions[0]
    return "it hung up" if isinstance(first, EOFError) else str(first) or type(first).__name__
