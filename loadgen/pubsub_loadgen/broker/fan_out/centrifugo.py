"""Starts Centrifugo with many websocket subscribers to one channel, over TLS.

It gets the settings that cost it least: the memory engine, with no history, presence or
compression. Each subscriber has a token of its own, as ours do, and speaks the JSON protocol.
"""

from __future__ import annotations

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import jwt
import orjson

from pubsub_loadgen.broker.connection import HOST, connections
from pubsub_loadgen.broker.deployment import client_tls
from pubsub_loadgen.broker.driver import Sender
from pubsub_loadgen.broker.errors import RunFailed
from pubsub_loadgen.broker.fan_out.receiver import subscribed
from pubsub_loadgen.broker.fan_out.timing import Audience
from pubsub_loadgen.broker.fan_out.websocket import Websocket
from pubsub_loadgen.broker.server_process import free_ports, running, temporary_folder
from pubsub_loadgen.broker.usage import Meter
from pubsub_loadgen.peers.toolchains import CENTRIFUGO_VERSION
from pubsub_loadgen.workloads import Event
from pubsub_proxy.keys.folder import Folder

_READY = r"serving websocket[^\n]* on \S+:(\d+)\D"
_CHANNEL = "events"
_PING = _PONG = b"{}"
_LISTEN_TRIES = 100
_LISTEN_POLL_S = 0.05


class _Client:
    def __init__(self, port: int, token: str) -> None:
        self.subscribed = False
        self._websocket = Websocket(f"wss://{HOST}:{port}/connection/websocket", {})
        self._connect: bytes | None = orjson.dumps({"id": 1, "connect": {"token": token}})

    def receive(self, data: bytes) -> list[Event]:
        events = []
        for line in b"\n".join(self._websocket.receive(data)).splitlines():
            reply = orjson.loads(line)
            if line == _PING:
                self._websocket.send(_PONG)
            elif "push" in reply:
                events.append(reply["push"]["pub"]["data"])
            elif _CHANNEL in reply.get("connect", {}).get("subs", ()):
                self.subscribed = True
            else:
                raise RunFailed(f"Centrifugo refused a client ({reply})", "mend its settings")
        if self._connect and self._websocket.is_open:
            self._websocket.send(self._connect)
            self._connect = None
        return events

    def data_to_send(self) -> bytes:
        return self._websocket.data_to_send()


@asynccontextmanager
async def audience(executable: str, count: int) -> AsyncIterator[Audience]:
    @asynccontextmanager
    async def publisher() -> AsyncIterator[Sender]:
        async def publish(event: bytes) -> None:
            body = b'{"channel":"%b","data":%b}' % (_CHANNEL.encode(), event)
            await connection.call(b"POST /api/publish", body, headers={"X-API-Key": secret})

        async with connections(1, server.port, tls) as [connection]:
            yield publish

    secret = secrets.token_hex(32)
    claims = ({"sub": f"screen{number}", "channels": [_CHANNEL]} for number in range(count))
    with (
        temporary_folder() as folder,
        running([executable, "--config", _configure(folder, secret)], _READY, folder) as server,
    ):
        await _until_listening(server.port)
        tls, meter = client_tls(folder), Meter({"server": server.pid})
        clients = [_Client(server.port, jwt.encode(each, secret, "HS256")) for each in claims]
        async with subscribed(clients, server.port, tls) as receivers:
            yield Audience(f"Centrifugo {CENTRIFUGO_VERSION}", receivers, publisher, meter)


async def _until_listening(port: int) -> None:
    """Centrifugo says that it is serving just before it starts to listen."""
    for _ in range(_LISTEN_TRIES):
        try:
            _, writer = await asyncio.open_connection(HOST, port)
        except ConnectionRefusedError:
            await asyncio.sleep(_LISTEN_POLL_S)
        else:
            writer.close()
            return
    raise RunFailed(f"Centrifugo does not listen on port {port}", "run it again")


def _configure(folder: Folder, secret: str) -> Path:
    certificate = str(folder.server_certificate([HOST]))
    [port] = free_ports(1)
    settings = {
        "http_server": {
            "address": HOST,
            "port": port,
            "tls": {"enabled": True, "cert_pem": certificate, "key_pem": certificate},
        },
        "http_api": {"key": secret, "error_mode": "transport"},
        "client": {"token": {"hmac_secret_key": secret}},
        "usage_stats": {"disabled": True},  # Otherwise it would call its makers' server.
    }
    path = folder.path / "centrifugo.json"
    path.write_text(json.dumps(settings, indent=2, ensure_ascii=False))
    return path
