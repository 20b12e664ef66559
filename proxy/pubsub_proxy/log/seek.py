"""Finds places in the log by time. Entries' times rise with their positions, once corrected."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence

from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.positions import position_of
from pubsub_proxy.log.records import Record
from pubsub_proxy.log.rewinds import Rewind, corrected_time

Read = Callable[[int], Awaitable[list[Record]]]  # As `Log.read`.


async def position_at(log: Log, time_ns: int, read: Read | None = None) -> int:
    """A position that parts the retained events up to that time from the later ones."""
    # No entry in a record up to `low` is later than the time, and every entry past `high` is.
    low, high = log.start.number, log.head_number
    while low < high:
        middle = (low + high + 1) // 2
        records = await timed_records(read or log.read, middle, high)
        if not records or _is_later(records[0], 0, time_ns, log.rewinds):
            high = middle - 1
        elif (found := before_first_later(records, time_ns, log.rewinds)) is not None:
            return found
        else:
            low = records[-1].number
    return position_of(low)


async def timed_records(read: Read, first: int, last: int) -> list[Record]:
    """The next few records in that range that have an entry, and so a time. Empty if none has."""
    while first <= last:
        records = await read(first)
        if timed := [each for each in records if each.entries and each.number <= last]:
            return timed
        first += len(records)
    return []


def before_first_later(
    records: Iterable[Record], time_ns: int, rewinds: Sequence[Rewind], after: int = 0
) -> int | None:
    """The position just before the first event past `after` that is later than the time, if any."""
    for record in records:
        if record.entries and _is_later(record, -1, time_ns, rewinds):
            for entry, position, _ in record.publications():
                is_later = corrected_time(rewinds, record.number, entry.time_ns) > time_ns
                if is_later and position + entry.count - 1 > after:
                    return max(after, position - 1)
    return None


def time_after(records: Iterable[Record], position: int, rewinds: Sequence[Rewind]) -> int:
    """The latest time that these records show no event past the position to be earlier than."""
    time_ns = 0
    for record in records:
        if position_of(record.number) > position:
            for entry, first, _ in record.publications():
                if first + entry.count - 1 > position:
                    return corrected_time(rewinds, record.number, entry.time_ns)
        if record.entries:
            time_ns = corrected_time(rewinds, record.number, record.entries[-1].time_ns)
    return time_ns


def _is_later(record: Record, index: int, time_ns: int, rewinds: Sequence[Rewind]) -> bool:
    return corrected_time(rewinds, record.number, record.entries[index].time_ns) > time_ns
