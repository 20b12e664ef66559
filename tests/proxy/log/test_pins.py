"""Scattered records are read without their neighbours, and a host still cannot change one."""

import asyncio
from contextlib import aclosing

import pytest

from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.entries import Published
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.pins import Pin
from pubsub_proxy.log.reader import LogReader
from pubsub_proxy.log.records import encode_content
from pubsub_proxy.log.sealing import LogDamaged, Sealer, digest_of, tag_of
from pubsub_proxy.log.sqlite import SqliteStore

KEYS = LogKeys.generate()
COUNT = 8


def entries(n):
    return [Published(n, "acme", "truck", 1, 7, None, None, None)], [b'{"n":%d}' % n]


def sealed(number, predecessor, keys=KEYS):
    """A record that is not the log's."""
    return Sealer(keys).seal(number, digest_of(predecessor), encode_content(*entries(9)))


class Host:
    """Serves whatever is in `blobs` to a log that has written its records and cached none."""

    shared = False

    def __init__(self, folder):
        self.asked = []
        asyncio.run(self._write(folder))
        self.log.store = self
        self.pins = {n: Pin(each.tag, each.digest) for n, each in self.records.items()}

    async def _write(self, folder):
        async with aclosing(SqliteStore(folder / "log.sqlite")) as store:
            self.log = Log(store, KEYS, cache_bytes=0)
            self.records = {n: await self.log.append(*entries(n)) for n in range(1, COUNT + 1)}
            self.blobs = dict(enumerate(await store.read(1, 10_000), 1))

    async def read(self, first, _):
        return [self.blobs[n] for n in (first, first + 1) if n in self.blobs]

    async def read_each(self, numbers, _):
        self.asked += numbers
        return [self.blobs[n] for n in numbers]

    def fetch(self, numbers, pins):
        async def main():
            reader, found = LogReader(self.log, FairScheduler()), []
            while rest := numbers[len(found) :]:
                found += await reader.read_each("acme", rest, pins)
            return found

        return [vars(each) for each in asyncio.run(main())]


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.mark.parametrize(
    ("numbers", "pinned", "asked"),
    [
        ([2, 4, 6], [2, 4, 6], [2, 4, 6]),
        ([6, 5, 2], [], [6, 7, 5, 2, 3]),
        ([1, 4, COUNT], [4], [1, 2, 4]),
    ],
)
def test_only_a_record_without_a_pin_needs_the_next(host, numbers, pinned, asked):
    found = host.fetch(numbers, {n: host.pins[n] for n in pinned})
    assert found == [vars(host.records[n]) for n in numbers]
    assert host.asked == asked


def with_tag_of(blob, other):
    return blob.removesuffix(tag_of(blob)) + tag_of(other)


CHANGES = {
    "a flipped bit": lambda blobs: blobs[4][:80] + bytes([blobs[4][80] ^ 1]) + blobs[4][81:],
    "cut short": lambda blobs: tag_of(blobs[4]),
    "another record": lambda blobs: blobs[5],
    "another log's": lambda blobs: sealed(4, blobs[3], LogKeys.generate()),
    "the loser of a race": lambda blobs: sealed(4, blobs[3]),
    "the loser with the winner's tag": lambda blobs: with_tag_of(sealed(4, blobs[3]), blobs[4]),
}


@pytest.mark.parametrize("numbers", [[4], [2, 4, 6]])
@pytest.mark.parametrize("is_pinned", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_record_is_refused(host, change, is_pinned, numbers):
    host.blobs[4] = CHANGES[change](host.blobs)
    with pytest.raises(LogDamaged, match=r"record [45] "):
        host.fetch(numbers, host.pins if is_pinned else {})


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_pin_refuses_a_history_that_was_undone_even_with_its_next_record(host, is_cached):
    host.blobs[4] = sealed(4, host.blobs[3])
    host.blobs[5] = sealed(5, host.blobs[4])
    if is_cached:
        host.log = Log(host, KEYS)
        host.log.head_number = COUNT
        asyncio.run(host.log.read(4))
    with pytest.raises(LogDamaged, match="record 4 of the log was replaced"):
        host.fetch([2, 4], host.pins)
