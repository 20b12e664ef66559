"""Searches of the log by time, against a plain scan of every event."""

import asyncio
from contextlib import aclosing
from itertools import count
from random import Random

import pytest

from pubsub_proxy.log import chain
from pubsub_proxy.log.entries import TICK_NS, PolicyDeleted, Published
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.log_start import LogStart
from pubsub_proxy.log.positions import position_of
from pubsub_proxy.log.rewinds import Rewind, corrected_time
from pubsub_proxy.log.seek import before_first_later, position_at
from pubsub_proxy.log.sqlite import SqliteStore

KEYS = LogKeys.generate()
STEP_NS = 10 * TICK_NS


async def write_any(log, random):
    """Records with events, with other entries and with none, and perhaps a rewind among them."""
    records, times_ns = [], count(STEP_NS, STEP_NS)
    for _ in range(random.randrange(30)):
        if random.random() < 0.05:
            last_ns = next(times_ns)
            to_ns = random.randrange(0, last_ns, STEP_NS)
            starts_ns = [each for each in [last_ns - 2 * STEP_NS] if each > to_ns]
            log.rewinds = [*log.rewinds, Rewind(log.head_number + 1, to_ns, starts_ns)]
            times_ns = count(to_ns + STEP_NS, STEP_NS)
        entries = [
            Published(next(times_ns), "acme", "truck", n, 3 * n - 1, None, None, None)
            if (n := random.randrange(3))
            else PolicyDeleted(next(times_ns), "acme", "desk", "p")
            for _ in range(random.choice([0, 0, 1, 3]))
        ]
        events = [b"\n".join([b"{}"] * e.count) for e in entries if isinstance(e, Published)]
        records.append(await log.append(entries, events))
    return records


def times_by_position(records, rewinds):
    return {
        first + i: corrected_time(rewinds, record.number, entry.time_ns)
        for record in records
        for entry, first, _ in record.publications()
        for i in range(entry.count)
    }


@pytest.mark.parametrize("seed", range(20))
def test_a_search_parts_the_events_as_a_scan_does(tmp_path, monkeypatch, seed):
    random = Random(seed)
    monkeypatch.setattr(chain, "READ_BYTES", random.choice([0, 1000, 10**6]))

    async def main():
        async with aclosing(SqliteStore(tmp_path / "log.sqlite")) as store:
            log = chain.Log(store, KEYS, cache_bytes=random.choice([0, 10**6]))
            records = await write_any(log, random)
            if trimmed := random.choice([0, random.randint(0, len(records))]):
                log.start = LogStart(trimmed, records[trimmed - 1].digest)
                await store.trim(trimmed - 1)
            times = times_by_position(records := records[trimmed:], log.rewinds)
            for time_ns in {0, *(each + off for each in times.values() for off in (-1, 0))}:
                later = [position for position, each in times.items() if each > time_ns]
                found = await position_at(log, time_ns)
                assert position_of(trimmed) <= found <= log.head
                assert [position for position in times if position > found] == later

                after = random.choice([0, *times])
                expected = next((each - 1 for each in later if each > after), None)
                assert before_first_later(records, time_ns, log.rewinds, after) == expected

    asyncio.run(main())
