"""Works out what a restore is about to write, and the access that will follow from it."""

from __future__ import annotations

from typing import NamedTuple

from pubsub_proxy.backup import mqtt_sessions
from pubsub_proxy.backup.extended_log import extend
from pubsub_proxy.backup.newer_state import NewerLog, OpenLog, read_newer, state_of
from pubsub_proxy.backup.revocations import Kept, in_order, revocations
from pubsub_proxy.log import levels
from pubsub_proxy.log.store import Source
from pubsub_proxy.state.state import State


class Comparison(NamedTuple):
    """What came of reading a newer log."""

    place: str
    last: int  # The number of its last record,
    time_ns: int  # and the time of the last entry that could be read.
    kept: list[Kept]
    doubts: list[str]  # Why access may be open again all the same.


class Review(NamedTuple):
    source: Source  # The backup's records, and then those that the restore adds.
    state: State  # After all of those.
    comparison: Comparison | None


async def review(
    backup: OpenLog, newer: NewerLog | None, other_doubts: list[str], now_ns: int
) -> Review:
    state = await state_of(backup)
    kept, comparison = list[Kept](), None
    if newer is not None:
        theirs, last, doubts = await read_newer(newer, backup, state)
        # The log's time never falls, so take the earlier in case either clock is ahead.
        kept = revocations(state, theirs, min(now_ns, theirs.time_ns))
        kept += mqtt_sessions.outdated(state, theirs)
        comparison = Comparison(newer.place, last, theirs.time_ns, kept, doubts + other_doubts)
    entries = [*mqtt_sessions.releases(state), *(e for each in kept for e in each.entries)]
    level = max((each.level for each in kept), default=levels.FIRST)
    source = await extend(backup, state, in_order(entries, state.time_ns), level)
    return Review(source, state, comparison)
