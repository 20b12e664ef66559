"""The commands behind `?id=`, through real log writers on one store."""

import asyncio
import json
import random
import time
from contextlib import aclosing
from functools import partial

import pytest

from pubsub_proxy.app.settings import Settings
from pubsub_proxy.ingest.event_ids import read_ids, scope_of
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.checkpoints import Checkpoint
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.log.store import Room, StoreFailed
from pubsub_proxy.state import commands, publishing_by_id, snapshot
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import OverQuota
from pubsub_schemas.identity import Owner
from pubsub_schemas.meter import UNMETERED
from support.clock import following

KEYS = LogKeys.generate()
ANN, BOB, CY = (Owner("acme", name) for name in ("ann", "bob", "cy"))
STRANGER = Owner("shop", "ann")


class Writer:
    def __init__(self, store, **limits):
        self.log, self.state = Log(store, KEYS), State(Settings(**limits))
        self._writer = LogWriter(self.log, self.state, following(time.time_ns))

    async def start(self):
        await self._writer.follower.restore()
        self.task = asyncio.create_task(self._writer.run())
        return self

    async def submit(self, command):
        return (await self._writer.submit(command, None))[0]

    async def publish(self, values, owner=ANN, to=None, pad=""):
        """Returns how many events were accepted."""
        lines = "\n".join(json.dumps({"n": each, "pad": pad}) for each in values).encode()
        ids = read_ids(lines, ("n",), scope_of(("n",), to), self.state.limits.max_ids, UNMETERED)
        request = commands.Publication(lines, len(values), to)
        return (await self.submit(partial(publishing_by_id.publish, owner, request, ids))).accepted

    async def delete(self, owner):
        await self.submit(partial(publishing_by_id.delete_window, owner, owner.name))

    async def stored(self):
        await self._writer.read_barrier()
        found, number = [], 0
        while number < self.log.head_number:
            for record in await self.log.read(number + 1):
                number = record.number
                for entry, _, start in record.publications():
                    lines = record.content[start : start + entry.size].split(b"\n")
                    assert len(lines) == entry.count
                    found += [json.loads(line)["n"] for line in lines]
        return found


@pytest.fixture
def with_store(tmp_path):
    def run(test):
        async def main():
            async with aclosing(SqliteStore(tmp_path / "log.sqlite")) as store:
                await test(store)

        asyncio.run(main())

    return run


def at_once(*calls):
    return asyncio.gather(*calls, return_exceptions=True)


@pytest.mark.parametrize("seed", range(4))
def test_it_stores_what_a_plain_list_of_sent_ids_would(with_store, seed):
    """Between requests, writers take turns, restart, change the setting, and write checkpoints."""

    async def test(store):
        rng, sent, expected = random.Random(seed), {ANN: [], BOB: [], STRANGER: []}, []
        writers = [await Writer(store, max_ids=size).start() for size in (8, 8)]
        for _ in range(250):
            writer, owner = rng.choice(writers), rng.choice(list(sent))
            if (luck := rng.random()) < 0.05:
                writer.task.cancel()
                restarted = Writer(store, max_ids=rng.choice([1, 5, 8, 12]))
                writers[writers.index(writer)] = await restarted.start()
            elif luck < 0.1:
                await writer.stored()
                log, contents = writer.log, snapshot.capture(writer.state)
                await log.save_checkpoint(Checkpoint(log.head_number, log.head_digest, contents))
            elif luck < 0.12 and sent[owner]:
                await writer.delete(owner)
                sent[owner] = []
            else:
                to = rng.choice([None, None, ["*"]])
                values = rng.choices(range(14), k=rng.choice([1, 1, 2, 5, 20]))
                ids, new = sent[owner], []
                for value in values:
                    if (to, value) in ids:
                        ids.remove((to, value))
                    else:
                        new.append(value)
                    ids.append((to, value))
                del ids[: -writer.state.limits.max_ids]
                assert await writer.publish(values, owner, to) == len(new)
                expected += new
                counts = writer.state.id_windows.ids_by_org
                assert counts["acme"] == len(sent[ANN]) + len(sent[BOB])
        assert await writers[0].stored() == expected

    with_store(test)


def test_an_import_that_fits_the_window_can_be_cut_short_and_repeated_at_will(with_store):
    async def test(store):
        rng, writer = random.Random(1), await Writer(store, max_ids=20).start()
        await writer.publish([*range(10), *range(100, 110)])  # Half of it is old, and about to go.
        for end in (20, *rng.choices(range(1, 21), k=30)):
            step = rng.randint(1, 7)
            for start in range(0, end, step):
                await writer.publish(range(start, min(start + step, end)))
        assert await writer.stored() == [*range(10), *range(100, 110), *range(10, 20)]

    with_store(test)


def test_requests_share_a_record_unless_they_share_an_id(with_store):
    async def test(store):
        writer = await Writer(store).start()
        assert await at_once(*(writer.publish([n]) for n in range(30))) == [1] * 30
        assert writer.log.head_number == 1
        assert await at_once(writer.publish([40, 41]), writer.publish([41, 42])) == [2, 1]
        large = partial(writer.publish, pad="x" * 400_000)  # Little of it is stored.
        assert await at_once(large([1, 2, 50]), writer.publish([50]), large([50] * 3)) == [1, 0, 0]

    with_store(test)


def test_writers_that_race_store_each_id_once(with_store):
    async def test(store):
        rng, writers = random.Random(2), [await Writer(store).start() for _ in range(3)]
        requests = [rng.sample(range(60), 3) for _ in range(90)]
        accepted = await at_once(*(rng.choice(writers).publish(each) for each in requests))
        distinct = sorted({value for each in requests for value in each})
        assert (sorted(await writers[0].stored()), sum(accepted)) == (distinct, len(distinct))

    with_store(test)


def test_a_request_that_is_not_stored_leaves_no_id(with_store, monkeypatch):
    async def fail(*_):
        raise StoreFailed("the disk failed", "try again")

    async def test(store):
        writer = await Writer(store).start()
        for value, (name, fault, code) in enumerate(
            [("append", fail, "log_unavailable"), ("room", Room.LOW, "log_full")]
        ):
            with monkeypatch.context() as patch:
                patch.setattr(type(store), name, fault, raising=False)
                patch.delitem(vars(store), name, raising=False)
                [refusal] = await at_once(writer.publish([value]))
            assert refusal.code == code
            assert await writer.publish([value]) == 1

    with_store(test)


def test_an_org_at_its_limit_forgets_nothing_and_gets_room_by_a_delete(with_store):
    async def test(store):
        writer = await Writer(store, max_ids=4, max_org_ids=6).start()
        *accepted, refusal = await at_once(
            writer.publish([1, 2, 3]),
            writer.publish([4, 5, 6]),
            writer.publish([1, 2], BOB),
            writer.publish([3], BOB),
        )
        assert (accepted, type(refusal), writer.log.head_number) == ([3, 3, 2], OverQuota, 1)
        assert await writer.publish([1, 2], BOB) == 0
        assert await writer.publish([7, 8]) == 2  # A full window does not grow.
        assert await writer.publish([1, 2, 3], STRANGER) == 3
        _, again = await at_once(writer.delete(ANN), writer.publish([8]))
        assert (again, await writer.publish([1, 2, 3], BOB)) == (1, 1)

    with_store(test)


def test_an_org_has_a_limited_number_of_windows(with_store):
    async def test(store):
        writer = await Writer(store, max_id_windows=2).start()
        assert await writer.publish([], CY) == 0
        *accepted, refusal = await at_once(
            *(writer.publish([n], owner) for n, owner in enumerate([ANN, ANN, BOB, CY]))
        )
        assert accepted == [1, 1, 1]
        assert "max_id_windows" in refusal.detail

    with_store(test)


def test_the_ids_of_skipped_events_count_towards_the_orgs_share_of_the_log(with_store):
    async def test(store):
        writer = await Writer(store, max_org_log_bytes=20_000).start()
        for _ in range(10):
            await writer.publish(range(100))
        await writer.publish([1], STRANGER)  # Its event ends the segment, which is then counted.
        [refusal] = await at_once(writer.publish(range(100)))
        assert refusal.code == "over_log_share"

    with_store(test)


def test_the_room_kept_for_a_checkpoint_covers_the_ids(with_store):
    async def test(store):
        writer = await Writer(store).start()
        await writer.publish(range(30_000))
        size = sum(map(len, snapshot.capture(writer.state)))
        assert 30_000 * 16 < size <= snapshot.estimated_size(writer.state) < 30_000 * 23
        await writer.delete(ANN)
        assert snapshot.estimated_size(writer.state) == 0

    with_store(test)
