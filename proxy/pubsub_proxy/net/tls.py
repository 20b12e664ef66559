"""The server's side of TLS, between a TCP transport of the event loop and a client's protocol.

The event loop has such a layer too. But that one sends each write at once, where this one joins the
scheduler's `WriteBatch`. It also reads on while paused, and discards what it holds at the end of
the stream, so a client that sends and then leaves at once would lose its last bytes.

What arrives is decrypted and parsed in turns of the connection's org, a piece in each. Otherwise
thousands of one org's connections could send at once, or one could fill a read with tens of
thousands of tiny records or frames, and stall the loop.
"""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from pubsub_proxy.base.scheduler import HANDSHAKES, FairScheduler, Steps
from pubsub_proxy.net.connection import ClientProtocol
from pubsub_schemas.limits import KIB

_RECORD_BYTES = 16 * KIB  # The most that one TLS record holds.
_DECRYPTED_BYTES_MAX = 17 * KIB  # In one turn: a whole record, with room for its framing.
_QUEUED_BYTES_HIGH = 16 * KIB  # While this much waits for a turn, the socket is not read.
_UNSENT_BYTES_HIGH = 512 * KIB  # Above this, the protocol is told to pause writing.
# TLS itself answers a key update, and refuses a renegotiation, however full the socket is. So these
# answers need a bound of their own. Each has about 30 bytes.
_UNSENT_ANSWER_BYTES_MAX = 16 * KIB
_CLOSE_TIMEOUT_S = 30

_last_reads: set[asyncio.Task[None]] = set()  # The event loop keeps only weak references to tasks.


class TlsTransport(asyncio.Transport, asyncio.Protocol):
    """It is the protocol of the TCP transport, and the transport of the client's protocol.

    That protocol is told of the connection only if the handshake succeeds.
    """

    __slots__ = (
        "_add_write",
        "_close_timer",
        "_encrypted",
        "_handshake",
        "_has_ended",
        "_incoming",
        "_is_closing",
        "_is_paused",
        "_is_queued",
        "_org",
        "_outgoing",
        "_plain",
        "_protocol",
        "_scheduler",
        "_tcp",
        "_tls",
        "_unsent_answer_bytes",
    )

    _tcp: asyncio.Transport

    def __init__(
        self, context: ssl.SSLContext, protocol: ClientProtocol, scheduler: FairScheduler
    ) -> None:
        self._protocol = protocol
        self._scheduler = scheduler
        self._add_write = scheduler.writes.add
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        # What has arrived and waits for a turn: before it is given to TLS, and after.
        self._encrypted, self._plain = bytearray(), b""
        self._has_ended = False  # The client's close_notify follows `_plain`.
        self._org = HANDSHAKES
        self._is_closing = self._is_paused = False
        self._is_queued = False
        self._unsent_answer_bytes = 0
        self._close_timer: asyncio.TimerHandle | None = None
        # It is cancelled if it is given up. Its result does not say whether it has succeeded.
        self._handshake: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def accept(self, client: socket.socket, timeout_s: float) -> None:
        """Takes the socket over. Returns once the handshake has succeeded or failed."""
        loop = asyncio.get_running_loop()
        try:
            await loop.connect_accepted_socket(lambda: self, client)
        except asyncio.CancelledError:
            self._handshake.cancel()  # The loop has closed the socket, but a turn may yet come.
            raise
        timer = loop.call_later(timeout_s, self.abort)
        try:
            await self._handshake
        except asyncio.CancelledError:
            self.abort()
            raise
        finally:
            timer.cancel()

    def charge_to(self, org: str) -> None:
        self._org = org

    def is_queued(self) -> bool:
        """Whether the client has sent something that waits for a turn."""
        return self._is_queued

    # What the client's protocol calls.

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """Does nothing once it is closing."""
        if self._is_closing:
            return
        size = len(data)
        try:
            while (count := self._tls.write(data)) < len(data):
                data = data[count:]
        except ssl.SSLError:
            self.abort()
        else:
            self._add_write(self._send, size)

    def pause_reading(self) -> None:
        """The socket is paused only if more arrives, which spares most pauses two system calls."""
        self._is_paused = True

    def resume_reading(self) -> None:
        if self._is_paused:
            self._is_paused = False
            if self._unread_bytes():
                asyncio.get_running_loop().call_soon(self._ask_for_turn)

    def close(self) -> None:
        """Sends what is written and a close_notify, and waits for the client to close too.

        Closing the socket while the client still writes would reset it, and so lose what it has
        yet to read.
        """
        if not self._is_closing:
            self._begin_closing()
            self._read_held()
            asyncio.get_running_loop().call_soon(self._ask_for_turn)

    def abort(self) -> None:
        self._send()
        self._is_closing = True
        self._tcp.abort()

    def is_closing(self) -> bool:
        return self._is_closing

    def get_write_buffer_size(self) -> int:
        return self._outgoing.pending + self._tcp.get_write_buffer_size()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._tls if name == "ssl_object" else self._tcp.get_extra_info(name, default)

    # What the TCP transport calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._tcp = cast(asyncio.Transport, transport)
        self._tcp.set_write_buffer_limits(high=_UNSENT_BYTES_HIGH)

    def data_received(self, data: bytes) -> None:
        self._encrypted += data
        self._ask_for_turn()

    def eof_received(self) -> None:
        """The TCP transport closes once it has sent what it holds."""
        self._read_last(then=self._begin_closing)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._read_last(then=partial(self._end, exc))

    def _end(self, exc: Exception | None) -> None:
        self._is_closing = True
        if self._close_timer is not None:
            self._close_timer.cancel()
        # The protocol refers to this transport, and the cycle would outlast the connection.
        protocol, self._protocol = self._protocol, ClientProtocol()
        if not self._handshake.done():
            self._handshake.set_result(None)
        elif not self._handshake.cancelled():
            protocol.connection_lost(exc)

    def _begin_closing(self) -> None:
        if not self._is_closing:
            self._is_closing, self._is_paused = True, False
            self._close_timer = asyncio.get_running_loop().call_later(_CLOSE_TIMEOUT_S, self.abort)

    def _unread_bytes(self) -> int:
        return len(self._encrypted) + self._incoming.pending + len(self._plain)

    def _ask_for_turn(self) -> None:
        """Takes turns for as long as they are given at once, and then queues for the next."""
        while not (self._handshake.cancelled() or self._tcp.is_closing()):
            if not (unread_bytes := self._unread_bytes()):
                self._tcp.resume_reading()
                return
            if self._is_paused or self._is_queued:
                # `_read_last` does no handshake, so one must not meet the end of the stream.
                may_read_on = self._handshake.done() and not self._is_paused
                if not may_read_on or unread_bytes > _QUEUED_BYTES_HIGH:
                    self._tcp.pause_reading()
                return
            self._is_queued = not self._scheduler.call(self._org, self._take_turn)

    def _take_turn(self) -> None:
        was_queued, self._is_queued = self._is_queued, False
        self._read_held()
        if was_queued:
            self._ask_for_turn()

    def _read_held(self) -> None:
        if self._is_paused or self._handshake.cancelled() or self._tcp.is_closing():
            return
        if self._handshake.done():
            self._read()
        else:
            self._shake_hands()

    def _read_last(self, then: Callable[[], None]) -> None:
        """What came before the end of the connection is handed over, even during a pause."""

        def has_more() -> bool:
            return bool(self._unread_bytes()) and not self._is_closing

        def steps() -> Steps[None]:
            try:
                while has_more():
                    self._read()
                    yield
            finally:
                then()

        if self._handshake.done() and not self._handshake.cancelled() and has_more():
            _last_reads.add(task := asyncio.create_task(self._scheduler.run(self._org, steps())))
            task.add_done_callback(_last_reads.remove)
        else:
            then()

    def _give_to_tls(self) -> None:
        self._incoming.write(self._encrypted[:_DECRYPTED_BYTES_MAX])
        del self._encrypted[:_DECRYPTED_BYTES_MAX]

    def _shake_hands(self) -> None:
        self._give_to_tls()
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            self._send()
        except ssl.SSLError:
            self._tcp.abort()
        else:
            self._send()
            self._handshake.set_result(None)
            self._protocol.connection_made(self)
            self._read_held()

    def _read(self) -> None:
        """Gives the protocol the next piece. Once it is closing, it discards that."""
        try:
            plain, size = self._plain or self._decrypt(), self._protocol.piece_bytes
        except ssl.SSLError:
            self.abort()
            return
        self._plain = b"" if self._is_closing else plain[size:]
        if plain and not self._is_closing:
            try:
                self._protocol.data_received(plain[:size])
            except Exception:
                self.abort()
                raise
        if self._is_closing:
            self._shut_down()
        elif self._has_ended and not self._plain:
            self.close()

    def _decrypt(self) -> bytes:
        self._give_to_tls()
        parts, written_bytes = [], self._outgoing.pending
        try:
            while self._incoming.pending and not self._has_ended:
                parts.append(part := self._tls.read(_RECORD_BYTES))
                self._has_ended = not part
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self._has_ended = True
        if answer_bytes := self._outgoing.pending - written_bytes:
            self._send_answers(answer_bytes)
        return b"".join(parts)

    def _send_answers(self, size: int) -> None:
        is_backed_up = self._tcp.get_write_buffer_size() > 0
        self._unsent_answer_bytes = self._unsent_answer_bytes + size if is_backed_up else 0
        if self._unsent_answer_bytes > _UNSENT_ANSWER_BYTES_MAX:
            self.abort()
        else:
            self._send()

    def _shut_down(self) -> None:
        try:
            self._tls.unwrap()
        except ssl.SSLWantReadError:  # The client has yet to send its close_notify.
            self._send()
        except ssl.SSLError:
            self.abort()
        else:
            self._send()
            self._tcp.close()

    def _send(self) -> None:
        if (data := self._outgoing.read()) and not self._tcp.is_closing():
            self._tcp.write(data)
