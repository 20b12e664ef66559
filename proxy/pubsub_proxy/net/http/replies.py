"""HTTP responses that are sent whole: JSON, and errors as RFC 9457 problem details."""

from __future__ import annotations

import logging
import math
from http import HTTPStatus
from typing import NamedTuple

import orjson

from pubsub_proxy.net.http.request import Headers, Send
from pubsub_schemas.errors import BrokerError, describe_bug

logger = logging.getLogger(__name__)


class Reply(NamedTuple):
    status: int
    headers: Headers
    body: bytes = b""
    code: str = ""  # The error code of a refusal.

    async def send(self, send: Send, cors: Headers, kind: str = "http") -> None:
        headers = [*self.headers, *cors]
        if self.status not in (204, 304):
            headers.append((b"content-length", b"%d" % len(self.body)))
        await send({"type": f"{kind}.response.start", "status": self.status, "headers": headers})
        await send({"type": f"{kind}.response.body", "body": self.body})


def ok(document: object) -> Reply:
    return Reply(200, [(b"content-type", b"application/json")], orjson.dumps(document))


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
