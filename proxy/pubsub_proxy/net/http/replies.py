"""HTTP responses: their heads, JSON, and errors as RFC 9457 problem details."""

from __future__ import annotations

import logging
import math
import time
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import NamedTuple

import orjson

from pubsub_schemas.errors import BrokerError, describe_bug

Headers = list[tuple[bytes, bytes]]

_JSON: Headers = [(b"content-type", b"application/json")]
_WITHOUT_BODY = HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED

logger = logging.getLogger(__name__)


class Reply(NamedTuple):
    status: int
    headers: Headers
    body: bytes = b""
    code: str = ""  # The error code of a refusal.


def head_of(status: int, headers: Headers, body_bytes: int | None, keeps_alive: bool) -> bytes:
    """With no `body_bytes`, the body follows in chunks.

    No header can hold a line break: the parser refuses one in a request, whose values may be sent
    back, and Flask refuses one in its responses.
    """
    lines = [_first_lines(status, int(time.time())), *map(b": ".join, headers)]
    if body_bytes is None:
        lines.append(b"transfer-encoding: chunked")
    elif status not in _WITHOUT_BODY:
        lines.append(b"content-length: %d" % body_bytes)
    lines.append(b"\r\n" if keeps_alive else b"connection: close\r\n\r\n")
    return b"\r\n".join(lines)


@lru_cache(maxsize=16)
def _first_lines(status: int, now_s: int) -> bytes:
    date = formatdate(now_s, usegmt=True)
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ndate: {date}".encode()


def ok(document: object) -> Reply:
    return Reply(200, _JSON, orjson.dumps(document))


def created(document: object) -> Reply:
    return Reply(201, _JSON, orjson.dumps(document))


def problem(error: Exception) -> Reply:
    """The response for an error. It clears the error's traceback, so do not raise it again."""
    if not isinstance(error, BrokerError):
        log_bug(error)
    # The traceback's frames hold the parsed request and, through a future, the error itself. That
    # cycle would keep the request in memory until the next garbage collection.
    error.__traceback__ = None
    if not isinstance(error, BrokerError):
        error = BrokerError("the broker met a fault of its own", "tell its operator")
    document = {
        "type": "about:blank",
        "title": HTTPStatus(error.status).phrase,
        "status": error.status,
        "code": error.code,
        "detail": error.detail,
    }
    if error.field is not None:
        document["field"] = error.field
    headers = [(b"content-type", b"application/problem+json")]
    if error.status == HTTPStatus.UNAUTHORIZED:
        headers.append((b"www-authenticate", b"Bearer"))
    if error.status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
        headers.append((b"retry-after", b"%d" % math.ceil(error.retry_after_s)))
    return Reply(error.status, headers, orjson.dumps(document), error.code)


def log_bug(error: Exception) -> None:
    logger.error("a request failed: %s", describe_bug(error))
