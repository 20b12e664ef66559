"""NATS servers that are too old for the log are refused by name."""

import asyncio
import json
from contextlib import aclosing, asynccontextmanager

import pytest

from pubsub_proxy.log.jetstream.access import read_access
from pubsub_proxy.log.jetstream.connection import NatsConnection
from pubsub_proxy.log.jetstream.stream import doubt_leader
from pubsub_proxy.log.settings import LogSettings
from pubsub_schemas.errors import InvalidSetting
from support.stores import asynchronous


@asynccontextmanager
async def connection_to(version):
    """To a server that only greets, with that version, and answers pings."""

    async def greet(reader, writer):
        writer.write(f"INFO {json.dumps({'version': version, 'max_payload': 2**20})}\r\n".encode())
        async for line in reader:
            if line == b"PING\r\n":
                writer.write(b"PONG\r\n")
        writer.close()
        ended.set()

    ended = asyncio.Event()
    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        url = f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with aclosing(NatsConnection(read_access(LogSettings(log=url)))) as connection:
            yield connection
        await ended.wait()


@pytest.mark.parametrize("version", ["1.12.10", "2.10.29", "2.11.0", "2.11.8"])
@asynchronous
async def test_an_old_server_is_refused(version):
    message = rf"NATS at 127.0.0.1:\d+ is version {version}, but the log needs 2.11.9 or later"
    async with connection_to(version) as connection:
        with pytest.raises(InvalidSetting, match=message):
            await connection.open(deadline_s=0)


@pytest.mark.parametrize("version", ["2.11.9", "2.11.10", "2.12.0", "2.16.0-RC.1", "3.0.0"])
@asynchronous
async def test_a_later_one_is_taken(version):
    async with connection_to(version) as connection:
        await connection.open(deadline_s=0)
        await connection.send("subject", b"")  # It raises without a connection.


@pytest.mark.parametrize(
    ("version", "doubt"),
    [
        ("2.11.8", "one of its servers is version 2.11.8, but the log needs 2.11.9 or later"),
        ("2.11.9", "it has no leader"),
    ],
)
def test_an_old_server_behind_a_new_one_is_named(version, doubt):
    config = {"num_replicas": 3, "metadata": {"_nats.ver": version}}
    cluster = {"leader": "a", "replicas": [{"name": name, "active": 1} for name in "bc"]}
    assert doubt_leader({"config": config, "cluster": cluster}) == doubt
