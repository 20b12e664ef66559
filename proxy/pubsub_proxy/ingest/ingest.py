"""Takes one publish request, from any protocol, through parsing and into the log."""

from __future__ import annotations

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import orjson

from pubsub_policy.audience import parse_audience
from pubsub_proxy.base.fair_semaphore import FairSemaphore
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.ingest.counts import IngestCounts
from pubsub_proxy.ingest.events import parse_events
from pubsub_proxy.ingest.limiter import IngressLimiter
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.cursors import Mark
from pubsub_proxy.state import commands
from pubsub_proxy.state.dedup import DedupEntry
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import Invalid
from pubsub_schemas.limits import KIB, Limits

# Turns a body in a protocol's own format into JSON events. It may be run in a thread.
ToJson = Callable[[bytes], bytes]

# A larger body is parsed in a thread, so that the event loop can serve streams meanwhile.
_INLINE_BYTES_MAX = 256 * KIB
_KEY_BYTES_MAX = 255


class Accepted(NamedTuple):
    accepted: int  # The number of events.
    cursor: str  # Of the last event.
    duplicate: bool  # The idempotency key was used before, and this is that request's result.


# Takes a request's body, and returns once its events are on disk.
Publish = Callable[[bytes, ToJson | None], Awaitable[Accepted]]


class Ingest:
    def __init__(
        self,
        limits: Limits,
        log: Log,
        writer: LogWriter,
        limiter: IngressLimiter,
        parsing: FairSemaphore,
    ) -> None:
        self._limits = limits
        self._log = log
        self._writer = writer
        self._limiter = limiter
        self._parsing = parsing
        self.counts = IngestCounts()

    def prepare(self, credential: Credential, groups: list[str], key: bytes | None) -> Publish:
        """Checks a request's recipients and idempotency key, before its body has been read."""
        if len(groups) > self._limits.max_groups:
            raise Invalid("to", f"over {self._limits.max_groups} groups", "use a standing policy")
        to: list[str] | None = None
        if groups:
            to = sorted({parse_audience(group, credential.identity.org, "to") for group in groups})
        if key is not None and not 0 < len(key) <= _KEY_BYTES_MAX:
            fix = f"use 1 to {_KEY_BYTES_MAX} bytes"
            raise Invalid("Idempotency-Key", "it is empty or too long", fix)
        return partial(self._publish, credential, to, key)

    async def _publish(
        self,
        credential: Credential,
        to: list[str] | None,
        key: bytes | None,
        body: bytes,
        to_json: ToJson | None,
    ) -> Accepted:
        owner, started_s = credential.identity.owner, time.monotonic()
        await self._limiter.enter(owner.org, len(body))
        try:
            if len(body) <= _INLINE_BYTES_MAX:
                parsed = self._parse(to, key, body, to_json)
            else:
                async with self._parsing.take(owner.org):
                    parsed = await asyncio.to_thread(self._parse, to, key, body, to_json)
            command = partial(commands.publish, owner, parsed)
            result, digest = await self._writer.submit(command, credential)
        finally:
            self._limiter.leave(owner.org, len(body))
        self.counts.add_duration(time.monotonic() - started_s)
        if isinstance(result, DedupEntry):
            return Accepted(result.accepted, self._log.cursors.encode(result.mark), True)
        self.counts.events += parsed.event_count
        self.counts.event_bytes += len(parsed.lines)
        return Accepted(parsed.event_count, self._log.cursors.encode(Mark(result, digest)), False)

    def _parse(
        self, to: list[str] | None, key: bytes | None, body: bytes, to_json: ToJson | None
    ) -> commands.Publication:
        if to_json is not None:
            body = to_json(body)
        events = parse_events(body, self._limits)
        if key is None:
            return commands.Publication(*events, to)
        # The second hash tells a retry from another request that reuses the key by mistake.
        return commands.Publication(*events, to, _hash(key), _hash(orjson.dumps(to), body))


def _hash(*parts: bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]
