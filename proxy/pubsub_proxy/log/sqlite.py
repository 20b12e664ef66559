"""The store for one machine: a SQLite file that one process owns."""

from __future__ import annotations

import asyncio
import os
import shutil
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar

from pubsub_proxy.log.store import Gone, LostRace, StoreFailed
from pubsub_schemas.limits import KIB, MIB

FORMAT = 1

T = TypeVar("T")

_PRAGMAS = (
    # Before WAL, which then needs no shared memory. The lock also keeps a second broker out.
    "locking_mode = EXCLUSIVE",
    "journal_mode = WAL",
    "synchronous = FULL",  # In WAL mode, anything less does not sync at each commit.
    "fullfsync = ON",  # On macOS a plain fsync stops at the drive's cache.
    "wal_autocheckpoint = 250",  # A commit waits for a checkpoint; the default's are 4 x as long.
    "secure_delete = OFF",  # Some builds overwrite what is deleted, which doubles all writing.
)
_CREATE = f"""
    BEGIN;
    CREATE TABLE records (number INTEGER PRIMARY KEY, sealed BLOB NOT NULL);
    CREATE TABLE checkpoints (
        number INTEGER, part INTEGER, sealed BLOB NOT NULL, UNIQUE (number, part)
    );
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
_LAST = "SELECT max(number) FROM records"
_APPEND = f"""
    INSERT INTO records SELECT :number, :sealed WHERE coalesce(({_LAST}), :before) = :number - 1
"""
_READ = "SELECT number, CAST(sealed AS BLOB) FROM records WHERE number >= ? ORDER BY number"
_SIZES = "SELECT number, length(sealed) FROM records WHERE number <= ? ORDER BY number LIMIT 5000"
# Part 0 is written last, so a checkpoint that has it is whole.
_CHECKPOINT = "SELECT max(number) FROM checkpoints WHERE part = 0"
_PARTS = f"""
    SELECT CAST(sealed AS BLOB) FROM checkpoints WHERE number = ({_CHECKPOINT}) ORDER BY part
"""
_STALE_PARTS = f"DELETE FROM checkpoints WHERE number IS NOT ({_CHECKPOINT})"

_TRIM_STEP_BYTES = 4 * MIB  # Commits pass between the steps.
# Kept free, beside room for a checkpoint: this much, or a tenth of a disk that is small.
_RESERVE_BYTES = 64 * MIB
_ROOM_CHECK_BYTES = 256 * KIB


class InUse(StoreFailed):
    """Another process has the file."""


class SqliteStore:
    shared = False

    def __init__(self, path: Path) -> None:
        # SQLite would make the file readable by all. Its WAL takes the same mode as the file.
        if not path.exists():
            os.close(os.open(path, os.O_CREAT, 0o600))
        self._path = path
        self._database = _connect(path)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="log")
        self._before_first = 0
        self._checkpoint_bytes = self._unchecked_bytes = 0
        self._appended = asyncio.Event()
        self.heard = 0
        self.has_room = True

    async def last(self) -> int:
        self.heard = await self._run(self._look)
        return self.heard

    async def wait_for(self, number: int) -> None:
        while self.heard < number:
            self._appended.clear()
            await self._appended.wait()

    async def take_turn(self) -> None:
        """There is no other writer."""

    async def append(self, number: int, blob: bytes) -> None:
        def insert() -> int:
            row = {"number": number, "sealed": blob, "before": self._before_first}
            inserted = self._database.execute(_APPEND, row).rowcount
            self._unchecked_bytes += len(blob)
            if self._unchecked_bytes > _ROOM_CHECK_BYTES:
                self._check_room()
            return inserted

        if not await self._run(insert):
            raise LostRace
        self.heard = number
        self._appended.set()

    async def read(self, first: int, bytes_wanted: int) -> list[bytes]:
        def select() -> list[bytes]:
            blobs: list[bytes] = []
            size = 0
            with closing(self._database.execute(_READ, [first])) as rows:
                for number, blob in rows:
                    if number != first + len(blobs):
                        break
                    blobs.append(blob)
                    size += len(blob)
                    if size >= bytes_wanted and len(blobs) >= 2:
                        break
            return blobs

        if not (blobs := await self._run(select)):
            raise Gone
        return blobs

    async def begin_at(self, number: int) -> None:
        self._before_first = number - 1

    async def trim(self, through: int) -> None:
        def step() -> bool:
            last = size = 0
            with closing(self._database.execute(_SIZES, [through])) as rows:
                for last, more in rows:  # noqa: B007
                    if (size := size + more) >= _TRIM_STEP_BYTES:
                        break
            return bool(last) and self._execute("DELETE FROM records WHERE number <= ?", last) > 0

        while await self._run(step):
            pass

    async def save_checkpoint(self, number: int, parts: list[bytes]) -> None:
        if number <= await self._run(lambda: self._value(_CHECKPOINT)):
            return
        insert = partial(self._execute, "INSERT INTO checkpoints VALUES (?, ?, ?)", number)
        await self._run(partial(self._execute, _STALE_PARTS))
        for i in reversed(range(len(parts))):
            await self._run(partial(insert, i, parts[i]))
        await self._run(partial(self._execute, _STALE_PARTS))
        self._checkpoint_bytes = sum(map(len, parts))

    async def load_checkpoint(self) -> list[bytes]:
        parts = await self._run(lambda: [part for (part,) in self._database.execute(_PARTS)])
        self._checkpoint_bytes = sum(map(len, parts))
        return parts

    async def aclose(self) -> None:
        await self._run(self._database.close)
        self._thread.shutdown()

    def _look(self) -> int:
        self._check_room()
        return self._value(_LAST)

    def _check_room(self) -> None:
        disk = shutil.disk_usage(self._path.parent)
        # Trimming does not shrink the file. It frees pages within it.
        reusable = self._value("PRAGMA freelist_count") * self._value("PRAGMA page_size")
        reserve = min(_RESERVE_BYTES, disk.total // 10) + self._checkpoint_bytes
        self.has_room, self._unchecked_bytes = disk.free + reusable >= reserve, 0

    def _execute(self, statement: str, *values: object) -> int:
        return self._database.execute(statement, values).rowcount

    def _value(self, query: str) -> int:
        return int(self._database.execute(query).fetchone()[0] or 0)

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except (sqlite3.Error, OSError) as error:
            raise StoreFailed(f"the log failed ({error})", "try again later") from error


def _connect(path: Path) -> sqlite3.Connection:
    database = None
    try:
        database = sqlite3.connect(path, timeout=1, isolation_level=None, check_same_thread=False)
        for pragma in _PRAGMAS:
            database.execute(f"PRAGMA {pragma}")
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version == 0:
            database.executescript(_CREATE)
    except sqlite3.Error as error:
        if database is not None:
            database.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InUse(f"another broker has {path}", "stop it, or use another --dir") from None
        raise StoreFailed(f"cannot open {path} ({error})", "check the file") from None
    if version > FORMAT:
        database.close()
        raise StoreFailed(f"{path} has format {version}", "upgrade pubsub-sgx")
    return database
