"""A proxy cannot stop until its connection to NATS has."""

import asyncio
import itertools
import time
from contextlib import aclosing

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
