"""A connection to one of the NATS servers, which reconnects whenever it breaks.

nats-py can reconnect by itself, but it stops for good after most errors that a server sends, and
it keeps writes to send later. So each client here serves one socket, and is then replaced.
"""

from __future__ import annotations

import asyncio
import itertools
import logging
import random
import secrets
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.errors import SecureConnWantedError

from pubsub_proxy.base.retry import retry
from pubsub_proxy.base.waiting import wait_at_most
from pubsub_proxy.log.jetstream.access import Server
from pubsub_proxy.log.jetstream.versions import too_old
from pubsub_proxy.log.store import StoreFailed
from pubsub_schemas.errors import InvalidSetting
from pubsub_schemas.limits import KIB, MIB

_PING_S = 1  # After two unanswered pings, the proxy moves to another server.
_CONNECT_S = 2
_CLOSE_S = 0.2
_RETRY_S = 0.1
_PENDING_BYTES = 64 * MIB
_REPLIES_MAX = 2048
_PAYLOAD_BYTES_MIN = 64 * KIB
# The server counts headers against max_payload and hangs up over it. nats-py does not count them.
_HEADER_BYTES = 1 * KIB

logger = logging.getLogger(__name__)


class _Client(Client):
    def count_as_alive(self) -> None:
        """On a slow link a pong waits behind the replies to a long read, which prove as much."""
        self._pings_outstanding = 0

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        """Drops what is unsent. Otherwise nats-py writes it to a socket that may have closed.

        That write raises, which would leave the client's tasks running for ever.
        """
        self._pending, self._pending_data_size = [], 0
        await super()._close(status, do_cbs)


class NatsConnection:
    """Overflow: a message that finds its queue full is dropped, and its request times out."""

    def __init__(self, servers: list[Server]) -> None:
        self._servers = random.sample(servers, len(servers))
        self._client = _Client()
        self._inbox = f"_INBOX.{secrets.token_hex(12)}"
        self._request_ids = itertools.count()
        self._replies: dict[str, asyncio.Queue[Msg | None]] = {}
        self._listeners: dict[str, Callable[[Msg], None]] = {f"{self._inbox}.*": self._on_reply}
        self._broken = asyncio.Event()
        self._reconnector: asyncio.Task[None] | None = None

    @property
    def body_bytes_max(self) -> int:
        return min(self._client.max_payload, MIB) - _HEADER_BYTES

    def listen(self, subject: str, listener: Callable[[Msg], None]) -> None:
        """Call it before `open`. What is sent while the connection is broken is missed."""
        self._listeners[subject] = listener

    async def open(self, deadline_s: float) -> None:
        """Waits for servers that are not there yet, but not for ones that refuse us."""
        await retry(self._connect_to_any, StoreFailed, pause_s=_RETRY_S, deadline_s=deadline_s)
        self._reconnector = asyncio.create_task(self._stay_connected())

    async def aclose(self) -> None:
        if self._reconnector is not None:
            self._reconnector.cancel()
            await asyncio.wait([self._reconnector])
        await _discard(self._client)

    async def send(
        self, subject: str, body: bytes, headers: dict[str, str] | None = None, reply: str = ""
    ) -> None:
        if not self._client.is_connected:
            raise ConnectionError("there is no connection")
        if len(body) > self.body_bytes_max:
            raise StoreFailed("a message is too large for NATS", "give all servers one max_payload")
        await self._client.publish(subject, body, reply, headers)

    @asynccontextmanager
    async def ask(
        self, subject: str, body: bytes, headers: dict[str, str] | None = None
    ) -> AsyncIterator[AsyncIterator[Msg]]:
        """The replies to one request. They end only by ConnectionError, so set a timeout."""
        reply = f"{self._inbox}.{next(self._request_ids)}"
        queue = self._replies[reply] = asyncio.Queue(_REPLIES_MAX)
        try:
            await self.send(subject, body, headers, reply)
            yield _Replies(queue)
        finally:
            del self._replies[reply]

    def _on_reply(self, message: Msg) -> None:
        if (queue := self._replies.get(message.subject)) and not queue.full():
            queue.put_nowait(message)
            self._client.count_as_alive()

    async def _stay_connected(self) -> None:
        while True:
            # Poll too: nats-py does not call `closed_cb` while a hung server leaves bytes unread.
            while self._client.is_connected:
                self._broken.clear()
                await wait_at_most(_PING_S / 4, self._broken)
            logger.warning("lost the connection to NATS at %s", self._servers[-1].address)
            for queue in self._replies.values():
                if not queue.full():
                    queue.put_nowait(None)
            failures = (InvalidSetting, StoreFailed)
            await retry(self._connect_to_any, failures, pause_s=_RETRY_S, warning="reconnecting")
            logger.info("connected to NATS at %s", self._servers[-1].address)

    async def _connect_to_any(self) -> None:
        """Tries each server once. The one that is connected ends up last in `_servers`."""
        failures = []
        for _ in range(len(self._servers)):
            self._servers.append(server := self._servers.pop(0))
            try:
                self._client = await self._connect(server)
            except (InvalidSetting, NatsError, OSError, ValueError) as error:
                failures.append(_explain(error, server))
            else:
                return
        # A refusal is final only if every server refuses, since one that is down may yet accept.
        raise next((each for each in failures if isinstance(each, StoreFailed)), failures[0])

    async def _connect(self, server: Server) -> _Client:
        async def on_closed() -> None:
            self._broken.set()

        client, has_warned = _Client(), False

        async def on_error(error: Exception) -> None:
            nonlocal has_warned
            if "permissions violation" in str(error) and not has_warned:
                has_warned = True
                logger.warning("NATS denies this user a subject; docs/how-to/cluster.md lists them")

        try:
            async with asyncio.timeout(_CONNECT_S), _heeding_cancellation():
                await client.connect(
                    f"nats://{server.address}",
                    name="pubsub-sgx",
                    allow_reconnect=False,
                    # nats-py makes one attempt more than this, and takes 0 as no limit.
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    ping_interval=_PING_S,
                    no_echo=True,
                    # Otherwise `publish` may wait for the socket, and there ignores cancellation.
                    pending_size=0,
                    error_cb=on_error,
                    closed_cb=on_closed,
                    **server.options,
                )
                _check_server(client, server)
                for subject, listener in self._listeners.items():
                    await _subscribe(client, subject, listener)
        except BaseException:
            await _discard(client)
            raise
        return client


class _Replies:
    def __init__(self, queue: asyncio.Queue[Msg | None]) -> None:
        self._queue = queue

    def __aiter__(self) -> _Replies:
        return self

    async def __anext__(self) -> Msg:
        message = await self._queue.get()
        if message is None:
            raise ConnectionError("the connection broke")
        if message.headers and message.headers.get("Status") == "503":
            raise ConnectionError("no server is in charge of the stream")
        return message


@asynccontextmanager
async def _heeding_cancellation() -> AsyncIterator[None]:
    """Raises a cancellation that `asyncio.wait_for` in nats-py swallowed, as before Python 3.12."""
    try:
        yield
    finally:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError


async def _subscribe(client: Client, subject: str, listener: Callable[[Msg], None]) -> None:
    async def deliver(message: Msg) -> None:
        listener(message)

    await client.subscribe(subject, cb=deliver, pending_bytes_limit=_PENDING_BYTES)


async def _discard(client: Client) -> None:
    with suppress(NatsError, OSError):
        async with asyncio.timeout(_CLOSE_S):
            await client.close()


def _check_server(client: Client, server: Server) -> None:
    version = client.connected_server_version
    if problem := too_old(f"{version.major}.{version.minor}.{version.patch}"):
        raise InvalidSetting("log", f"NATS at {server.address} is {problem}", "upgrade it")
    if client.max_payload < _PAYLOAD_BYTES_MIN:
        fix = f"raise it to {_PAYLOAD_BYTES_MIN} or more"
        raise InvalidSetting("log", "the NATS server's max_payload is too small", fix)


def _explain(error: Exception, server: Server) -> InvalidSetting | StoreFailed:
    """The error to report. It never repeats nats-py's message, which could quote a secret."""
    where = f"NATS at {server.address}"
    if isinstance(error, InvalidSetting):
        return error
    if "authorization violation" in str(error).lower():
        fix = "check log_user and log_password, log_token, log_creds or log_cert"
        return InvalidSetting("log", f"{where} refused the credentials", fix)
    if isinstance(error, SecureConnWantedError):
        return InvalidSetting("log", f"{where} does not offer TLS", "turn it on in the server")
    if isinstance(error, ssl.SSLCertVerificationError):
        problem = f"the certificate of {where} is not trusted ({error.verify_message})"
        return InvalidSetting("log_ca", problem, "give its CA, and use a name that it covers")
    if isinstance(error, ssl.SSLError) and "ALERT" in str(error.reason):
        fix = "give a client certificate that it trusts"
        return InvalidSetting("log_cert", f"{where} refused the TLS handshake", fix)
    return StoreFailed(f"cannot connect to {where}", "check that it runs, and the setting `log`")
