"""A blocking websocket on the websockets library's socket-free protocol.

That library's own blocking client reads a TLS socket in one thread while it writes in another,
which OpenSSL does not allow. Under load, about one handshake in a few thousand then hangs past
every timeout, until the server drops the connection. This one has no thread.
"""

import logging
import socket
import ssl
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn

from websockets.client import ClientProtocol
from websockets.exceptions import ConnectionClosed
from websockets.frames import DATA_OPCODES, CloseCode, Frame
from websockets.protocol import State
from websockets.uri import parse_uri

_READ_BYTES = 1 << 16
# For pongs, and for a close whose reply is not awaited. Losing either does no harm.
_SEND_TIMEOUT_S = 0.25


class WebSocket:
    """Connects when made; for one thread at a time. Raises OSError or WebSocketException."""

    def __init__(
        self,
        uri: str,
        headers: Mapping[str, str],
        tls: ssl.SSLContext,
        timeout_s: float,
        message_bytes_max: int,
        logger: logging.Logger,
    ) -> None:
        address = parse_uri(uri)
        self._protocol = ClientProtocol(address, max_size=message_bytes_max, logger=logger)
        self._fragments: list[bytes] = []
        self._messages: deque[bytes] = deque()
        self._timeout_s = timeout_s
        with socket.create_connection((address.host, address.port), timeout_s) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._socket = tls.wrap_socket(plain, server_hostname=address.host)
        try:
            self._handshake(headers, deadline_s=time.monotonic() + timeout_s)
        except BaseException:
            self._socket.close()
            raise

    def receive(self, timeout_s: float) -> bytes | None:
        """The next message, or None if the time ran out."""
        deadline_s = time.monotonic() + timeout_s
        while not self._messages:
            if self._protocol.state is not State.OPEN:
                raise self._closed()
            if not self._read(deadline_s):
                return None
        return self._messages.popleft()

    def send(self, text: bytes) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_text(text)
            self._flush(self._timeout_s)

    def hang_up(self) -> NoReturn:
        """Close, and skip messages until the peer does. Raises ConnectionClosed with its code."""
        deadline_s = time.monotonic() + self._timeout_s
        self._send_close(self._timeout_s)
        while self._protocol.close_rcvd is None and self._protocol.state is not State.CLOSED:
            self._messages.clear()
            if time.monotonic() >= deadline_s or not self._read(deadline_s):
                raise TimeoutError
        raise self._closed()

    def close(self) -> None:
        with self._socket:
            self._messages.clear()
            self._send_close(_SEND_TIMEOUT_S)

    def _send_close(self, timeout_s: float) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
            self._flush(timeout_s)

    def _closed(self) -> ConnectionClosed:
        protocol = self._protocol
        return ConnectionClosed(
            protocol.close_rcvd, protocol.close_sent, protocol.close_rcvd_then_sent
        )

    def _handshake(self, headers: Mapping[str, str], deadline_s: float) -> None:
        request = self._protocol.connect()
        request.headers.update(headers)
        self._protocol.send_request(request)
        self._socket.sendall(b"".join(self._protocol.data_to_send()))
        while self._protocol.state is State.CONNECTING and self._protocol.handshake_exc is None:
            if not self._read(deadline_s):
                raise TimeoutError
        if self._protocol.handshake_exc is not None:
            raise self._protocol.handshake_exc

    def _read(self, deadline_s: float) -> bool:
        """Take in what has arrived. False if nothing did in time."""
        self._socket.settimeout(max(0.0, deadline_s - time.monotonic()))
        try:
            data = self._socket.recv(_READ_BYTES)
        except (TimeoutError, ssl.SSLWantReadError):
            return False
        if data:
            self._protocol.receive_data(data)
        else:
            self._protocol.receive_eof()
        for event in self._protocol.events_received():
            if isinstance(event, Frame) and event.opcode in DATA_OPCODES:
                self._fragments.append(bytes(event.data))
                if event.fin:
                    self._messages.append(b"".join(self._fragments))
                    self._fragments.clear()
        self._flush()
        return True

    def _flush(self, timeout_s: float = _SEND_TIMEOUT_S) -> None:
        if data := b"".join(self._protocol.data_to_send()):
            try:
                self._socket.settimeout(timeout_s)
                self._socket.sendall(data)
            except OSError:
                # Nothing may follow half a frame. The next read finds the link broken, after the
                # messages that did arrive. SSLSocket's own shutdown would drop the TLS state.
                with suppress(OSError):
                    socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
