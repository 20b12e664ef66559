"""The requests of JetStream's API that the store makes of one stream.

None needs a consumer, which would be state on a server that can be lost or fall silent.
"""

from __future__ import annotations

import asyncio
import base64
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import Any

import orjson

from pubsub_proxy.base.retry import retry
from pubsub_proxy.log.jetstream.connection import NatsConnection
from pubsub_proxy.log.jetstream.versions import too_old
from pubsub_proxy.log.store import StoreFailed

Document = dict[str, Any]

REQUEST_DEADLINE_S = 4
_READ_ATTEMPT_S = 1
_WRITE_ATTEMPT_S = 2
_RETRY_S = 0.05
_RUN_MESSAGES = 1000
# A leader is believed only if it has heard from a majority within this time. Followers answer it
# every second, and wait four or more before they elect another.
_LEASE_NS = 2_500_000_000
_SILENT = "it does not answer"


class Code(IntEnum):
    ACCOUNT_FULL = 10002
    NO_LEADER = 10008
    SERVER_FULL = 10023
    NO_MESSAGE = 10037
    NO_STREAM = 10059
    WRONG_LAST_SEQUENCE = 10071
    NOT_CLUSTERED = 10074
    STREAM_OFFLINE = 10118


_TRANSIENT = (Code.NO_LEADER, Code.STREAM_OFFLINE)


class Refused(StoreFailed):
    """JetStream answered with an error that repeating the request will not cure."""

    def __init__(self, error: Document) -> None:
        self.reason = error.get("err_code")
        self.description = str(error.get("description"))[:200]
        full = self.reason in (Code.ACCOUNT_FULL, Code.SERVER_FULL) or any(
            words in self.description for words in ("maximum bytes", "no space left")
        )
        super().__init__(
            f"NATS refused a request ({self.description})",
            "give it more storage, or lower retention_bytes" if full else "see the server's log",
            code="log_full" if full else None,
        )


async def call(
    connection: NatsConnection,
    subject: str,
    body: bytes = b"",
    headers: dict[str, str] | None = None,
    *,
    attempt_s: float = _READ_ATTEMPT_S,
    doubt: Callable[[Document], str | None] = lambda _: None,
) -> Document:
    """Repeats a request until it is answered. `doubt` may return a reason to reject an answer."""
    problem: str | None = _SILENT

    async def attempt() -> Document:
        nonlocal problem
        try:
            async with (
                asyncio.timeout(attempt_s),
                connection.ask(subject, body, headers) as replies,
            ):
                answer = _parse((await anext(replies)).data)
        except (ConnectionError, TimeoutError) as error:
            problem = str(error) or _SILENT
            raise
        refusal = answer.get("error")
        if refusal and refusal.get("err_code") not in _TRANSIENT:
            raise Refused(refusal)
        if problem := "it has no leader" if refusal else doubt(answer):
            raise ConnectionError(problem)
        return answer

    with suppress(TimeoutError):
        async with asyncio.timeout(REQUEST_DEADLINE_S):
            return await retry(attempt, (ConnectionError, TimeoutError), pause_s=_RETRY_S)
    raise StoreFailed(f"the log on NATS is out of reach ({problem})", "try again shortly")


def _parse(body: bytes) -> Document:
    with suppress(orjson.JSONDecodeError):
        if isinstance(answer := orjson.loads(body), dict):
            return answer
    raise ConnectionError("its answer is not JetStream's")


def doubt_leader(info: Document) -> str | None:
    """Why this may not be the present state of the stream.

    A replica that has just started answers too, and so does a leader that was cut off from the
    others, for ten seconds or more after they could have elected a new one.
    """
    cluster = info.get("cluster") or {}
    followers = cluster.get("replicas") or []
    if not followers and info["config"]["num_replicas"] == 1:
        return None
    if not cluster.get("leader_since"):
        # In a cluster of mixed versions, the server that answers need not be the one whose version
        # was checked on connecting.
        problem = too_old((info["config"].get("metadata") or {}).get("_nats.ver", ""))
        return f"one of its servers is {problem}" if problem else "it has no leader"
    in_touch = 1 + sum(0 < follower["active"] < _LEASE_NS for follower in followers)
    if 2 * in_touch <= max(1 + len(followers), info["config"]["num_replicas"]):
        return "its leader is cut off from the other servers"
    return None


class NatsStream:
    def __init__(self, connection: NatsConnection, name: str) -> None:
        self.name = name
        self._connection = connection

    async def exists(self) -> bool:
        try:
            await self._api("INFO", {})
        except Refused as refusal:
            if refusal.reason != Code.NO_STREAM:
                raise
            return False
        return True

    async def create(self, config: Document) -> None:
        await self._api("CREATE", config, attempt_s=_WRITE_ATTEMPT_S)

    async def info(self) -> Document:
        return await self._api("INFO", {}, doubt=doubt_leader)

    async def subjects(self, pattern: str) -> list[str]:
        """The subjects that match the pattern and have a message."""
        found: list[str] = []
        while True:
            request = {"subjects_filter": pattern, "offset": len(found)}
            info = await self._api("INFO", request, doubt=doubt_leader)
            page = info["state"].get("subjects") or {}
            found += page
            if not page or len(found) >= info["total"]:
                return found

    async def add(self, subject: str, body: bytes, headers: dict[str, str] | None = None) -> int:
        """The message's sequence. If an answer was lost, there may be an earlier copy too."""
        ack = await call(self._connection, subject, body, headers, attempt_s=_WRITE_ATTEMPT_S)
        return int(ack["seq"])

    async def purge_below(self, sequence: int) -> None:
        if sequence > 1:  # The server reads 0 as everything.
            await self._api("PURGE", {"seq": sequence}, attempt_s=_WRITE_ATTEMPT_S)

    async def purge_subject(self, subject: str) -> None:
        await self._api("PURGE", {"filter": subject}, attempt_s=_WRITE_ATTEMPT_S)

    async def latest(self, subject: str) -> bytes | None:
        return await self._from_leader({"last_by_subj": subject})

    async def run(self, first: int, count_max: int, bytes_wanted: int) -> list[bytes]:
        """Consecutive messages from `first` on: at least that one, or none if it is gone."""
        if bodies := await self._from_replica(first, min(count_max, _RUN_MESSAGES), bytes_wanted):
            return bodies
        body = await self._from_leader({"seq": first})
        return [] if body is None else [body]

    async def _from_replica(self, first: int, count: int, bytes_wanted: int) -> list[bytes]:
        """A direct get. It is fast, but the replica may be behind and lack messages that exist."""
        request = orjson.dumps({"seq": first, "batch": count, "max_bytes": max(bytes_wanted, 1)})
        bodies: list[bytes] = []
        with suppress(ConnectionError, TimeoutError):
            async with (
                asyncio.timeout(_READ_ATTEMPT_S) as silence,
                self._connection.ask(f"$JS.API.DIRECT.GET.{self.name}", request) as replies,
            ):
                async for reply in replies:
                    # The server skips missing messages silently, so check each sequence.
                    if (reply.headers or {}).get("Nats-Sequence") != str(first + len(bodies)):
                        break
                    bodies.append(reply.data)
                    # Giving up on replies that still come would only put the next read behind them.
                    silence.reschedule(asyncio.get_running_loop().time() + _READ_ATTEMPT_S)
        return bodies

    async def _from_leader(self, request: Document) -> bytes | None:
        if (body := await self._get(request)) is None:
            # A deposed leader lacks the latest messages. Wait for a sure leader, and ask again.
            await self.info()
            body = await self._get(request)
        return body

    async def _get(self, request: Document) -> bytes | None:
        try:
            answer = await self._api("MSG.GET", request)
        except Refused as refusal:
            if refusal.reason != Code.NO_MESSAGE:
                raise
            return None
        return base64.b64decode(answer["message"].get("data", ""))

    async def _api(self, action: str, request: Document, **options: Any) -> Document:
        subject = f"$JS.API.STREAM.{action}.{self.name}"
        return await call(self._connection, subject, orjson.dumps(request), **options)
