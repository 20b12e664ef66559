"""A proxy cannot stop until its connection to NATS has."""

import asyncio
import itertools
import time
from contextlib import aclosing

import uvloop

from pubsub_proxy.log.jetstream.access import read_access
from pubsub_proxy.log.jetstream.connection import NatsConnection
from pubsub_proxy.log.settings import LogSettings
from support.nats import Nats
from support.stores import asynchronous


@asynchronous
async def test_connecting_can_be_cancelled_at_every_turn_of_the_loop(tmp_path):
    with Nats(tmp_path) as nats:
        servers = read_access(LogSettings(log=nats.url))
        for turns in itertools.count(1):
            async with aclosing(NatsConnection(servers)) as connection:
                opening = asyncio.create_task(connection.open(deadline_s=0))
                for _ in range(turns):
                    time.sleep(0.002)  # noqa: ASYNC251 - The server answers between turns.
                    await asyncio.sleep(0)
                if not opening.cancel():
                    await opening
                    break
                await asyncio.wait([opening])
                assert opening.cancelled(), f"it went on when cancelled after {turns} turns"
    assert turns > 1


def test_a_client_whose_socket_closed_under_unsent_bytes_leaves_no_task_behind(tmp_path):
    async def close_with_unsent_bytes(url):
        before = asyncio.all_tasks()
        async with aclosing(NatsConnection(read_access(LogSettings(log=url)))) as connection:
            await connection.open(deadline_s=10)
            await asyncio.sleep(0.01)  # Its subscriptions are flushed.
            client = connection._client
            client._pending, client._pending_data_size = [b"PING\r\n"], 6
            client._transport._io_writer.transport.abort()
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.01)
        return asyncio.all_tasks() - before

    with Nats(tmp_path) as nats:
        assert not uvloop.run(close_with_unsent_bytes(nats.url))
