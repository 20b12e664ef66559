"""The streams that hold a log: how they are made, and which existing ones are refused."""

import asyncio
import os

import orjson
import pytest

from pubsub_proxy.log.store import Gone, Room, StoreFailed
from pubsub_schemas.errors import InvalidSetting
from pubsub_schemas.limits import KIB, MIB
from support.nats import CONFIGS, Nats
from support.stores import NatsLog, asynchronous, eventually


async def make_stream(log, which=0, **changes):
    config = {**log.names.stream_configs()[which], **changes}
    subject = f"$JS.API.STREAM.CREATE.{config['name']}"
    answer = await (await log.client()).request(subject, orjson.dumps(config), 30)
    assert "error" not in orjson.loads(answer.data)


@pytest.mark.parametrize(("name", "replicas"), [("single", 1), ("cluster", 3)])
def test_proxies_that_start_together_make_the_streams_once(request, name, replicas):
    async def start(servers):
        async with NatsLog(servers) as log:
            await asyncio.gather(*(log.store() for _ in range(3)))
            jetstream = (await log.client()).jetstream()
            names = log.names.log_stream, log.names.chunk_stream
            return [(await jetstream.stream_info(name)).config for name in names]

    configs = asyncio.run(start(request.getfixturevalue(name)))
    assert [(each.storage, each.num_replicas) for each in configs] == [("file", replicas)] * 2


@pytest.mark.parametrize(
    ("which", "changes", "named"),
    [
        (0, {"max_age": 3600 * 10**9}, "max_age"),
        (1, {"max_age": 3600 * 10**9}, "max_age"),
        (0, {"max_msgs": 1000}, "max_msgs"),
        (1, {"max_msgs_per_subject": 1}, "max_msgs_per_subject"),
        (0, {"max_msg_size": 1000}, "max_msg_size"),
        (0, {"max_bytes": MIB, "discard": "old"}, "max_bytes"),
        (0, {"storage": "memory"}, "storage"),
        (0, {"retention": "interest"}, "retention"),
        (0, {"persist_mode": "async"}, "persist_mode"),
        (0, {"republish": None}, "republish"),
        (1, {"allow_direct": False}, "allow_direct"),
        (0, {"metadata": {"pubsub-sgx.format": "2"}}, "upgrade"),
    ],
)
@asynchronous
async def test_a_stream_that_would_not_keep_the_log_is_refused(single, which, changes, named):
    async with NatsLog(single) as log:
        await make_stream(log, which, **changes)
        with pytest.raises(InvalidSetting, match=named):
            await log.store()


@asynchronous
async def test_one_replica_in_a_cluster_draws_a_warning(cluster, caplog):
    async with NatsLog(cluster) as log:
        await make_stream(log, num_replicas=1)
        await log.store()
    assert f"{log.names.log_stream} stops with the loss of one server" in caplog.text


@asynchronous
async def test_a_full_stream_refuses_records_until_it_is_trimmed(single):
    async def room_is(wanted):
        return (store.room is Room.AMPLE) == wanted

    async with NatsLog(single) as log:
        await make_stream(log, max_bytes=MIB)
        store, blob = await log.store(), os.urandom(100 * KIB)
        for number in range(1, 9):
            await store.append(number, blob)
        await eventually(lambda: room_is(False))
        await store.append(9, blob)
        await store.append(10, blob)
        with pytest.raises(StoreFailed) as refusal:
            await store.append(11, blob)
        assert refusal.value.code == "log_full"
        assert await store.read(1, 2 * MIB) == [blob] * 10

        await store.trim(5)
        assert store.room is Room.AMPLE
        await store.append(11, blob)


@asynchronous
async def test_the_limit_of_the_account_counts_as_room_too(tmp_path):
    async def is_full():
        return store.room is not Room.AMPLE

    config = (CONFIGS / "single.conf").read_text()
    config = config.replace("jetstream: enabled", "jetstream {max_file: 8MB}")
    with Nats(tmp_path, config=config) as servers:
        async with NatsLog(servers) as log:
            store, blob = await log.store(), os.urandom(3 * MIB + 200 * KIB)
            await store.append(1, blob)
            await store.append(2, blob)
            await eventually(is_full)
            with pytest.raises(StoreFailed) as refusal:
                await store.append(3, blob)
            assert refusal.value.code == "log_full"
            await store.append(3, b"a policy still fits")
            await store.trim(2)
            assert store.room is Room.AMPLE
            assert await log.chunk_subjects() == []


@asynchronous
async def test_damage_is_never_passed_off_as_a_whole_record(single):
    async with NatsLog(single) as log:
        writer, jetstream = await log.store(), (await log.client()).jetstream()
        await writer.append(1, os.urandom(3 * MIB))
        await writer.save_checkpoint(1, [b"part"])
        for sequence in (2, 5):
            await jetstream.delete_msg(log.names.chunk_stream, sequence)
        await jetstream.publish(log.names.record, b"\x02\x00later")

        store = await log.store()
        with pytest.raises(Gone):
            await store.read(1, 0)
        assert await store.load_checkpoint() == []
        with pytest.raises(StoreFailed, match="later format"):
            await store.read(2, 0)


@asynchronous
async def test_a_log_of_format_1_opens(single):
    """Every name and byte is spelled out, since they stand for what users have stored."""
    async with NatsLog(single) as log:
        client = await log.client()
        name, root = f"pubsub-sgx-{log.id.hex()}", f"pubsub-sgx.{log.id.hex()}"
        common = {"discard": "new", "allow_direct": True, "metadata": {"pubsub-sgx.format": "1"}}
        news = {"src": f"{root}.record", "dest": f"{root}.news.record"}
        for config in (
            {"name": f"{name}-log", "subjects": [f"{root}.record"], "republish": news},
            {"name": f"{name}-chunks", "subjects": [f"{root}.chunk.>", f"{root}.manifest.*"]},
        ):
            subject = f"$JS.API.STREAM.CREATE.{config['name']}"
            await client.request(subject, orjson.dumps(common | config), 30)
        for subject, body in (
            ("record", b"\x01\x00small"),
            ("chunk.record.2.0a", b"\x01\x00lar"),
            ("chunk.record.2.0a", b"\x01\x00ge"),
            ("record", b"\x01\x01[[1,2]]"),
            ("chunk.checkpoint.2.0b", b"\x01\x00head"),
            ("chunk.checkpoint.2.0b", b"\x01\x00state"),
            ("manifest.2", b"\x01\x01[[3],[4]]"),
        ):
            await client.jetstream().publish(f"{root}.{subject}", body)

        store = await log.store()
        assert await store.last() == 2
        assert await store.read(1, MIB) == [b"small", b"large"]
        assert await store.load_checkpoint() == [b"head", b"state"]
