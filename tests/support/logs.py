"""Logs written record by record, and the commands that read them."""

from __future__ import annotations

import asyncio
import sqlite3
import subprocess
from contextlib import aclosing, closing

from pubsub_proxy.app.settings import Settings
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log import entries, positions
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.checkpoints import Checkpoint
from pubsub_proxy.log.cursors import Cursors
from pubsub_proxy.log.sqlite import SqliteStore, mark_of
from pubsub_proxy.state import snapshot
from pubsub_proxy.state.applying import apply_record
from pubsub_proxy.state.state import State
from support.broker import COMMAND, WAIT_S
from support.tenant import Result


def run(*arguments):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=WAIT_S)
    return Result(done.returncode, done.stdout, done.stderr)


def summary(*arguments):
    """Runs a command that must succeed, and gives the rows under its first line."""
    result = run(*arguments)
    assert result.status == 0, result.stderr
    rows = (line.split(":", 1) for line in result.stdout.splitlines()[1:])
    return {name: value.strip() for name, value in rows}


def sql(folder, statement, *values):
    """As a host would, it also removes the mark that would expose a log made shorter."""
    mark_of(folder / "log.sqlite").unlink(missing_ok=True)
    with closing(sqlite3.connect(folder / "log.sqlite")) as database, database:
        return database.execute(statement, values).fetchall()


def record_of(broker, cursor):
    cursors = Cursors(Folder(broker.dir).log_keys().cursor_key)
    return positions.split(cursors.decode(cursor, "cursor").position)[0]


class Writer:
    """Writes what a proxy would, but at the moments that a test picks."""

    def __init__(self, store, keys):
        self.log = Log(store, keys)
        self._state = State(Settings())
        self._digests = {}

    async def publish(self, count):
        for _ in range(count):
            await self._append(entries.Published, 1, 2, None, None, None, events=[b"{}"])

    async def checkpoint(self):
        log = self.log
        checkpoint = Checkpoint(log.head_number, log.head_digest, snapshot.capture(self._state))
        size = await log.save_checkpoint(checkpoint)
        await self._append(entries.Checkpointed, checkpoint.number, size)

    async def trim(self, through):
        await self._append(entries.Trimmed, through, self._digests[through].hex(), 0)
        await self.log.store.trim(through)

    async def fill(self):
        """Records 4 to 10 are retained, with 5 events. The checkpoint is after record 6."""
        await self.publish(6)
        await self.checkpoint()
        await self.trim(3)
        await self.publish(2)

    async def _append(self, kind, *fields, events=()):
        entry = kind(self._state.time_ns + 10**9, "acme", "ann", *fields)
        record = await self.log.append([entry], list(events))
        apply_record(self._state, record)
        self._digests[record.number] = record.digest


def written(path, write=Writer.fill):
    """A broker's folder, with keys that are new unless it had some."""
    folder = Folder(path)
    folder.fill()

    async def write_log():
        async with aclosing(SqliteStore(folder.log)) as store:
            return await write(Writer(store, folder.log_keys()))

    asyncio.run(write_log())
    return path
