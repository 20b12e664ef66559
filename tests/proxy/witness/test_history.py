import asyncio
from contextlib import aclosing

import pytest

from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sealing import LogDamaged
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.witness.history import History
from support.logs import sql

KEYS = LogKeys.generate()


async def write(folder, count):
    """Records so large that they take several reads. Returns the log, and their hashes."""
    folder.mkdir()
    async with aclosing(SqliteStore(folder / "log.sqlite")) as store:
        log = Log(store, KEYS)
        return log, [(await log.append([], [bytes(400_000)])).digest for _ in range(count)]


async def digests(folder, log, numbers):
    """As a proxy finds them that has started from a checkpoint after the last record."""
    async with aclosing(SqliteStore(folder / "log.sqlite")) as log.store:
        return [await History(log).digest_at(number) for number in numbers]


def test_a_record_below_the_checkpoint_is_found_only_if_the_head_descends_from_it(tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    log, written = asyncio.run(write(ours, 8))
    asyncio.run(write(theirs, 8))
    assert asyncio.run(digests(ours, log, range(1, 10))) == [*written, None]
    for number, sealed in sql(theirs, "SELECT number, sealed FROM records"):
        sql(ours, "UPDATE records SET sealed = ? WHERE number = ?", sealed, number)
        with pytest.raises(LogDamaged):
            asyncio.run(digests(ours, log, [1]))
