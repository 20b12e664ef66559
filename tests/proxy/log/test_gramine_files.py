"""The checks for space that run under Gramine. tests/gramine has them meet a real full disk."""

import random
from contextlib import aclosing

import pytest

from pubsub_proxy.log import gramine_files
from pubsub_proxy.log.disk_space import DiskSpace
from pubsub_proxy.log.gramine_files import GramineFiles, size_of
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.log.store import Room, StoreFailed
from pubsub_schemas.limits import KIB, MIB
from support.stores import asynchronous


class Disk:
    """Stands in for the scratch file, and for the clock."""

    def __init__(self, folder, monkeypatch):
        self.free_bytes, self.now_s, self.checks = 100 * MIB, 0.0, 0
        monkeypatch.setattr(gramine_files, "has_room_for", self._has_room_for)
        self.files = GramineFiles([folder / "log"], folder / "scratch", lambda: self.now_s)

    def _has_room_for(self, size, _):
        self.checks += 1
        return size < self.free_bytes


@pytest.fixture
def disk(tmp_path, monkeypatch):
    return Disk(tmp_path, monkeypatch)


def test_a_run_of_writes_shares_a_few_checks(disk):
    assert all(disk.files.can_grow_to(n * 10 * KIB) for n in range(400))
    assert disk.checks == 2


@pytest.mark.parametrize("seconds", [1, -1])  # The host's clock can go back.
def test_space_is_checked_again_after_a_second(disk, seconds):
    assert disk.files.can_grow_to(KIB)
    disk.free_bytes, disk.now_s = 0, seconds
    assert not disk.files.can_grow_to(KIB)


def test_the_last_of_the_space_is_used_though_there_is_none_to_spare(disk):
    disk.free_bytes = 2 * MIB
    assert disk.files.can_grow_to(2000 * KIB)
    assert not disk.files.can_grow_to(2100 * KIB)


@asynchronous
async def test_a_write_that_has_no_space_never_reaches_sqlite(disk, tmp_path):
    async with aclosing(SqliteStore(tmp_path / "log.sqlite", under_gramine=True)) as store:
        disk.free_bytes = 2 * MIB
        with pytest.raises(StoreFailed) as refusal:
            await store.append(1, bytes(MIB))
        assert (refusal.value.code, store.room) == ("log_full", Room.RESERVE)
        assert size_of(tmp_path / "log.sqlite-wal") < MIB
        await store.append(1, b"a revocation")


@asynchronous
async def test_an_idle_store_notices_that_the_disk_has_filled(disk, tmp_path, monkeypatch):
    async with aclosing(SqliteStore(tmp_path / "log.sqlite", under_gramine=True)) as store:
        with monkeypatch.context() as patch:
            patch.setattr(DiskSpace, "resize_step", lambda *_: False)  # Its disk is the real one.
            disk.free_bytes = 0
            await store.maintain(0)
            disk.free_bytes = 100 * MIB
        assert store.room is Room.RESERVE
        await store.maintain(0)
        assert store.room is Room.AMPLE


@pytest.mark.parametrize("sizes", [[90, 300], [1300, 2100, 4000], [200, 50 * KIB, 2 * MIB]])
@asynchronous
async def test_the_files_never_outgrow_the_space_that_was_asked_for(tmp_path, monkeypatch, sizes):
    files, asked = [tmp_path / "log.sqlite", tmp_path / "log.sqlite-wal"], [MIB]

    def can_grow_to(_, total_bytes):
        assert sum(map(size_of, files)) <= asked[-1]
        asked.append(total_bytes)
        return True

    monkeypatch.setattr(GramineFiles, "can_grow_to", can_grow_to)
    chance, count = random.Random(7), 40 if max(sizes) > MIB else 600
    async with aclosing(SqliteStore(files[0], under_gramine=True)) as store:
        asked.append(MIB)  # To create the tables takes less than the margin for Gramine's journals.
        for number in range(1, count + 1):
            await store.append(number, bytes(chance.choice(sizes)))
            if number % (count // 2) == 0:
                await store.save_checkpoint(number, [bytes(chance.choice(sizes))] * 3)
                await store.trim(number - 5)
    assert len(asked) > count
