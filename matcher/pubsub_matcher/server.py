"""Serves proxies over mutual TLS: a thread and a `Session` for each connection."""

from __future__ import annotations

import base64
import logging
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from pubsub_matcher import warm_up
from pubsub_matcher.session import Session
from pubsub_schemas import enclaves, link
from pubsub_schemas.errors import describe_bug

CONNECTIONS_MAX = 128
_HANDSHAKE_TIMEOUT_S = 5
_ACCEPT_RETRY_S = 0.1
_TLS_RECORD_BYTES = 16 * 1024
# So that a flood of small frames cannot keep the jobs from their next slice.
_FRAMES_PER_POLL = 256
_PEM_BEGIN = "-----BEGIN CERTIFICATE-----"

A = TypeVar("A")
R = TypeVar("R")

_warm_up = warm_up.for_this_process()

logger = logging.getLogger(__name__)


def tls_context(ca_file: str, cert_file: str) -> ssl.SSLContext:
    """Admits only the holders of a certificate from the link's own CA, which no tenant has."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(ca_file)
    context.load_cert_chain(cert_file)
    return context


def quote_for(cert_file: str, runtime: str) -> bytes:
    """Returns an SGX quote over this matcher's certificate. Empty outside a Gramine enclave."""
    if not (runtime == enclaves.GRAMINE and enclaves.in_enclave(runtime)):
        return b""
    pem = Path(cert_file).read_text().partition(_PEM_BEGIN)[2].partition("-")[0]
    return enclaves.gramine_quote(enclaves.matcher_report_data(base64.b64decode(pem)))


def serve(listener: socket.socket, context: ssl.SSLContext, quote: bytes) -> NoReturn:
    slots = threading.Semaphore(CONNECTIONS_MAX)

    def run_connection(connection: socket.socket) -> None:
        try:
            with connection:
                _serve_proxy(connection, context, quote)
        except (EOFError, ConnectionError):
            pass
        except (OSError, link.LinkError) as error:
            logger.warning("dropped a connection: %s", error)
        except Exception as error:
            logger.error("dropped a connection: %s", describe_bug(error))
        finally:
            slots.release()

    while True:
        slots.acquire()
        try:
            connection, _ = listener.accept()
        except OSError as error:
            logger.warning("cannot accept a connection: %s", error)
            slots.release()
            time.sleep(_ACCEPT_RETRY_S)
        else:
            threading.Thread(target=run_connection, args=[connection], daemon=True).start()


def _serve_proxy(connection: socket.socket, context: ssl.SSLContext, quote: bytes) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.settimeout(_HANDSHAKE_TIMEOUT_S)
    if not connection.recv(1, socket.MSG_PEEK):  # A health check, which is not worth a warning.
        return
    with context.wrap_socket(connection, server_side=True) as tls:
        tls.settimeout(None)
        _converse(_Frames(tls), Session(), quote)


def _converse(frames: _Frames, session: Session, quote: bytes) -> NoReturn:
    def exchange() -> None:
        frames.write(session.take_answers())
        for _ in range(_FRAMES_PER_POLL):
            if not (session.has_room() and frames.has_input()):
                break
            if _warm_up:
                _warm_up.suspend()
            session.receive(*frames.read())
        frames.write(session.take_answers())

    frames.write([session.hello(quote)])
    while True:
        session.receive(*frames.read())
        frames.write(session.take_answers())
        session.run(exchange)
        if (last := session.take_last_match()) and _warm_up:
            for count in range(_warm_up.repeats(last.is_small)):
                if frames.has_input(0 if count else warm_up.IDLE_MS):
                    break
                session.repeat(last)
                session.run(exchange)


class _Frames:
    """Reads and writes whole frames.

    Both block once a frame has begun. That holds up only this proxy's own requests, which would
    have to wait behind the frame on the connection in any case.
    """

    def __init__(self, tls: ssl.SSLSocket) -> None:
        self._tls = tls
        self._poll = select.poll()
        self._poll.register(tls, select.POLLIN)
        self._received = b""
        self._offset = 0  # How much of that has been read.

    def has_input(self, wait_ms: int = 0) -> bool:
        is_buffered = self._offset < len(self._received) or self._tls.pending() > 0
        return is_buffered or bool(self._poll.poll(wait_ms))

    def read(self) -> tuple[dict[str, Any], bytes]:
        header_bytes, body_bytes = link.decode_prefix(self._read(link.PREFIX.size))
        return link.decode_header(self._read(header_bytes)), self._read(body_bytes)

    def write(self, frames: list[bytes]) -> None:
        if frames:
            _on_link(self._tls.sendall, b"".join(frames))

    def _read(self, size: int) -> bytes:
        pieces = []
        while size:
            if self._offset == len(self._received):
                self._received, self._offset = _on_link(self._tls.read, _TLS_RECORD_BYTES), 0
                if not self._received:
                    raise EOFError
            piece = self._received[self._offset : self._offset + size]
            pieces.append(piece)
            self._offset += len(piece)
            size -= len(piece)
        return b"".join(pieces)


def _on_link(call: Callable[[A], R], argument: A) -> R:
    try:
        return call(argument)
    except RuntimeError:  # PyPy's ssl module raises this while formatting a system call's error.
        raise ConnectionError from None
