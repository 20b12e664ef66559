"""Reads request bodies, within a limit for each and a budget for all together."""

from __future__ import annotations

import asyncio
import gzip
import io
import zlib

from pubsub_proxy.base.fair_semaphore import FairSemaphore
from pubsub_proxy.net.http.request import Receive
from pubsub_schemas.errors import Invalid, OverQuota, TooLarge, Unavailable
from pubsub_schemas.limits import KIB, MIB

_GZIP_MAGIC = b"\x1f\x8b"
_BUDGET_BYTES = 256 * MIB
# Less than this takes less time than handing it to a thread.
_INLINE_PACKED_BYTES, _INLINE_BYTES = 16 * KIB, 128 * KIB


class ClientLeft(Exception):
    """The connection ended before the body did."""


class BodyBudget:
    """Bytes of the bodies whose requests are not yet answered.

    An org's share is as much as is still free: half of all for one busy org, a third each for two,
    and so on, which always leaves room for the next. Overflow: 429 for an org over its share, which
    its only request never is, and 503 if nothing is free.
    """

    def __init__(self, bytes_max: int = _BUDGET_BYTES) -> None:
        self._free = bytes_max
        self._held: dict[str, int] = {}
        self._inflating = FairSemaphore()

    def take(self, org: str, size: int, already: int) -> None:
        """`size` more bytes, for a request that has taken `already`."""
        free, held = self._free - size, self._held.get(org, 0)
        if held + size > free:
            if held > already:
                problem = "the org's unanswered requests hold its whole share of memory"
                raise OverQuota(problem, "send fewer at once", code="over_request_share")
            if free < 0:
                raise Unavailable("too many requests are under way", "try again", code="overloaded")
        self._free, self._held[org] = free, held + size

    def give_back(self, org: str, size: int) -> None:
        self._free += size
        if left := self._held.pop(org) - size:
            self._held[org] = left

    async def inflate(self, org: str, packed: bytes, bytes_max: int) -> bytes:
        async with self._inflating.take(org):
            return await asyncio.to_thread(_gunzip, packed, bytes_max)


class Body:
    """One request's body. `release` it once the request is answered."""

    def __init__(self, budget: BodyBudget, bytes_max: int) -> None:
        self._org = ""
        self._budget = budget
        self._bytes_max = bytes_max
        self._held = 0

    async def read(
        self, org: str, headers: dict[bytes, bytes], receive: Receive, *, is_json: bool = True
    ) -> bytes:
        self._org = org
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
        if encoding != b"identity" or (is_json and body.startswith(_GZIP_MAGIC)):
            body = await self._inflate(body)
            self._hold(len(body))
        return body

    def release(self) -> None:
        if self._held:
            self._budget.give_back(self._org, self._held)
            self._held = 0

    async def _inflate(self, packed: bytes) -> bytes:
        if len(packed) <= _INLINE_PACKED_BYTES:
            body = _gunzip(packed, _INLINE_BYTES + 1)
            if len(body) <= _INLINE_BYTES:
                return body
        return await self._budget.inflate(self._org, packed, self._bytes_max + 1)

    def _hold(self, size: int) -> None:
        if size > self._bytes_max:
            raise self._too_large()
        if size > self._held:
            self._budget.take(self._org, size - self._held, self._held)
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
