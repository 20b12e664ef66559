"""The contract of log/store.py. One body of tests runs on every store."""

import asyncio
import random
import secrets
from contextlib import aclosing, asynccontextmanager

import pytest

from pubsub_proxy.log.jetstream import open_store
from pubsub_proxy.log.settings import LogSettings
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.log.store import Gone, LostRace, Room
from pubsub_schemas.limits import KIB, MIB
from support.nats import Nats
from support.stores import asynchronous, running

pytestmark = pytest.mark.processes

ALL = 100 * MIB


@pytest.fixture(scope="module", params=[0, 1, 3], ids=["sqlite", "one server", "three servers"])
def servers(request, tmp_path_factory):
    if not request.param:
        yield None
        return
    with Nats(tmp_path_factory.mktemp("store"), request.param) as running_servers:
        yield running_servers


@pytest.fixture
def opened(servers, tmp_path):
    """Opens the test's own log, as often as it likes."""
    log_id = secrets.token_bytes(16)

    @asynccontextmanager
    async def open_it():
        if servers:
            store = await open_store(LogSettings(log=servers.url), log_id)
        else:
            store = SqliteStore(tmp_path / "log.sqlite")
        async with aclosing(store):
            yield store

    return open_it


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


async def fill(store, blobs, first=1):
    for number, blob in enumerate(blobs, first):
        async with store.writer_token():
            await store.append(number, blob)


async def assert_gone(store, *numbers):
    for number in numbers:
        with pytest.raises(Gone):
            await store.read(number, ALL)


@asynchronous
async def test_a_new_store_is_empty(opened):
    async with opened() as store:
        assert (await store.last(), store.heard, store.room) == (0, 0, Room.AMPLE)
        assert await store.load_checkpoint() == []
        await assert_gone(store, 0, 1, 2)


@asynchronous
async def test_records_come_back_in_order_and_after_reopening(opened):
    blobs = [b"one", b"", b"\x01\x01[[1]]", b"one", b"\xff\r\n"]
    async with opened() as store:
        await fill(store, blobs)
        assert (store.heard, await store.last()) == (5, 5)
        assert await store.read(1, ALL) == blobs
    async with opened() as store:
        assert await store.last() == 5
        assert [await store.read(n, ALL) for n in (1, 3, 5)] == [blobs, blobs[2:], blobs[4:]]
        await assert_gone(store, 0, 6, 1000)


@asynchronous
async def test_a_read_stops_at_the_bytes_wanted_but_gives_two(opened):
    blobs = [noise(1000, seed) for seed in range(8)]
    async with opened() as store:
        await fill(store, blobs)
        for wanted, count in [(0, 2), (2000, 2), (2001, 3), (5000, 5), (ALL, 7)]:
            assert await store.read(2, wanted) == blobs[1 : 1 + count]


@asynchronous
async def test_scattered_records_are_read_as_far_as_they_are_there_and_wanted(opened):
    blobs = {n: noise(2 * MIB if n == 7 else 1000, n) for n in range(1, 41)}
    async with opened() as store:
        await fill(store, blobs.values())
        await store.trim(2)
        many = [*range(40, 2, -1)]
        for numbers, wanted, count in [
            (many, ALL, 38),
            (many, 0, 2),
            (many, 4001, 5),
            ([9, 3, 2, 5], ALL, 2),
            ([41, 5], ALL, 0),
            ([], ALL, 0),
        ]:
            assert await store.read_each(numbers, wanted) == [blobs[n] for n in numbers[:count]]


@pytest.mark.parametrize("blob", [b"second", noise(2 * MIB)], ids=["small", "large"])
@asynchronous
async def test_only_the_next_number_can_be_appended(opened, blob):
    async with opened() as store:
        with pytest.raises(LostRace):
            await store.append(2, blob)
        await fill(store, [b"first", blob])
        for number in (0, 1, 2, 4):
            with pytest.raises(LostRace):
                await store.append(number, blob)
        await store.append(3, b"third")
        assert await store.read(1, ALL) == [b"first", blob, b"third"]


@asynchronous
async def test_one_of_many_racing_appends_wins(opened):
    async with opened() as store:
        for number in range(1, 6):
            blobs = [noise(size, number) for size in (10, 20, MIB, 30)]
            appends = (store.append(number, blob) for blob in blobs)
            outcomes = await asyncio.gather(*appends, return_exceptions=True)
            assert sum(isinstance(outcome, LostRace) for outcome in outcomes) == 3
            assert await store.read(number, ALL) == [blobs[outcomes.index(None)]]


@asynchronous
async def test_large_records_come_back_whole(opened):
    sizes = [MIB - KIB - 2, MIB - KIB - 1, MIB, 5, 17 * MIB, 2 * (MIB - KIB - 2)]
    blobs = [noise(size, seed) for seed, size in enumerate(sizes)]
    async with opened() as store:
        await fill(store, blobs)
    async with opened() as store:
        assert await store.read(1, ALL) == blobs
        assert await store.read(3, 0) == blobs[2:4]


@asynchronous
async def test_wait_for_returns_when_the_number_exists(opened):
    async with opened() as store, running(store.wait_for(2)) as waiting:
        await store.wait_for(0)
        await fill(store, [b"one"])
        await store.last()
        assert not waiting.done()
        await fill(store, [b"two"], 2)
        await waiting
        assert store.heard == 2


@asynchronous
async def test_trim_drops_only_the_front(opened):
    blobs = [b"one", noise(2 * MIB), b"three", noise(2 * MIB, 1), b"five"]
    async with opened() as store:
        await fill(store, blobs)
        await store.trim(0)
        assert await store.read(1, ALL) == blobs
        await store.trim(3)
        await store.trim(2)
    async with opened() as store:
        await assert_gone(store, 1, 2, 3)
        assert await store.read(4, ALL) == blobs[3:]
        await store.trim(4)
        with pytest.raises(LostRace):
            await store.append(1, b"again")
        await store.append(6, b"six")
        assert await store.read(5, ALL) == [b"five", b"six"]


@asynchronous
async def test_a_copy_can_begin_at_any_number(opened):
    async with opened() as store:
        await store.begin_at(1000)
        with pytest.raises(LostRace):
            await store.append(1, b"early")
        await fill(store, [b"first", b"second"], 1000)
    async with opened() as store:
        assert await store.last() == 1001
        assert await store.read(1000, ALL) == [b"first", b"second"]
        await assert_gone(store, 1, 999)


@asynchronous
async def test_the_highest_checkpoint_is_kept(opened):
    parts = [b"head", noise(5 * MIB), b"", b"tail"]
    async with opened() as store:
        await store.save_checkpoint(9, [b"old", b"er", b"and", b"with", b"more parts"])
        await store.save_checkpoint(10, parts)
        await store.save_checkpoint(2, [b"late"])
        assert await store.load_checkpoint() == parts
    async with opened() as store:
        assert await store.load_checkpoint() == parts
        assert await store.last() == 0


@asynchronous
async def test_an_interrupted_checkpoint_leaves_a_whole_one(opened):
    old, new = [b"old"], [noise(300 * KIB, seed) for seed in range(12)]
    async with opened() as store:
        await store.save_checkpoint(1, old)
        for delay_s in (0.001, 0.005, 0.02):
            async with running(store.save_checkpoint(2, new)):
                await asyncio.sleep(delay_s)
            assert await store.load_checkpoint() in (old, new)
        await store.save_checkpoint(3, new[:2])
        assert await store.load_checkpoint() == new[:2]


@asynchronous
async def test_sqlite_syncs_each_commit(tmp_path):
    """Killing a process cannot show it, since the kernel keeps what was written."""
    async with aclosing(SqliteStore(tmp_path / "log.sqlite")) as store:
        settings = [store._value(f"PRAGMA {name}") for name in ("synchronous", "fullfsync")]
        assert (settings, store._database.isolation_level) == ([2, 1], None)  # 2 is FULL.
