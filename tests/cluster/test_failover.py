"""The store while servers die, stop, or go back in time."""

import asyncio
import os
import shutil

import orjson
import pytest

from pubsub_proxy.log.store import LostRace, StoreFailed
from pubsub_schemas.limits import MIB
from support.nats import Nats
from support.stores import NatsLog, asynchronous, eventually


async def settle(store, number, blob):
    """Appends until the outcome is known."""

    async def attempt():
        try:
            await store.append(number, blob)
        except LostRace:
            assert (await store.read(number, 0))[0] == blob
        return True

    await eventually(attempt)


@asynchronous
async def test_a_leader_that_is_cut_off_confirms_nothing_and_one_that_stops_is_left(tmp_path):
    with Nats(tmp_path, 3) as servers:
        async with NatsLog(servers) as log:
            store = await log.store()
            blobs = [os.urandom(size) for size in (10, 2 * MIB, 10, 2 * MIB)]
            await store.append(1, blobs[0])
            await store.append(2, blobs[1])

            leader = servers.leader()
            followers = [node for node in servers.nodes if node is not leader]
            beside, client = await log.store(servers.url_at(leader.port)), await log.client(leader)
            for node in followers:
                node.pause()
            # For all it knows, the others have a new leader. The server itself answers regardless.
            with pytest.raises(StoreFailed, match="cut off"):  # noqa: PT012
                while await beside.last() == 2:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
            answer = await client.request(f"$JS.API.STREAM.INFO.{log.names.log_stream}", b"", 30)
            assert orjson.loads(answer.data)["state"]["last_seq"] == 2
            for node in followers:
                node.resume()
            await settle(store, 3, blobs[2])

            servers.leader().pause()
            await settle(store, 4, blobs[3])
            assert await eventually(lambda: store.read(1, 100 * MIB)) == blobs


@asynchronous
async def test_a_log_that_went_back_is_named(tmp_path):
    with Nats(tmp_path) as servers:
        [node] = servers.nodes
        async with NatsLog(servers) as log:
            store = await log.store()
            await store.append(1, b"one")
            node.kill()
            shutil.copytree(node.data, tmp_path / "copy")
            node.start()
            await settle(store, 2, b"two")
            node.kill()
            shutil.rmtree(node.data)
            shutil.copytree(tmp_path / "copy", node.data)
            node.start()
            for attempt in (store.last, lambda: store.append(3, b"three")):
                with pytest.raises(StoreFailed, match="ends at record 1, but had reached 2"):
                    await attempt()

            await (await log.store()).append(2, b"another history")
            for attempt in (lambda: store.append(3, b"three"), store.last):
                with pytest.raises(StoreFailed, match="record 2 of the log on NATS was replaced"):
                    await attempt()


@asynchronous
async def test_a_copy_that_began_late_survives_a_restart_of_the_cluster(tmp_path):
    with Nats(tmp_path, 3) as servers:
        async with NatsLog(servers) as log:
            store, blobs = await log.store(), [b"a", os.urandom(2 * MIB), b"c"]
            await store.begin_at(500)
            for number, blob in enumerate(blobs, 500):
                await store.append(number, blob)
            await store.save_checkpoint(500, [b"state"])
            await store.trim(500)
            for node in servers.nodes:
                node.kill()
            for node in servers.nodes:
                node.start()
            assert await eventually(store.last) == 502
            assert await eventually(lambda: store.read(501, 100 * MIB)) == blobs[1:]
            assert await eventually(store.load_checkpoint) == [b"state"]
