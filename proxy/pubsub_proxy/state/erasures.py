"""The command that erases events. See `state.commands`."""

from __future__ import annotations

from pubsub_proxy.log import entries
from pubsub_proxy.state import quotas
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Usage
from pubsub_schemas.identity import Owner


def erase(
    by: Owner, erasure_id: str, filter_text: str, state: State, pending: PendingRecord
) -> int:
    """Hides the org's events so far that match, and returns the time of that."""
    pending.check_room(len(filter_text))
    usage, count_max = state.erasure_tables.of(by.org).usage, state.limits.max_erasures
    fix = "wait until retention has dropped the events of earlier ones"
    growth = Usage.of([filter_text])
    quotas.reserve("erasures", by.org, usage, growth, count_max, state, pending, fix)
    # The position of an event, and not of this record, so that trimming that event ends it.
    through = pending.position if pending.events else state.retention.last_event
    entry = entries.Erased(pending.time_ns, *by, erasure_id, filter_text, through)
    pending.add(entry, len(filter_text))
    return entry.time_ns
