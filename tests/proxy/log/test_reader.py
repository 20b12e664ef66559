from contextlib import aclosing
from unittest.mock import AsyncMock, Mock

import pytest

from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.entries import Published
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.reader import LogReader
from pubsub_proxy.log.sqlite import SqliteStore
from support.stores import asynchronous


@pytest.mark.parametrize(("cache_bytes", "charges"), [(0, 1), (10_000, 0)])
@asynchronous
async def test_an_org_pays_only_for_records_that_must_be_opened(tmp_path, cache_bytes, charges):
    async with aclosing(SqliteStore(tmp_path / "log.sqlite")) as store:
        log, scheduler = Log(store, LogKeys.generate(), cache_bytes), Mock(turn=AsyncMock())
        await log.append([Published(1, "acme", "truck", 1, 2, None, None, None)], [b"{}"])
        [record] = await LogReader(log, scheduler).read("shop", 1)
    assert (record.number, scheduler.charge.call_count) == (1, charges)
