"""Ways in which NATS can lose or hide data. A test shows the trap, then the store avoiding it."""

import asyncio
import logging
import os

import orjson
import pytest

from pubsub_proxy.log.store import Gone
from pubsub_schemas.limits import KIB, MIB
from support.broker import wait_until
from support.nats import CONFIGS, Nats
from support.stores import NatsLog, asynchronous, eventually, running

SHIPPED = (CONFIGS / "single.conf").read_text()
PLAIN = "listen: $NATS_LISTEN\njetstream {store_dir: $NATS_STORE_DIR}"


def warnings(caplog):
    ours = [record for record in caplog.records if record.name.startswith("pubsub_proxy")]
    return [record.getMessage() for record in ours if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("name", ["single", "cluster"])
def test_the_shipped_configs_sync_every_write_and_can_show_it(name, request, caplog):
    servers = request.getfixturevalue(name)

    async def start():
        async with NatsLog(servers) as log:
            await log.store()

    asyncio.run(start())
    assert all(node.monitor("jsz")["config"]["sync_always"] for node in servers.nodes)
    assert warnings(caplog) == []


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        (SHIPPED.replace("sync_interval: always", ""), "NATS does not sync each write"),
        (PLAIN, "cannot confirm that NATS syncs each write"),
    ],
    ids=["known not to", "unknown"],
)
@asynchronous
async def test_a_server_that_syncs_lazily_draws_a_warning(tmp_path, caplog, config, warning):
    with Nats(tmp_path, config=config) as servers:
        assert servers.nodes[0].monitor("jsz")["config"]["sync_interval"] == 120 * 10**9
        async with NatsLog(servers) as log:
            await log.store()
    [said] = warnings(caplog)
    assert said.startswith(warning)
    assert "sync_interval: always" in said


@pytest.mark.parametrize("limit", [MIB, 64 * KIB])
@asynchronous
async def test_records_near_and_past_max_payload_keep_the_connection(tmp_path, caplog, limit):
    config = SHIPPED if limit == MIB else f"{SHIPPED}\nmax_payload: {limit}"
    with Nats(tmp_path, config=config) as servers:
        async with NatsLog(servers) as log:
            client = await log.client()
            assert client.max_payload == limit
            await client.publish("any", bytes(limit - 10), headers={"Some": "header"})
            await asyncio.to_thread(wait_until, lambda: client.is_closed)
            assert "maximum payload exceeded" in servers.nodes[0].output

            store = await log.store()
            sizes = [limit - less for less in (KIB + 3, KIB + 2, KIB + 1, 200, 10, 0, -1)]
            blobs = [os.urandom(size) for size in [*sizes, 4 * MIB]]
            for number, blob in enumerate(blobs, 1):
                await store.append(number, blob)
            assert await (await log.store()).read(1, 100 * MIB) == blobs
            assert warnings(caplog) == []


@asynchronous
async def test_a_large_record_cut_short_stores_nothing(single):
    async with NatsLog(single) as log:
        store, client = await log.store(), await log.client()
        chunks = await client.subscribe(f"{log.names.record_chunks}.>")
        await client.flush()
        async with running(store.append(1, os.urandom(16 * MIB))):
            await chunks.next_msg(30)
        await chunks.unsubscribe()
        await eventually(log.chunk_subjects)
        assert await store.last() == 0

        await store.append(1, b"first")
        await store.append(2, b"second")
        assert await store.read(1, MIB) == [b"first", b"second"]
        await store.trim(1)
        assert await log.chunk_subjects() == []


@asynchronous
async def test_a_read_never_steps_over_what_is_gone(single):
    async with NatsLog(single) as log:
        writer, client = await log.store(), await log.client()
        for number in range(1, 8):
            await writer.append(number, b"%d" % number)
        await writer.trim(2)
        await client.jetstream().delete_msg(log.names.log_stream, 5)

        for asked, given in [(1, "3"), (5, "6")]:
            request = orjson.dumps({"seq": asked, "batch": 1})
            reply = await client.request(f"$JS.API.DIRECT.GET.{log.names.log_stream}", request, 30)
            assert reply.headers["Nats-Sequence"] == given

        store = await log.store()
        for number in (1, 2, 5, 8, 100):
            with pytest.raises(Gone):
                await store.read(number, MIB)
        assert await store.read(3, MIB) == [b"3", b"4"]
        assert await store.read(6, MIB) == [b"6", b"7"]


@asynchronous
async def test_the_duplicate_window_swallows_no_record(single):
    async with NatsLog(single) as log:
        store, jetstream = await log.store(), (await log.client()).jetstream()
        await jetstream.add_stream(name=f"trap-{log.id.hex()}", subjects=[log.id.hex()])
        headers = {"Nats-Msg-Id": "order-1"}
        acks = [await jetstream.publish(log.id.hex(), b, headers=headers) for b in (b"a", b"b")]
        assert acks[1].duplicate

        for number in (1, 2):
            await store.append(number, b"the same")
            stored = await jetstream.get_msg(log.names.log_stream, number)
            assert "Nats-Msg-Id" not in stored.headers
        assert await store.read(1, MIB) == [b"the same"] * 2


@asynchronous
async def test_a_reader_hears_of_records_after_a_reconnect(tmp_path):
    with Nats(tmp_path) as servers:
        async with NatsLog(servers) as log:
            writer, reader = await log.store(), await log.store()
            for number in (1, 2, 3):
                async with running(reader.wait_for(number)) as waiting:
                    servers.nodes[0].kill()
                    servers.nodes[0].start()
                    await writer.append(number, b"%d" % number)
                    await waiting
                assert await reader.read(number, 0) == [b"%d" % number]
            held = servers.nodes[0].streams().values()
            assert [stream["state"]["consumer_count"] for stream in held] == [0, 0]


@asynchronous
async def test_a_reader_hears_of_records_though_all_news_is_lost(tmp_path):
    deny = 'permissions: {subscribe: {deny: "pubsub-sgx.*.news.record"}}'
    deaf = f"{{user: deaf, password: deaf, {deny}}}"
    with Nats(tmp_path, config=SHIPPED.replace("users: [", f"users: [{deaf}, ")) as servers:
        async with NatsLog(servers) as log:
            writer = await log.store()
            reader = await log.store(f"nats://deaf:deaf@127.0.0.1:{servers.nodes[0].port}")
            await writer.append(1, b"one")
            await reader.wait_for(1)
            assert await reader.read(1, 0) == [b"one"]
