"""Several stores on one log."""

import asyncio
import os
import secrets
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from pubsub_proxy.log.jetstream import token_passing, writer_token
from pubsub_proxy.log.jetstream.writer_token import SILENCE_S, WriterToken
from pubsub_proxy.log.store import LostRace
from pubsub_schemas.limits import MIB
from support.stores import NatsLog, asynchronous, running


async def write(store, blob):
    """As the log writer does. Gives the number of races lost."""
    for lost in range(100):
        try:
            async with store.writer_token():
                await store.append(store.heard + 1, blob)
        except LostRace:
            continue
        return lost
    raise AssertionError("it starved")


def test_the_turn_goes_round_in_the_order_of_asking():
    mine = WriterToken("a")
    assert (mine.mine, mine.contested, mine.successor, mine.wait_s(0)) == (True, False, "a", 0)
    for writer in "cbc":
        mine.on_wanted(writer, 0)
    assert mine.successor == "c"
    mine.on_given("c", 10)
    assert (mine.mine, mine.successor) == (False, "b")
    assert [mine.wait_s(10 + share * SILENCE_S) for share in (0, 1, 2)] == [SILENCE_S, 0, 0]


@asynchronous
async def test_a_lone_writer_sends_no_notices(single):
    async with NatsLog(single) as log:
        writer, reader, client = await log.store(), await log.store(), await log.client()
        news = await client.subscribe(log.names.news)
        await client.flush()
        assert [await write(writer, b"x") for _ in range(20)] == [0] * 20
        assert {(await news.next_msg(30)).subject for _ in range(20)} == {log.names.record_news}
        await reader.wait_for(20)
        assert await reader.read(1, MIB) == [b"x"] * 20


@asynchronous
async def test_busy_writers_take_turns_whatever_their_size(cluster, monkeypatch):
    monkeypatch.setattr(
        writer_token, "SILENCE_S", 30
    )  # So that a busy machine does not look like a death.
    blobs = [b"a", b"b", b"c" * 4 * MIB]
    won, lost = Counter(), Counter()

    async def keep_writing(store, blob):
        while won[b"c"] < 8:
            lost[blob[:1]] += await write(store, blob)
            won[blob[:1]] += 1

    async with NatsLog(cluster) as log:
        stores = [await log.store(cluster.url_at(node.port)) for node in cluster.nodes]
        await asyncio.gather(*map(keep_writing, stores, blobs))
        await stores[0].last()
        stored = await stores[0].read(1, 100 * MIB)
        assert Counter(blob[:1] for blob in stored) == won
        assert set(stored) == set(blobs)
        # They start by racing. After that, the small ones get one record each to a large one.
        rounds = b"".join(blob[:1] for blob in stored).split(b"c")[2:-1]
        assert all(set(between) == set(b"ab") for between in rounds), rounds
        assert min(map(len, rounds)) == 2
        assert lost.total() <= 6
        assert len(await log.chunk_subjects()) == won[b"c"]


@asynchronous
async def test_a_turn_that_goes_unused_is_passed_on(single, monkeypatch):
    monkeypatch.setattr(writer_token, "SILENCE_S", 1000)
    monkeypatch.setattr(token_passing, "_WAIT_S_MAX", 1000)
    async with NatsLog(single) as log:
        idle, busy = await log.store(), await log.store()
        await write(busy, b"one")
        for number in (1, 2, 3):
            await idle.wait_for(number)
            async with idle.writer_token():
                pass
            await write(busy, b"more")
        assert await idle.last() == 4


@asynchronous
async def test_a_writer_that_dies_in_its_turn_is_passed_over(single, monkeypatch):
    monkeypatch.setattr(token_passing, "_WAIT_S_MAX", 1000)
    async with NatsLog(single) as log:
        dying, other = await log.store(), await log.store()
        await write(dying, b"one")
        await other.wait_for(1)
        await dying.aclose()
        assert await write(other, b"two") == 0

        news = await (client := await log.client()).subscribe(log.names.news)
        await client.flush()
        await write(other, b"three")
        assert (await news.next_msg(30)).subject == log.names.record_news


@asynchronous
async def test_nonsense_among_the_news_is_ignored(single):
    async with NatsLog(single) as log:
        store, client = await log.store(), await log.client()
        for subject in (log.names.token_news, log.names.record_news):
            for body in (b"", b"give", b"give \xff 1", b"want " + b"0" * 5000):
                await client.publish(subject, body, headers={"Nats-Sequence": "-1"})
        await client.flush()
        assert await write(store, b"one") == 0
        assert await store.last() == 1


@asynchronous
async def test_chunks_go_with_a_lost_race_and_with_a_trim(single):
    async with NatsLog(single) as log:
        one, other = await log.store(), await log.store()
        blobs = [os.urandom(2 * MIB) for _ in range(3)]
        for number, blob in enumerate(blobs, 1):
            await one.append(number, blob)
            with pytest.raises(LostRace):
                await other.append(number, os.urandom(2 * MIB))
        assert len(await log.chunk_subjects()) == 3
        await asyncio.gather(other.trim(2), one.trim(1), one.append(4, blobs[0]))
        assert len(await log.chunk_subjects()) == 2
        assert await (await log.store()).read(3, 100 * MIB) == [blobs[2], blobs[0]]


@asynchronous
async def test_checkpoints_saved_at_once_are_never_mixed_or_lost(single):
    def parts(number, writer):
        return [bytes([number, writer]) * size for size in (1, 600_000, 5)]

    async def keep_loading(store):
        while True:
            loaded.append(await store.load_checkpoint())

    loaded = []
    async with NatsLog(single) as log:
        *writers, reader = [await log.store() for _ in range(4)]
        await reader.save_checkpoint(1, parts(1, 0))
        async with running(keep_loading(reader)) as loading:
            for base in range(2, 12, 2):
                numbers = enumerate((base, base + 1, base + 1))
                await asyncio.gather(
                    *(writers[i].save_checkpoint(n, parts(n, i)) for i, n in numbers)
                )
            assert not loading.done()
        assert all(each == parts(*each[0]) for each in loaded)
        assert [each[0][0] for each in loaded] == sorted(each[0][0] for each in loaded)

        await reader.save_checkpoint(20, parts(20, 0))
        assert await writers[0].load_checkpoint() == parts(20, 0)
        assert len(await log.chunk_subjects()) == 2


def test_a_writer_that_is_too_slow_for_its_turn_gets_a_longer_one(single, monkeypatch):
    monkeypatch.setattr(writer_token, "SILENCE_S", 0.1)
    log_id, done = secrets.token_bytes(16), threading.Event()

    @asynchronous
    async def quick():
        async with NatsLog(single) as log:
            log.id = log_id
            store = await log.store()
            while not done.is_set():
                await write(store, b"quick")

    @asynchronous
    async def slow():
        async with NatsLog(single) as log:
            log.id = log_id
            store = await log.store()
            await store.wait_for(1)
            for _ in range(10):
                async with store.writer_token():
                    number = store.heard + 1
                    time.sleep(0.25)  # noqa: ASYNC251 (like sealing, it keeps the loop from speaking)
                    with suppress(LostRace):
                        return await store.append(number, b"slow")
            raise AssertionError("it starved")

    with ThreadPoolExecutor(1) as threads:
        other = threads.submit(quick)
        try:
            slow()
        finally:
            done.set()
        other.result()
