"""The store for one machine: a SQLite file that one process owns.

Beside `log.sqlite` are SQLite's own `log.sqlite-wal`, the `HighWaterMark` in `log.sqlite-mark`, and
the reserve of `DiskSpace` in `log.sqlite-reserve/`. Under Gramine, `GramineFiles` briefly makes
`log.sqlite-scratch`.
"""

from __future__ import annotations

import asyncio
import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pubsub_proxy.base.serial_thread import SerialThread
from pubsub_proxy.log.disk_space import DiskSpace
from pubsub_proxy.log.gramine_files import HOW_TO_RECOVER, GramineFiles, size_of
from pubsub_proxy.log.high_water_mark import HighWaterMark
from pubsub_proxy.log.store import Gone, LostRace, Room, StoreFailed
from pubsub_schemas.limits import KIB, MIB

FORMAT = 1

T = TypeVar("T")

_PAGE_BYTES = 4 * KIB  # SQLite's default.
_WAL_FRAME_BYTES = _PAGE_BYTES + 24
_WAL_PAGES = 250  # A commit may wait for a WAL checkpoint, so keep those short (default: 1000).
_PRAGMAS = (
    # Set first, so that the WAL needs no shared memory. The lock also keeps a second broker out.
    "locking_mode = EXCLUSIVE",
    "journal_mode = WAL",
    "synchronous = FULL",  # In WAL mode, anything less does not sync at each commit.
    "fullfsync = ON",  # On macOS a plain fsync stops at the drive's cache.
    f"wal_autocheckpoint = {_WAL_PAGES}",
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
# Python gives up the interpreter's lock to look up each named parameter, so these have no names.
# A record that would not follow the last becomes NULL, and is ignored for that. With `INSERT ...
# SELECT ... WHERE`, SQLite would first copy the record into a temporary table.
_APPEND = f"""
    INSERT OR IGNORE INTO records VALUES (?, CASE WHEN coalesce(({_LAST}), ?) = ? THEN ? END)
"""
_READ = "SELECT number, CAST(sealed AS BLOB) FROM records WHERE number >= ? ORDER BY number"
_READ_ONE = "SELECT CAST(sealed AS BLOB) FROM records WHERE number = ?"
_SIZES = "SELECT number, length(sealed) FROM records WHERE number <= ? ORDER BY number LIMIT ?"
_TRIM = "DELETE FROM records WHERE number <= ?"
# Part 0 is written last, so a checkpoint that has it is whole.
_CHECKPOINT = "SELECT max(number) FROM checkpoints WHERE part = 0"
_PARTS = f"""
    SELECT CAST(sealed AS BLOB) FROM checkpoints WHERE number = ({_CHECKPOINT}) ORDER BY part
"""
_STALE_PARTS = f"DELETE FROM checkpoints WHERE number IS NOT ({_CHECKPOINT})"

_TRIM_STEP_BYTES = 4 * MIB  # A trim is done in steps, so that commits can run in between.
_TRIM_STEP_ROWS = 5000
_TRIM_STEP_ROWS_WHEN_FULL = 100  # A delete may put a page in the WAL for each row.
_TREE_PAGES = 16  # At most what a write changes in B-trees and lists of free pages.
_REVOCATIONS_BYTES = 2 * MIB  # The part of the reserve for revocations: some thousands of them.
_ROOM_CHECK_BYTES = 256 * KIB

logger = logging.getLogger(__name__)


class InUse(StoreFailed):
    """Another process has the file."""


class SqliteStore:
    """A `Store`. All use of the database runs on one thread, off the event loop."""

    shared = False

    def __init__(self, path: Path, *, under_gramine: bool = False) -> None:
        self._wal = path.with_name(f"{path.name}-wal")
        self._space = DiskSpace(path.with_name(f"{path.name}-reserve"))
        self._gramine: GramineFiles | None = None
        if under_gramine:
            self._gramine = GramineFiles([path, self._wal], path.with_name(f"{path.name}-scratch"))
            if not self._make_room(self._gramine, size_of(path) + size_of(self._wal)):
                raise _disk_full()
        self._mark = HighWaterMark(mark_of(path))
        self._database = _open(path, self._mark)
        self._thread = SerialThread("log")
        self._before_first = 0  # The number that the first record of an empty file follows.
        self._unchecked_bytes = 0  # Appended since `room` was last worked out.
        self._appended = asyncio.Event()
        self.on_announcement: Callable[[bytes], None] = lambda _: None
        self.heard = 0
        self.room = Room.AMPLE
        self.headroom_bytes: float | None = None

    async def last(self) -> int:
        self.heard = await self._run(lambda: self._value(_LAST))
        return self.heard

    async def maintain(self, checkpoint_bytes: int) -> None:
        def step() -> bool:
            if self._gramine and self._gramine.has_failed():
                raise StoreFailed("a write to the log has failed", HOW_TO_RECOVER)
            if self._gramine and self._gramine.poll_finds_disk_full():
                self._space.found_full()
            # What the WAL holds has yet to be copied into the database, which may have to grow.
            reserve_bytes = _REVOCATIONS_BYTES + checkpoint_bytes + size_of(self._wal)
            if self._space.resize_step(reserve_bytes):
                if self._gramine:
                    self._gramine.forget()
                return True
            self._check_room()
            self._mark.flush()
            return False

        while await self._run(step):
            pass

    async def wait_for(self, number: int) -> None:
        while self.heard < number:
            self._appended.clear()
            await self._appended.wait()

    def writer_token(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()  # There is no other writer.

    async def announce(self, message: bytes) -> None:
        self.on_announcement(message)

    async def append(self, number: int, blob: bytes) -> None:
        def insert() -> int:
            row = number, self._before_first, number - 1, blob
            if inserted := self._write(_APPEND, row, len(blob), room_needed):
                self._mark.write(number)
            self._unchecked_bytes += len(blob)
            if self._unchecked_bytes > _ROOM_CHECK_BYTES:
                self._check_room()
            return inserted

        # The record's entries were admitted for this much room, so it must fail if there is less.
        room_needed = self.room
        if not await self._run(insert):
            raise LostRace
        self.heard = number
        self._appended.set()

    async def read(self, first: int, bytes_wanted: int) -> list[bytes]:
        def select() -> Generator[bytes, None, None]:
            with closing(self._database.execute(_READ, [first])) as rows:
                for expected, (number, blob) in enumerate(rows, first):
                    if number != expected:
                        return
                    yield blob

        if not (blobs := await self._run(partial(_take, select(), bytes_wanted))):
            raise Gone
        return blobs

    async def read_each(self, numbers: Sequence[int], bytes_wanted: int) -> list[bytes]:
        def select() -> Generator[bytes, None, None]:
            for number in numbers:
                if (row := self._database.execute(_READ_ONE, [number]).fetchone()) is None:
                    return
                yield row[0]

        return await self._run(partial(_take, select(), bytes_wanted))

    async def begin_at(self, number: int) -> None:
        self._before_first = number - 1

    async def trim(self, through: int) -> None:
        def step() -> bool:
            last = size = rewritten = 0
            count = _TRIM_STEP_ROWS if self.room is Room.AMPLE else _TRIM_STEP_ROWS_WHEN_FULL
            with closing(self._database.execute(_SIZES, [through, count])) as rows:
                for last, more in rows:  # noqa: B007
                    # Only B-tree pages are written, which are at least half full.
                    rewritten += min(2 * more, _PAGE_BYTES)
                    if (size := size + more) >= _TRIM_STEP_BYTES:
                        break
            return bool(last) and self._write(_TRIM, [last], rewritten) > 0

        while await self._run(step):
            pass

    async def save_checkpoint(self, number: int, parts: list[bytes]) -> None:
        if number <= await self._run(lambda: self._value(_CHECKPOINT)):
            return
        insert = partial(self._write, "INSERT INTO checkpoints VALUES (?, ?, ?)")
        drop_stale = partial(self._write, _STALE_PARTS, (), len(parts) * _PAGE_BYTES)
        await self._run(drop_stale)
        for i in reversed(range(len(parts))):
            await self._run(partial(insert, [number, i, parts[i]], len(parts[i])))
        await self._run(drop_stale)

    async def load_checkpoint(self) -> list[bytes]:
        return await self._run(lambda: [part for (part,) in self._database.execute(_PARTS)])

    async def aclose(self) -> None:
        await self._run(self._close)
        self._thread.close()
        self._mark.flush()

    def _close(self) -> None:
        # Closing copies the WAL into the database, which may have to grow for it.
        if (gramine := self._gramine) and (
            gramine.has_failed() or not self._make_room(gramine, self._size_after(0))
        ):
            logger.error("to close the log now could destroy it; %s", HOW_TO_RECOVER)
            threading.Event().wait()  # Any exit would close it.
        self._database.close()

    def _make_room(self, gramine: GramineFiles, total_bytes: int) -> bool:
        """Gives up as much of the reserve as it takes for the files to reach that size."""
        gramine.forget()
        while not gramine.can_grow_to(total_bytes):
            self._space.found_full()
            if not self._space.release():
                return False
        return True

    def _check_room(self) -> None:
        reusable = self._value("PRAGMA freelist_count") * self._value("PRAGMA page_size")
        space = self._space.left(reusable)
        self.room, self._unchecked_bytes = space.room, 0
        if self._gramine is None:  # Gramine reports a constant for the disk's free space.
            self.headroom_bytes = space.headroom_bytes

    def _write(
        self, statement: str, values: Any, size: int, room_needed: Room = Room.RESERVE
    ) -> int:
        """Gives the number of rows changed. On a full disk it draws on the reserve, if it may.

        `size` is about how many bytes the statement writes.
        """
        while True:
            try:
                if self._gramine is None or self._gramine.can_grow_to(self._size_after(size)):
                    return self._database.execute(statement, values).rowcount
            except sqlite3.Error as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                    raise
            self._space.found_full()
            self._check_room()
            if self.room < room_needed or not self._space.release():
                raise _disk_full()

    def _size_after(self, size: int) -> int:
        """A bound on the size of database and WAL after such a write and a WAL checkpoint."""
        pages = size // (_PAGE_BYTES - 4) + _TREE_PAGES  # Each links to the next in 4 bytes.
        new_pages = max(0, pages - self._value("PRAGMA freelist_count"))
        database = (self._value("PRAGMA page_count") + new_pages) * _PAGE_BYTES
        # The WAL is reused from its start after each checkpoint.
        wal, frames = size_of(self._wal), pages * _WAL_FRAME_BYTES
        return database + max(wal, min(wal, _WAL_PAGES * _WAL_FRAME_BYTES) + frames)

    def _value(self, query: str) -> int:
        return int(self._database.execute(query).fetchone()[0] or 0)

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await self._thread.run(work)
        except (sqlite3.Error, OSError) as error:
            raise StoreFailed(f"the log failed ({error})", "try again later") from error


def mark_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-mark")


def _disk_full() -> StoreFailed:
    return StoreFailed("the log's disk is full", "free some space", code="log_full")


def _take(selected: Generator[bytes, None, None], bytes_wanted: int) -> list[bytes]:
    """It ends at a damaged page, so that the records there count as missing and not as delayed."""
    blobs: list[bytes] = []
    try:
        with closing(selected):
            for blob in selected:
                blobs.append(blob)
                bytes_wanted -= len(blob)
                if bytes_wanted <= 0 and len(blobs) >= 2:
                    break
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_CORRUPT:
            raise
    return blobs


def _open(path: Path, mark: HighWaterMark) -> sqlite3.Connection:
    """Opens or creates the file, unless the log in it is known to have been longer."""
    if not path.exists() or not path.stat().st_size:
        mark.check(0)  # Now, since SQLite deletes the WAL of an empty database as stale.
        if not mark.path.exists():
            if path.exists():
                fix = "restore a backup, or delete the file to begin a new log"
                raise StoreFailed(f"{path} is empty, so any log that it held is lost", fix)
            mark.write(0)  # So a crash just after the next line is not taken for such a loss.
        # SQLite would make the file readable by all. Its WAL takes the same mode as the file.
        os.close(os.open(path, os.O_CREAT, 0o600))
    with ExitStack() as undo:
        database = undo.enter_context(closing(_connect(path)))
        try:
            mark.check(database.execute(_LAST).fetchone()[0] or 0)
        except sqlite3.Error as error:
            raise StoreFailed(f"cannot read {path} ({error})", "restore a backup") from None
        undo.pop_all()
    return database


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
