"""Decides which web pages may call the broker, and gives the CORS headers for them.

A browser presents a client certificate whichever page makes the request, so a request from a
foreign page must be refused outright. Withholding CORS headers would only hide the response, after
the request had taken effect.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from pubsub_proxy.net.http.replies import Headers
from pubsub_schemas.errors import Forbidden, InvalidSetting

PREFLIGHT_HEADERS: Headers = [
    (b"access-control-allow-methods", b"GET, POST, PUT, DELETE"),
    (
        b"access-control-allow-headers",
        b"Authorization, Content-Encoding, Content-Type, Idempotency-Key, If-Match, "
        b"If-None-Match, Last-Event-ID",
    ),
    (b"access-control-max-age", b"600"),
]

_ORIGIN = re.compile(r"https?://[a-z0-9._:\[\]-]+")


class Origins:
    def __init__(self, allowed: Iterable[str]) -> None:
        self._allowed = set()
        for origin in (each.lower().rstrip("/") for each in allowed):
            if not _ORIGIN.fullmatch(origin):
                raise InvalidSetting("origins", "one is not an origin", "write https://HOST[:PORT]")
            self._allowed.add(_without_default_port(origin.encode()))

    def cors_headers(self, headers: dict[bytes, bytes]) -> Headers:
        """Returns the CORS headers for the response. Raises Forbidden for a foreign origin."""
        origin = headers.get(b"origin")
        if origin is None:
            return []
        own = _without_default_port(b"https://" + headers.get(b"host", b"").lower())
        if origin.lower() != own and origin.lower() not in self._allowed:
            raise Forbidden(
                "pages of this origin may not call the broker",
                "add it to the setting `origins`",
                field="Origin",
                code="foreign_origin",
            )
        return [
            (b"access-control-allow-origin", origin),
            (b"access-control-allow-credentials", b"true"),
            (b"access-control-expose-headers", b"ETag, Location, Retry-After"),
            (b"vary", b"Origin"),
        ]


def preflight_headers(headers: dict[bytes, bytes]) -> Headers:
    """Allows any header asked for, since a CloudEvent may have `ce-` headers of any name."""
    if wanted := headers.get(b"access-control-request-headers"):
        return [*PREFLIGHT_HEADERS, (b"access-control-allow-headers", wanted)]
    return PREFLIGHT_HEADERS


def _without_default_port(origin: bytes) -> bytes:
    return origin.removesuffix(b":443" if origin.startswith(b"https:") else b":80")
