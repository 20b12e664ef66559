"""Reads request bodies, within a limit for each and a budget for all together."""

from __future__ import annotations

import asyncio
import gzip
import io
import zlib

from pubsub_proxy.web.request import Receive
from pubsub_schemas.errors import Invalid, TooLarge, Unavailable
from pubsub_schemas.limits import KIB, MIB

_GZIP_MAGIC = b"\x1f\x8b"
_BUDGET_BYTES = 256 * MIB
# Less than this takes less time than handing it to a thread.
_INLINE_PACKED_BYTES, _INLINE_BYTES = 16 * KIB, 128 * KIB


class ClientLeft(Exception):
    """The connection ended before the body did."""


class Budget:
    """Bytes of the bodies whose requests are not yet answered. Overflow: 503."""

    def __init__(self, bytes_max: int = _BUDGET_BYTES) -> None:
        self.free = bytes_max
        # The size of a gzipped body is known only afterwards, so few are inflated at once.
        self.inflating = asyncio.Semaphore(2)


class Body:
    """One request's body. `release` it once the request is answered."""

    def __init__(self, budget: Budget, bytes_max: int) -> None:
        self._budget = budget
        self._bytes_max = bytes_max
        self._held = 0

    async def read(self, headers: dict[bytes, bytes], receive: Receive) -> bytes:
        encoding = headers.get(b"content-encoding", b"identity").lower()
        if encoding not in (b"identity", b"gzip", b"x-gzip"):
            raise Invalid("Content-Encoding", "this encoding is not known", "use gzip, or none")
        if int(headers.get(b"content-length", b"").lstrip(b"0") or 0) > self._bytes_max:
            raise self._too_large()
        chunks, more = [], True
        while more:
            message = await receive()
            if message["type"] != "http.request":
                raise ClientLeft
            chunks.append(message["body"])
            self._hold(self._held + len(chunks[-1]))
            more = message["more_body"]
        body = b"".join(chunks)
        # No JSON starts with gzip's magic number, so a forgotten header does no harm.
        if encoding != b"identity" or body.startswith(_GZIP_MAGIC):
            body = await self._inflate(body)
            self._hold(len(body))
        return body

    def release(self) -> None:
        self._hold(0)

    async def _inflate(self, packed: bytes) -> bytes:
        if len(packed) <= _INLINE_PACKED_BYTES:
            body = _gunzip(packed, _INLINE_BYTES + 1)
            if len(body) <= _INLINE_BYTES:
                return body
        async with self._budget.inflating:
            return await asyncio.to_thread(_gunzip, packed, self._bytes_max + 1)

    def _hold(self, size: int) -> None:
        if size > self._bytes_max:
            raise self._too_large()
        if size - self._held > self._budget.free:
            raise Unavailable("too many requests are under way", "try again", code="overloaded")
        self._budget.free -= size - self._held
        self._held = size

    def _too_large(self) -> TooLarge:
        problem = f"it has over {self._bytes_max} bytes, after any gzip"
        return TooLarge(problem, "send it in several requests", field="body")


def _gunzip(packed: bytes, bytes_max: int) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            return file.read(bytes_max)
    except (OSError, EOFError, zlib.error):
        fix = "compress it again, or leave out Content-Encoding"
        raise Invalid("body", "this is not whole, valid gzip", fix) from None
