"""The server's side of TLS, between a TCP transport of the event loop and a client's protocol.

The event loop has such a layer too. But that one sends each write at once, where this one joins the
scheduler's `WriteBatch`. It also reads on while paused, and discards what it holds at the end of
the stream, so a client that sends and then leaves at once would lose its last bytes.

What arrives is decrypted and parsed in a turn of the connection's org. Otherwise thousands of one
org's connections could send at once, and stall the loop.
"""

from __future__ import annotations

import asyncio
import socket
import ssl
from typing import Any, cast

from pubsub_proxy.base.scheduler import HANDSHAKES, FairScheduler
from pubsub_schemas.limits import KIB

_RECORD_BYTES = 16 * KIB  # The most that one TLS record holds.
_QUEUED_BYTES_HIGH = 16 * KIB  # While this much waits for a turn, the socket is not read.
_UNSENT_BYTES_HIGH = 512 * KIB  # Above this, the protocol is told to pause writing.
# TLS itself answers a key update, and refuses a renegotiation, however full the socket is. So these
# answers need a bound of their own. Each has about 30 bytes.
_UNSENT_ANSWER_BYTES_MAX = 16 * KIB
_CLOSE_TIMEOUT_S = 30


class TlsTransport(asyncio.Transport, asyncio.Protocol):
    """It is the protocol of the TCP transport, and the transport of the client's protocol.

    That protocol is told of the connection only if the handshake succeeds.
    """

    __slots__ = (
        "_add_write",
        "_close_timer",
        "_handshake",
        "_incoming",
        "_is_closing",
        "_is_paused",
        "_is_queued",
        "_org",
        "_outgoing",
        "_protocol",
        "_scheduler",
        "_tcp",
        "_tls",
        "_unsent_answer_bytes",
    )

    _tcp: asyncio.Transport

    def __init__(
        self, context: ssl.SSLContext, protocol: asyncio.Protocol, scheduler: FairScheduler
    ) -> None:
        self._protocol = protocol
        self._scheduler = scheduler
        self._add_write = scheduler.writes.add
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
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
            if self._incoming.pending:
                asyncio.get_running_loop().call_soon(self._ask_for_turn)

    def close(self) -> None:
        """Sends what is written and a close_notify, and waits for the client to close too.

        Closing the socket while the client still writes would reset it, and so lose what it has
        yet to read.
        """
        if not self._is_closing:
            self._begin_closing()
            self._read_held()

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
        self._incoming.write(data)
        self._ask_for_turn()

    def eof_received(self) -> None:
        self._read_last()
        if not self._is_closing:  # The TCP transport closes once it has sent what it holds.
            self._begin_closing()

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        try:
            self._read_last()
        finally:
            self._end(exc)

    def _end(self, exc: Exception | None) -> None:
        self._is_closing = True
        if self._close_timer is not None:
            self._close_timer.cancel()
        # The protocol refers to this transport, and the cycle would outlast the connection.
        protocol, self._protocol = self._protocol, asyncio.Protocol()
        if not self._handshake.done():
            self._handshake.set_result(None)
        elif not self._handshake.cancelled():
            protocol.connection_lost(exc)

    def _begin_closing(self) -> None:
        self._is_closing, self._is_paused = True, False
        self._close_timer = asyncio.get_running_loop().call_later(_CLOSE_TIMEOUT_S, self.abort)

    def _ask_for_turn(self) -> None:
        if not (self._is_paused or self._is_queued):
            if self._scheduler.call(self._org, self._take_turn):
                return
            self._is_queued = True
        # `resume_reading` resumes the socket only if bytes are held, so it is paused only then.
        # A handshake is too costly for `_read_last`, so it must not meet the end of the stream.
        bytes_max = _QUEUED_BYTES_HIGH if self._handshake.done() and not self._is_paused else 0
        if self._incoming.pending > bytes_max and not self._tcp.is_closing():
            self._tcp.pause_reading()

    def _take_turn(self) -> None:
        self._is_queued = False
        self._read_held()

    def _read_held(self) -> None:
        if self._is_paused or self._handshake.cancelled() or self._tcp.is_closing():
            return
        self._tcp.resume_reading()
        if self._handshake.done():
            self._read()
        else:
            self._shake_hands()

    def _read_last(self) -> None:
        """What came before the end of the connection is handed over, in or out of turn."""
        is_made = self._handshake.done() and not self._handshake.cancelled()
        if is_made and self._incoming.pending and not self._is_closing:
            self._read()

    def _shake_hands(self) -> None:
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
        """Decrypts every whole record that has arrived. Once it is closing, it discards them."""
        parts, has_ended, written_bytes = [], False, self._outgoing.pending
        try:
            while self._incoming.pending and not has_ended:
                parts.append(part := self._tls.read(_RECORD_BYTES))
                has_ended = not part
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            has_ended = True
        except ssl.SSLError:
            self.abort()
            return
        if answer_bytes := self._outgoing.pending - written_bytes:
            self._send_answers(answer_bytes)
        if not self._is_closing and (data := b"".join(parts)):
            try:
                self._protocol.data_received(data)
            except Exception:
                self.abort()
                raise
        if self._is_closing:
            self._shut_down()
        elif has_ended:
            self.close()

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
