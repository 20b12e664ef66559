"""Serves proxies over mutual TLS: a thread and a `Session` for each connection."""

from __future__ import annotations

import base64
import logging
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import NoReturn

from pubsub_matcher.session import Session
from pubsub_schemas import enclaves, link
from pubsub_schemas.errors import describe_bug

CONNECTIONS_MAX = 128
_HANDSHAKE_TIMEOUT_S = 5
_ACCEPT_RETRY_S = 0.1
_PEM_BEGIN = "-----BEGIN CERTIFICATE-----"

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
    with context.wrap_socket(connection, server_side=True) as tls, tls.makefile("rb") as incoming:
        tls.settimeout(None)
        session = Session()
        _write(tls, session.hello(quote))
        while True:
            header_bytes, body_bytes = link.decode_prefix(_read(incoming, link.PREFIX.size))
            header = link.decode_header(_read(incoming, header_bytes))
            answer = session.handle(header, _read(incoming, body_bytes))
            if answer is not None:
                _write(tls, answer)


@contextmanager
def _link_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError:  # PyPy's ssl module raises this while formatting a system call's error.
        raise ConnectionError from None


def _write(tls: ssl.SSLSocket, data: bytes) -> None:
    with _link_errors():
        tls.sendall(data)


def _read(incoming: BufferedReader, size: int) -> bytes:
    with _link_errors():
        data = incoming.read(size)
    if len(data) < size:
        raise EOFError
    return data
