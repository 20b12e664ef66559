"""An ASGI request's headers, path and query."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from typing import Any
from urllib.parse import parse_qs, unquote_to_bytes

from pubsub_schemas.documents import quotable
from pubsub_schemas.errors import Invalid

Scope = dict[str, Any]
Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

_PARAMETERS_MAX = 1024
# Headers that may appear only once, since two could be read in two ways. The same holds for a
# CloudEvent's `ce-` headers.
_SINGLE = (
    b"authorization",
    b"content-encoding",
    b"host",
    b"idempotency-key",
    b"last-event-id",
    b"origin",
)


def headers_of(scope: Scope) -> dict[bytes, bytes]:
    pairs = scope["headers"]
    if scope["type"] == "websocket":
        pairs = [(name.lower(), value) for name, value in pairs]
    headers = dict(pairs)
    if len(headers) < len(pairs):
        for name, count in Counter(name for name, _ in pairs).items():
            if count > 1 and (name in _SINGLE or name.startswith(b"ce-")):
                field = quotable(name.decode("latin-1").title())
                raise Invalid(field, "this header is repeated", "send it once")
    return headers


def check_path(scope: Scope) -> None:
    """Refuses a path that is not UTF-8.

    uvicorn would replace the invalid bytes, and the request would act on another name than was
    meant.
    """
    try:
        unquote_to_bytes(scope["raw_path"]).decode()
    except UnicodeDecodeError:
        raise Invalid("path", "it is not UTF-8", "percent-encode its UTF-8 bytes") from None


class Query:
    """A request's query parameters.

    An unknown one is refused: if a mistyped `?to=` were ignored, the wrong people would get events.
    """

    def __init__(self, scope: Scope, known: Collection[str]) -> None:
        self._values: dict[str, list[str]] = {}
        if not scope["query_string"]:
            return
        try:
            self._values = parse_qs(
                scope["query_string"].decode(),
                keep_blank_values=True,
                errors="strict",
                max_num_fields=_PARAMETERS_MAX,
            )
        except ValueError:
            raise Invalid("query", "it is too long or not UTF-8", "shorten or encode it") from None
        for name in self._values:
            if name not in known:
                fix = f"use only {', '.join(known)}" if known else "this route takes none"
                raise Invalid(quotable(name), "unknown query parameter", fix)

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def one(self, name: str) -> str | None:
        values = self.all(name)
        if len(values) > 1:
            raise Invalid(name, "this query parameter is repeated", "give it once")
        return values[0] if values else None
