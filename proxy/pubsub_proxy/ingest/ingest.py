"""Takes one publish request, from any protocol, through parsing and into the log."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import orjson

from pubsub_policy.audience import parse_audience
from pubsub_proxy.base.scheduler import FairScheduler, Steps
from pubsub_proxy.base.workers import Workers
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.ingest.counts import IngestCounts
from pubsub_proxy.ingest.event_ids import parse_id_path, read_ids, scope_of
from pubsub_proxy.ingest.events import PIECE_BYTES, EventParser
from pubsub_proxy.ingest.limiter import IngressLimiter
from pubsub_proxy.ingest.messages import Prefix, encode_large_messages, encode_messages
from pubsub_proxy.log import levels, messages
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.cursors import Mark
from pubsub_proxy.state import commands, publishing_by_id, publishing_messages
from pubsub_proxy.state.dedup import DedupEntry
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.publishing_by_id import Outcome
from pubsub_proxy.state.publishing_messages import Encoded, Stored
from pubsub_proxy.state.settings import StateSettings
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import Command, LogWriter
from pubsub_schemas.errors import Invalid
from pubsub_schemas.limits import KIB
from pubsub_schemas.meter import Meter
from pubsub_schemas.paths import Path
from pubsub_schemas.topics import check_topic

# Turns a body in a protocol's own format into JSON events. It may be run in a thread.
ToJson = Callable[[bytes, Meter], bytes]
# Takes the place of `publishing_messages.publish`, to write more in the same record.
MessagesCommand = Callable[[list[Encoded], State, PendingRecord], Stored]

_HASHED_A_STEP = 128 * KIB
_HASH_CHARS = 32
_REPLY_S = 0.0002  # About what writing a response takes.
_KEY_BYTES_MAX = 255


@dataclass(slots=True)
class Accepted:
    accepted: int  # The number of events.
    cursor: str | None  # Of the last event. None only if a request with `?id=` stored nothing.
    duplicate: bool  # The idempotency key was used before, and this is that request's result.


@dataclass(slots=True)
class AcceptedWithIds(Accepted):
    skipped: int  # The number of events whose ids were known. `accepted` leaves them out.


class _Options(NamedTuple):
    """What a request says beside its body."""

    to: list[str] | None
    key: bytes | None
    id_path: Path | None
    topic: str | None


# Takes a request's body, and returns once its events are on disk.
Publish = Callable[[bytes, ToJson | None], Awaitable[Accepted]]


class Ingest:
    def __init__(
        self,
        limits: StateSettings,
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

    def prepare(
        self,
        credential: Credential,
        groups: list[str],
        key: bytes | None,
        id_path: str | None = None,
        topic: str | None = None,
    ) -> Publish:
        """Checks a request's recipients, key, `id` and topic, before its body is read."""
        if len(groups) > self._limits.max_groups:
            raise Invalid("to", f"over {self._limits.max_groups} groups", "use a standing policy")
        to: list[str] | None = None
        if groups:
            to = sorted({parse_audience(group, credential.identity.org, "to") for group in groups})
        if key is not None and not 0 < len(key) <= _KEY_BYTES_MAX:
            fix = f"use 1 to {_KEY_BYTES_MAX} bytes"
            raise Invalid("Idempotency-Key", "it is empty or too long", fix)
        path = None if id_path is None else parse_id_path(id_path, self._limits)
        topic = None if topic is None else check_topic(topic, self._limits)
        return partial(self._publish, credential, _Options(to, key, path, topic))

    async def publish_messages(
        self,
        credential: Credential,
        run: Sequence[messages.Message],
        client_id: str,
        command: MessagesCommand | None,
    ) -> Stored:
        owner, started_s = credential.identity.owner, time.monotonic()
        org, origin = owner.org, messages.origin_of(owner, client_id)
        size = sum([len(each.payload) + len(each.topic) for each in run])
        size += sum([each.properties.size for each in run if each.properties is not None])
        await self._limiter.enter(org, size)
        try:
            encoded, refusal = await self.encode_messages(org, run, origin)
            if not encoded:
                return Stored(0, refusal)
            command = command or partial(publishing_messages.publish, owner)
            stored, _ = await self._writer.submit(partial(command, encoded), credential)
        finally:
            self._limiter.leave(org, size)
        await self._before_reply(org, started_s)
        self.counts.events += stored.accepted
        self.counts.event_bytes += sum([len(line) for line, _ in encoded[: stored.accepted]])
        return Stored(stored.accepted, stored.refusal or refusal)

    async def encode_messages(
        self, org: str, run: Sequence[messages.Message], origin: int
    ) -> Prefix:
        if (size := max([len(each.payload) for each in run])) > PIECE_BYTES:
            encode = partial(encode_large_messages, run, origin, self._limits)
            return await self._workers.run(org, size, encode)
        return await self._scheduler.run(org, encode_messages(run, origin, self._limits))

    async def _publish(
        self, credential: Credential, options: _Options, body: bytes, to_json: ToJson | None
    ) -> Accepted:
        owner, started_s = credential.identity.owner, time.monotonic()
        to, _, id_path, topic = options
        room = len(body)
        if topic is not None:  # Each event is stored with it, and has at least one brace.
            added = len(messages.line_ends(topic)[0]) * body.count(b"{")
            room += min(added, self._limits.max_request_bytes)
        await self._limiter.enter(owner.org, room)
        try:
            parsed = await self._parse(owner.org, options, body, to_json)
            command: Command[int | Outcome | DedupEntry] = partial(commands.publish, owner, parsed)
            if id_path is not None:
                scope = scope_of(id_path, to, topic)
                read = partial(read_ids, parsed.lines, id_path, scope, self._limits.max_ids)
                ids = await self._workers.run(owner.org, len(parsed.lines), read)
                command = partial(publishing_by_id.publish, owner, parsed, ids)
            result, digest = await self._writer.submit(command, credential)
        finally:
            self._limiter.leave(owner.org, room)
        await self._before_reply(owner.org, started_s)
        if isinstance(result, DedupEntry):
            return self._answer(result.accepted, result.skipped, result.mark, duplicate=True)
        if isinstance(result, Outcome):
            position, accepted, size = result
            skipped = parsed.event_count - accepted
        else:
            position, accepted, size, skipped = result, parsed.event_count, len(parsed.lines), None
        self.counts.events += accepted
        self.counts.event_bytes += size
        return self._answer(accepted, skipped, Mark(position, digest), duplicate=False)

    async def _before_reply(self, org: str, started_s: float) -> None:
        # One commit can answer hundreds of requests, which would all be written in one iteration.
        if self._scheduler.is_contended():
            await self._scheduler.turn(org)
            self._scheduler.charge(org, _REPLY_S)
        self.counts.add_duration(time.monotonic() - started_s)

    def _answer(self, accepted: int, skipped: int | None, mark: Mark, duplicate: bool) -> Accepted:
        cursor = self._log.cursors.encode(mark)
        if skipped is None:
            return Accepted(accepted, cursor, duplicate)
        return AcceptedWithIds(accepted, cursor if accepted else None, duplicate, skipped)

    async def _parse(
        self, org: str, options: _Options, body: bytes, to_json: ToJson | None
    ) -> commands.Publication:
        to, key, id_path, topic = options
        if to_json is not None:
            body = await self._workers.run(org, len(body), partial(to_json, body))
        parser = EventParser(body, self._limits, topic)
        await self._scheduler.run(org, parser.parse_fast())
        if parser.bytes_left is not None:
            await self._workers.run(org, len(body), parser.parse_rest)
        level = levels.FIRST if topic is None else messages.LEVEL
        if key is None:
            return commands.Publication(*parser.result(), to, level=level)
        # The fingerprint tells a retry from another request that reuses the key by mistake. Logs
        # hold fingerprints, so that of a request with only `to` stays as the first release made it.
        is_plain = id_path is None and topic is None
        query = orjson.dumps(to) if is_plain else scope_of(id_path, to, topic)
        fingerprint = await self._scheduler.run(org, _fingerprint(query, body))
        key_hash = hashlib.sha256(key).hexdigest()[:_HASH_CHARS]
        return commands.Publication(*parser.result(), to, key_hash, fingerprint, level)


def _fingerprint(query: bytes, body: bytes) -> Steps[str]:
    digest = hashlib.sha256(query)
    for start in range(0, len(body), _HASHED_A_STEP):
        digest.update(body[start : start + _HASHED_A_STEP])
        yield
    return digest.hexdigest()[:_HASH_CHARS]
