"""Reads the state of a log that is newer than a backup, as far as that log is still readable.

Only records that open with the log's keys count. Whatever may be missing from the result is named
in `doubts`, since it may have been a revocation.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import NamedTuple

from pubsub_proxy.backup.survey import next_retained
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log import entries, records
from pubsub_proxy.log.chain import RecordMissing, blob_at, open_records, read_blobs
from pubsub_proxy.log.checkpoints import open_checkpoint
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sealing import LogDamaged, Sealer
from pubsub_proxy.log.store import Source, StoreFailed
from pubsub_proxy.state import snapshot
from pubsub_proxy.state.applying import apply_record
from pubsub_proxy.state.model import Action, StoredErasure
from pubsub_proxy.state.settings import StateSettings
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import Invalid, NotFound
from pubsub_schemas.times import format_time

_NO_TAGS_OR_VALUES = '{{"since":{},"tags":[],"values":{{}}}}'


class OpenLog(NamedTuple):
    source: Source
    keys: LogKeys


class NewerLog(NamedTuple):
    log: OpenLog
    place: str  # Where it is, in words for messages.
    folder: Folder | None = None  # Its broker's, with the settings and keys.
    has_lost_its_end: bool = False  # By the high-water mark beside it.


class NewerState(NamedTuple):
    state: State
    last: int  # The number of its log's last record.
    doubts: list[str]


class _Unreadable(NamedTuple):
    first: int
    last: int
    fault: LogDamaged  # Of the first.


async def state_of(log: OpenLog) -> State:
    """The state after the last record. Raises LogDamaged unless it can be read in full."""
    state, number = await _checkpointed_state(log)
    sealer, last = Sealer(log.keys), await log.source.last()
    while number < last:
        blobs = await read_blobs(log.source, number + 1)
        for record in open_records(sealer, number + 1, blobs, None):
            apply_record(state, record)
        number += len(blobs)
    return state


async def read_newer(newer: NewerLog, backup: OpenLog, backup_state: State) -> NewerState:
    log, doubts = newer.log, list[str]()
    last, backup_last = await log.source.last(), await backup.source.last()
    is_fork = await _is_fork(log, backup, min(last, backup_last))
    if last < backup_last and not is_fork:
        problem = f"it ends at record {last}, and the backup at {backup_last}"
        raise Invalid(newer.place, problem, "name a log that is newer than the backup")
    if is_fork:
        doubts.append(
            "it does not continue the backup's history, so what only the backup grants counts as "
            "withdrawn, and an erasure may also hide events that only the backup has"
        )
    if newer.has_lost_its_end:
        doubts.append(f"it has lost the records after {last}")

    state, number = None, 0
    with suppress(LogDamaged, StoreFailed):  # The records may tell all that a checkpoint would.
        state, number = await _checkpointed_state(log)
    if state is None or (number < backup_last and not is_fork):
        state, number = await state_of(backup), backup_last

    erasures: list[entries.Erased] = []
    async for item in _readable(log, min(number, backup_last) + 1, last):
        if isinstance(item, _Unreadable):
            if item.last > number:  # The state that it began with covers the earlier ones.
                doubts.append(_about(item, max(item.first, number + 1)))
            continue
        erasures += (each for each in item.entries if isinstance(each, entries.Erased))
        if item.number > number:
            _apply_leniently(state, item)
    # The state drops an erasure along with the last of its events, but the backup may have those.
    for each in erasures:
        state.erasure_tables.put(each.org, StoredErasure(each.id, each.filter, each.through))
    doubts += _forgotten_erasures(backup_state, state, backup_last)
    has_rewind = any(each.number > backup_last for each in state.retention.rewinds)
    if has_rewind or (state.time_ns < backup_state.time_ns and not is_fork):
        doubts.append("its time was rewound, so a `since` or `until` may cover other events now")
    return NewerState(state, last, doubts)


async def _checkpointed_state(log: OpenLog) -> tuple[State, int]:
    """The checkpoint's state and its record's number. Without one, the state before record 1."""
    state, number = State(StateSettings()), 0
    if parts := await log.source.load_checkpoint():
        number, _, contents = open_checkpoint(log.keys, parts)
        snapshot.restore(state, contents)
    return state, number


async def _is_fork(log: OpenLog, backup: OpenLog, number: int) -> bool:
    """Whether both have a genuine record of that number, and those differ."""
    ours, theirs = await blob_at(backup.source, number), await blob_at(log.source, number)
    if ours is None or theirs is None or ours == theirs:
        return False
    try:
        next(open_records(Sealer(log.keys), number, [theirs], None))
    except LogDamaged:
        return False
    return True


async def _readable(
    log: OpenLog, first: int, last: int
) -> AsyncIterator[records.Record | _Unreadable]:
    """Yields each record that opens, and one item for each run of those that do not."""
    run: _Unreadable | None = None
    async for item in _each_record(log, first, last):
        if isinstance(item, _Unreadable):
            run = run._replace(last=item.last) if run else item
            continue
        if run is not None:
            yield run
        run = None
        yield item
    if run is not None:
        yield run


async def _each_record(
    log: OpenLog, number: int, last: int
) -> AsyncIterator[records.Record | _Unreadable]:
    sealer, before = Sealer(log.keys), None
    while number <= last:
        try:
            blobs = await read_blobs(log.source, number)
        except RecordMissing as fault:
            following = await next_retained(log.source, number) if number < last else last + 1
            yield _Unreadable(number, following - 1, fault)
            number, before = following, None
            continue
        for blob in blobs[: last - number + 1]:
            try:
                [record] = open_records(sealer, number, [blob], before)
            except LogDamaged as fault:
                yield _Unreadable(number, number, fault)
                before = None
            else:
                yield record
                before = record.digest
            number += 1


def _about(run: _Unreadable, first: int) -> str:
    problem, _, _fix = run.fault.detail.partition("; ")
    numbers = f"record {first}" if first == run.last else f"records {first} to {run.last}"
    return f"its {numbers} cannot be read ({problem})"


def _apply_leniently(state: State, record: records.Record) -> None:
    """An entry may refer to a row that an unreadable record made. Deleting that needs no work."""
    for entry in record.entries:
        for each in [*_implied_by(entry, state), entry]:
            with suppress(KeyError, NotFound):
                apply_record(state, records.Record(record.number, record.digest, [each], b""))


def _implied_by(entry: entries.Entry, state: State) -> Iterator[entries.Entry]:
    """Stands in for the unreadable entry that a suspension or a lifted block builds on."""
    head = entry.time_ns, entry.org, entry.name
    match entry:
        case entries.PartnerPut(document=None) if entry.partner not in state.partners(entry.org):
            document = _NO_TAGS_OR_VALUES.format(entry.time_ns)
            yield entries.PartnerPut(*head, entry.partner, document, entry.suspended)
        case entries.Unblocked():
            block = state.blocks(entry.org).get(entry.target)
            if block is None or block.lifted:
                yield entries.Blocked(*head, entry.target)


def _forgotten_erasures(backup: State, newer: State, backup_last: int) -> Iterator[str]:
    """An erasure's filter goes with its record. The audit trail still says that there was one."""
    for org, trail in sorted(newer.audits.items()):
        if not backup.retention.by_org[org]:
            continue
        known = {each.target for each in backup.audit(org)} | newer.erasure_tables.of(org).keys()
        known_through = backup.audits[org].last_number if org in backup.audits else 0
        for each in trail.entries:
            is_later = int(each.id) > known_through or each.time_ns > backup.time_ns
            if each.action == Action.ERASURE_CREATE and is_later and each.target not in known:
                when = format_time(each.time_ns)
                yield f"it no longer has the filter of erasure {each.target}, by {org} at {when}"
        has_dropped_some = bool(trail.entries) and int(trail.entries[0].id) > known_through + 1
        if has_dropped_some and newer.retention.log_start.number > backup_last:
            yield f"it no longer tells whether {org} erased events soon after the backup"
