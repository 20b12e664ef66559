"""The commands that begin, change and end MQTT sessions. See `state.commands` for their rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pubsub_proxy.log import entries
from pubsub_proxy.state.mqtt_sessions import SessionSubscription, StoredSession, session_key
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.quotas import reserve
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Usage
from pubsub_schemas.errors import OverQuota, Unavailable
from pubsub_schemas.identity import Owner


class Holder(NamedTuple):
    """One connection of a session."""

    owner: Owner
    client_id: str
    connection: str


class Progress(NamedTuple):
    """How far a client has come. The fields are those of a `StoredSession`."""

    position: int
    retained_number: int
    sent: int


class Resumed(NamedTuple):
    progress: Progress
    subscriptions: list[SessionSubscription]
    expiry_s: int  # As it was before this connection.


def connect(
    holder: Holder, clean_start: bool, expiry_s: int, state: State, pending: PendingRecord
) -> Resumed | None:
    """Makes this the session's connection. Returns what it goes on with, if it was present."""
    (owner, client_id, connection), sessions = holder, state.mqtt_sessions
    claim(owner, [client_id], pending)
    old, resumed = sessions.find(owner, client_id), None
    if old is not None and not clean_start:
        resumed = _resumed(owner, old, state, pending)
    if old is None and expiry_s:
        table, count_max = ("mqtt_sessions", owner.org), state.limits.max_mqtt_sessions
        if sessions.count_by_org[owner.org] + pending.growth(table).items >= count_max:
            problem = f"your org has {count_max} persistent MQTT sessions already"
            raise OverQuota(problem, "end some with a clean start, or let them expire sooner")
        pending.grow(table, Usage(items=1))
    position = None if resumed else pending.position
    entry = entries.MqttConnected(
        pending.time_ns, *owner, client_id, connection, expiry_s, position
    )
    pending.add(entry, len(client_id))
    return resumed


def subscribe(
    holder: Holder,
    put: list[SessionSubscription],
    removed: list[str],
    state: State,
    pending: PendingRecord,
) -> None:
    owner, client_id, _ = holder
    tables, key = state.mqtt_sessions.subscription_tables, session_key(owner, client_id)
    pending.check_room((usage := tables.usage_of(put)).size)
    check_held(holder, state, pending)
    table, count_max = tables.of(key), state.limits.max_mqtt_subscriptions
    replaced = table.among([*(each.id for each in put), *removed])
    growth = usage.plus(tables.usage_of(replaced.values()), -1)
    reserve("subscriptions", key, table.usage, growth, count_max, state, pending)
    rows, removed = [(*each,) for each in put], list(table.among(removed))
    entry = entries.MqttSubscribed(pending.time_ns, *owner, client_id, rows, removed)
    pending.add(entry, usage.size + sum(map(len, removed)))


def save(saves: Sequence[tuple[Holder, Progress]], state: State, pending: PendingRecord) -> None:
    """Stores the progress of connections that go on."""
    for holder, _ in saves:
        claim(holder.owner, [holder.client_id], pending)
    for holder, (position, number, _) in saves:
        if session := _holds(holder, state):
            saved = session._replace(position=position, retained_number=number)
            _add_saved(holder.owner, saved, pending)


def disconnect(
    holder: Holder, progress: Progress, expiry_s: int, state: State, pending: PendingRecord
) -> None:
    """The session's expiry interval begins. With none, the session ends."""
    claim(holder.owner, [holder.client_id], pending)
    if session := _holds(holder, state):
        _add_saved(holder.owner, session._replace(expiry_s=expiry_s, **progress._asdict()), pending)


def sweep(
    owner: Owner,
    client_ids: list[str],
    is_abandoned: Callable[[Owner, StoredSession], bool],
    state: State,
    pending: PendingRecord,
) -> None:
    """Ends those that have expired, and disconnects those that no proxy serves any more."""
    claim(owner, client_ids, pending)
    for session in state.mqtt_sessions.sessions.of(owner).among(client_ids).values():
        if session.has_expired(pending.now_ns):
            _add_saved(owner, session._replace(expiry_s=0), pending)
        elif is_abandoned(owner, session):
            _add_saved(owner, session._replace(sent=pending.position), pending)


def check_held(holder: Holder, state: State, pending: PendingRecord) -> None:
    """Raises unless that connection has the session, and keeps it for the rest of this record."""
    claim(holder.owner, [holder.client_id], pending)
    if not _holds(holder, state):
        raise Unavailable("another connection has taken the session over", "connect again")


def _resumed(
    owner: Owner, old: StoredSession, state: State, pending: PendingRecord
) -> Resumed | None:
    subscriptions = state.mqtt_sessions.subscriptions(owner, old.id).snapshot()
    has_gap = subscriptions and old.position < state.retention.log_start.last_event
    if has_gap or not old.expiry_s or old.has_expired(pending.now_ns):
        return None
    sent = pending.position if old.sent is None else old.sent
    return Resumed(Progress(old.position, old.retained_number, sent), subscriptions, old.expiry_s)


def _holds(holder: Holder, state: State) -> StoredSession | None:
    session = state.mqtt_sessions.find(holder.owner, holder.client_id)
    is_held = session and session.is_connected and session.connection == holder.connection
    return session if is_held else None


def claim(owner: Owner, client_ids: list[str], pending: PendingRecord) -> None:
    pending.claim(("mqtt_sessions", owner), client_ids)


def _add_saved(owner: Owner, session: StoredSession, pending: PendingRecord) -> None:
    fields = session.id, session.expiry_s, session.position, session.retained_number, session.sent
    pending.add(
        entries.MqttSessionSaved(pending.time_ns, owner.org, owner.name, *fields), session.size
    )
