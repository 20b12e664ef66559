"""The command that publishes a run of one MQTT client's messages, as one entry."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pubsub_proxy.log import entries, messages
from pubsub_proxy.state import commands
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Usage
from pubsub_schemas.errors import BrokerError, OverQuota
from pubsub_schemas.identity import Owner

Encoded = tuple[bytes, str | None]  # A message's line, and its topic if it is retained.


class Stored(NamedTuple):
    accepted: int  # How many of the first messages are in the log.
    refusal: BrokerError | None = None  # Why the next one is not, if there is a next one.


def publish(
    owner: Owner, encoded: Sequence[Encoded], state: State, pending: PendingRecord
) -> Stored:
    """Stores the messages up to the first that would pass the quota of retained topics."""
    known, growth = state.retained.of(owner.org), ("retained", owner.org)
    topics_free = state.limits.max_retained_topics - len(known) - pending.growth(growth).items
    retained, new, count = list[tuple[int, str, int]](), set[str](), len(encoded)
    for index, (_, topic) in enumerate(encoded):
        if topic is None:
            continue
        if topic not in known and topic not in new:
            if len(new) >= topics_free:
                count = index
                break
            new.add(topic)
        retained.append((index, topic, known[topic].record if topic in known else 0))
    if count:
        lines = b"\n".join([line for line, _ in encoded[:count]])
        pending.check_room(len(lines))
        commands.check_publishable(owner, None, state, pending)
        fields = pending.time_ns, *owner, count, len(lines), None, None, None
        if retained:
            entry = entries.PublishedRetained(*fields, retained)
            pending.add(entry, entry.extra_bytes)
            pending.grow(growth, Usage(len(new)))
        else:
            pending.add(entries.Published(*fields), level=messages.LEVEL)
        pending.add_events(lines, count)
    return Stored(count, _too_many_topics(state) if count < len(encoded) else None)


def _too_many_topics(state: State) -> OverQuota:
    problem = f"your org has retained messages on {state.limits.max_retained_topics} topics"
    fix = "wait for retention to drop some, or have `max_retained_topics` raised"
    return OverQuota(problem, fix, code="too_many_retained")
