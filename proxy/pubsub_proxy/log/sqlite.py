"""The store for one machine: a SQLite file that one process owns."""

from __future__ import annotations

import asyncio
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from pubsub_proxy.log.store import LostRace, StoreFailed

FORMAT = 1

T = TypeVar("T")

_PRAGMAS = (
    # Before WAL, which then needs no shared memory. The lock also keeps a second broker out.
    "locking_mode = EXCLUSIVE",
    "journal_mode = WAL",
    "synchronous = FULL",  # In WAL mode, anything less does not sync at each commit.
    "fullfsync = ON",  # On macOS a plain fsync stops at the drive's cache.
    "wal_autocheckpoint = 250",  # A commit waits for a checkpoint; the default's are 4 x as long.
)
_CREATE = f"""
    BEGIN;
    CREATE TABLE records (number INTEGER PRIMARY KEY, sealed BLOB NOT NULL);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
_APPEND = """
    INSERT INTO records SELECT :number, :sealed
    WHERE (SELECT coalesce(max(number), 0) FROM records) = :number - 1
"""
_READ = "SELECT CAST(sealed AS BLOB) FROM records WHERE number >= ? ORDER BY number"


class SqliteStore:
    def __init__(self, path: Path) -> None:
        # SQLite would make the file readable by all. Its WAL takes the same mode as the file.
        if not path.exists():
            os.close(os.open(path, os.O_CREAT, 0o600))
        self._database = _connect(path)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="log")

    async def append(self, number: int, blob: bytes) -> None:
        row = {"number": number, "sealed": blob}
        if not await self._run(lambda: self._database.execute(_APPEND, row).rowcount):
            raise LostRace

    async def read(self, first: int, bytes_wanted: int) -> list[bytes]:
        def select() -> list[bytes]:
            blobs, size = [], 0
            with closing(self._database.execute(_READ, [first])) as rows:
                for (blob,) in rows:
                    blobs.append(blob)
                    size += len(blob)
                    if size >= bytes_wanted and len(blobs) >= 2:
                        break
            return blobs

        return await self._run(select)

    async def aclose(self) -> None:
        await self._run(self._database.close)
        self._thread.shutdown()

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except sqlite3.Error as error:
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
            raise StoreFailed(
                f"another broker has {path}", "stop it, or use another --dir"
            ) from None
        raise StoreFailed(f"cannot open {path} ({error})", "check the file") from None
    if version > FORMAT:
        database.close()
        raise StoreFailed(f"{path} has format {version}", "upgrade pubsub-sgx")
    return database
