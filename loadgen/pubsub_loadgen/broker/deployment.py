"""A broker of the benchmark's own, on loopback, in which a carrier publishes to other orgs."""

from __future__ import annotations

import re
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed

from pubsub_loadgen.broker.connection import HOST, connections
from pubsub_loadgen.broker.errors import RunFailed
from pubsub_loadgen.broker.server_process import Server, running, temporary_folder
from pubsub_loadgen.broker.usage import Meter
from pubsub_proxy.folder import Folder
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import MIB

PUBLISHER = Identity("carrier", "gateway", roles=frozenset({"publish", "grant"}))
VALID_FOR_S = 86400

_READY = r"Ready at https://\S+:(\d+) \(matchers: \d+, (.+)\)\. "


def client_tls(folder: Folder, identity: Identity | None = None) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=folder.ca)
    if identity is not None:
        tls.load_cert_chain(folder.issue_certificate(identity, VALID_FOR_S))
    return tls


class Deployment:
    def __init__(self, folder: Folder, server: Server) -> None:
        self.folder = folder
        self.port = server.port
        self.publisher_tls = client_tls(folder, PUBLISHER)
        self.interpreter: str = re.findall(_READY, server.output)[0][1]
        matchers = re.findall(r"(matcher-\d+) started as process (\d+)", server.output)
        self.meter = Meter({"proxy": server.pid, **{name: int(pid) for name, pid in matchers}})

    async def put_policy(self, policy_id: str, policy: dict[str, Any]) -> None:
        async with connections(1, self.port, self.publisher_tls) as [connection]:
            await connection.call(f"PUT /v1/policies/{policy_id}".encode(), orjson.dumps(policy))

    async def open_stream(self, tls: ssl.SSLContext, token: str | None = None) -> ClientConnection:
        """A stream of all the caller's subscriptions, from now on."""
        stream = await connect(
            f"wss://{HOST}:{self.port}/v1/stream?after=now",
            ssl=tls,
            additional_headers={"Authorization": f"Bearer {token}"} if token else None,
            proxy=None,
            compression=None,
            ping_interval=None,
            open_timeout=120,  # Matchers first index the caller's subscriptions.
            max_size=16 * MIB,
        )
        await stream.recv()  # ready
        return stream


async def next_events(stream: ClientConnection) -> list[dict[str, Any]]:
    try:
        while (frame := orjson.loads(await stream.recv(decode=False)))["type"] != "events":
            pass
    except ConnectionClosed as closed:
        raise RunFailed(f"a stream ended ({closed})", "see if the broker died") from None
    events: list[dict[str, Any]] = frame["events"]
    return events


@contextmanager
def deployed(matchers: int = 1, pypy: str | None = None, *flags: str) -> Iterator[Deployment]:
    with temporary_folder() as folder:
        command = [sys.executable, "-m", "pubsub_cli", "serve", "--dir", str(folder.path), *flags]
        command += ["--host", HOST, "--port", "0", "--matchers", str(matchers)]
        command += ["--pypy", pypy] if pypy else []
        with running(command, _READY, folder) as server:
            yield Deployment(folder, server)
