"""Copies a log into a new SQLite file."""

from __future__ import annotations

from contextlib import aclosing
from pathlib import Path

from pubsub_proxy.backup.survey import Survey, despite_trimming, verify, walk
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.log.store import Source


class _Copy(SqliteStore):
    async def extend(self, first: int, blobs: list[bytes]) -> None:
        """Appends the blobs with one sync, where `append` would take one for each."""

        def insert() -> None:
            with self._database as database:
                database.execute("BEGIN")
                database.executemany("INSERT INTO records VALUES (?, ?)", enumerate(blobs, first))

        await self._run(insert)

    async def finish(self) -> None:
        """Empties the WAL into the file. Closing does too, but does not report a full disk."""
        await self._run(lambda: self._value("PRAGMA wal_checkpoint(TRUNCATE)"))
        self._mark.remove()


async def copy_to_sqlite(source: Source, keys: LogKeys, path: Path) -> Survey:
    """Verifies as it goes. After a failure the file is incomplete, so give a temporary path."""

    async def attempt() -> Survey:
        async with aclosing(_empty_copy(path)) as copy:
            survey = await walk(source, keys, copy.extend)
            await copy.save_checkpoint(survey.checkpoint_number, survey.checkpoint_parts)
            await copy.trim(survey.log_start)
            if survey.first <= survey.log_start:  # Its counts include records just trimmed.
                survey = await verify(copy, keys)
            await copy.finish()
        return survey

    return await despite_trimming(attempt)


def _empty_copy(path: Path) -> _Copy:
    path.unlink(missing_ok=True)
    return _Copy(path)
