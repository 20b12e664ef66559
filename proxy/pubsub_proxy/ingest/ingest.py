"""Takes one publish request, from any protocol, through parsing and into the log."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import orjson

from pubsub_policy.audience import parse_audience
from pubsub_proxy.base.scheduler import FairScheduler, Steps
from pubsub_proxy.base.workers import Workers
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.ingest.counts import IngestCounts
from pubsub_proxy.ingest.events import EventParser
from pubsub_proxy.ingest.limiter import IngressLimiter
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.cursors import Mark
from pubsub_proxy.state import commands
from pubsub_proxy.state.dedup import DedupEntry
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import Invalid
from pubsub_schemas.limits import KIB, Limits
from pubsub_schemas.meter import Meter

# Turns a body in a protocol's own format into JSON events. It may be run in a thread.
ToJson = Callable[[bytes, Meter], bytes]

_HASHED_A_STEP = 128 * KIB
_HASH_CHARS = 32
_REPLY_S = 0.0002  # About what writing a response takes.
_KEY_BYTES_MAX = 255


@dataclass(slots=True)
class Accepted:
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
        scheduler: FairScheduler,
        workers: Workers,
    ) -> None:
        self._limits = limits
        self._log = log
        self._writer = writer
        self._limiter = limiter
        self._scheduler = scheduler
        self._workers = workers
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
            parsed = await self._parse(owner.org, to, key, body, to_json)
            command = partial(commands.publish, owner, parsed)
            result, digest = await self._writer.submit(command, credential)
        finally:
            self._limiter.leave(owner.org, len(body))
        # One commit can answer hundreds of requests, which would all be written in one iteration.
        if self._scheduler.is_contended():
            await self._scheduler.turn(owner.org)
            self._scheduler.charge(owner.org, _REPLY_S)
        self.counts.add_duration(time.monotonic() - started_s)
        if isinstance(result, DedupEntry):
            return Accepted(result.accepted, self._log.cursors.encode(result.mark), True)
        self.counts.events += parsed.event_count
        self.counts.event_bytes += len(parsed.lines)
        return Accepted(parsed.event_count, self._log.cursors.encode(Mark(result, digest)), False)

    async def _parse(
        self, org: str, to: list[str] | None, key: bytes | None, body: bytes, to_json: ToJson | None
    ) -> commands.Publication:
        if to_json is not None:
            body = await self._workers.run(org, len(body), partial(to_json, body))
        parser = EventParser(body, self._limits)
        await self._scheduler.run(org, parser.parse_fast())
        if parser.bytes_left is not None:
            await self._workers.run(org, len(body), parser.parse_rest)
        if key is None:
            return commands.Publication(*parser.result(), to)
        # The fingerprint tells a retry from another request that reuses the key by mistake.
        fingerprint = await self._scheduler.run(org, _fingerprint(to, body))
        key_hash = hashlib.sha256(key).hexdigest()[:_HASH_CHARS]
        return commands.Publication(*parser.result(), to, key_hash, fingerprint)


def _fingerprint(to: list[str] | None, body: bytes) -> Steps[str]:
    digest = hashlib.sha256(orjson.dumps(to))
    for start in range(0, len(body), _HASHED_A_STEP):
        digest.update(body[start : start + _HASHED_A_STEP])
        yield
    return digest.hexdigest()[:_HASH_CHARS]
