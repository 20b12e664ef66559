"""Writes the record that ends a throttled stream's window, when nobody else has written one.

The clock alone cannot end a window: an event that is dated within it may still be on its way to the
log, through this proxy or another. Entries' times rise, so after a later entry there can be none.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from functools import partial
from typing import NoReturn

from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.log import entries
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import Unavailable


class WindowEnds:
    def __init__(self, log_writer: LogWriter) -> None:
        self._log_writer = log_writer
        self._wanted: dict[str, int] = {}  # By subscribing org: the earliest end that it waits for.
        self._has_work = asyncio.Event()

    def request(self, stream: Stream) -> None:
        """A stream asks again every second, until the log has a record after its window."""
        end_ns = stream.scan.first_end_ns if stream.scan else None
        assert end_ns is not None
        self._wanted[stream.org] = min(end_ns, self._wanted.get(stream.org, end_ns))
        self._has_work.set()

    async def run(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            wanted, self._wanted = self._wanted, {}
            with suppress(Unavailable):  # The log writer has logged it.
                await self._log_writer.submit(partial(end_windows, wanted), None)


def end_windows(wanted: dict[str, int], state: State, pending: PendingRecord) -> None:
    """Adds an entry if that ends a window which no entry has ended, whichever proxy wrote it."""
    log_time_ns = pending.entries[-1].time_ns if pending.entries else state.time_ns
    for org, end_ns in wanted.items():
        if log_time_ns < end_ns <= pending.time_ns:
            with suppress(Unavailable):
                # While the disk is full, this draws on an allowance that is apart from the org's
                # others, so windows cannot use up what the org needs to revoke access.
                pending.require(f"*windows {org}")
                # A heartbeat of no proxy changes nothing, and every feature level can hold one.
                pending.add(entries.LeasesChanged(pending.time_ns, "", "", "", [], []))
                return
