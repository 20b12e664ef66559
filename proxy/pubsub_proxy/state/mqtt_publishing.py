"""The commands by which an MQTT client publishes where its stored session has a say.

Those are messages at QoS 2, whose packet ids the session keeps, and wills that have been delayed.
"""

from __future__ import annotations

from collections.abc import Sequence

from pubsub_proxy.log import entries
from pubsub_proxy.state import publishing_messages
from pubsub_proxy.state.mqtt_session_commands import Holder, check_held, claim
from pubsub_proxy.state.mqtt_sessions import UnreleasedId, session_key
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.publishing_messages import Encoded, Stored
from pubsub_proxy.state.quotas import reserve
from pubsub_proxy.state.state import State

_PACKET_IDS = 0xFFFF
_ID_BYTES = 6


def publish_once(
    holder: Holder,
    packet_ids: Sequence[int],
    encoded: Sequence[Encoded],
    state: State,
    pending: PendingRecord,
) -> Stored:
    """Stores messages and their packet ids in one record, so neither is there without the other.

    `packet_ids` has 0 for each message below QoS 2. The connection itself leaves out repeats. It
    knows the session's ids, since no other connection can write to the session while it holds it.
    """
    owner, client_id, _ = holder
    check_held(holder, state, pending)
    tables, key = state.mqtt_sessions.unreleased, session_key(owner, client_id)
    growth = tables.usage_of(UnreleasedId(str(each)) for each in packet_ids if each)
    reserve("packet ids", key, tables.of(key).usage, growth, _PACKET_IDS, state, pending)
    stored = publishing_messages.publish(owner, encoded, state, pending)
    if received := [each for each in packet_ids[: stored.accepted] if each]:
        entry = entries.MqttIdsReceived(pending.time_ns, *owner, client_id, received)
        pending.add(entry, len(client_id) + _ID_BYTES * len(received))
    return stored


def release(holder: Holder, packet_ids: list[int], state: State, pending: PendingRecord) -> None:
    owner, client_id, _ = holder
    check_held(holder, state, pending)
    entry = entries.MqttIdsReleased(pending.time_ns, *owner, client_id, packet_ids)
    pending.add(entry, len(client_id) + _ID_BYTES * len(packet_ids))


def publish_will(
    holder: Holder,
    is_expiry: bool,
    encoded: Sequence[Encoded],
    state: State,
    pending: PendingRecord,
) -> Stored:
    """Stores nothing if the client has connected again, on any proxy.

    `is_expiry` says that the session expires about now. Otherwise only a CONNECT can have ended it.
    """
    owner, client_id, connection = holder
    claim(owner, [client_id], pending)
    session = state.mqtt_sessions.find(owner, client_id)
    is_due = is_expiry if session is None else session.connection == connection
    return publishing_messages.publish(owner, encoded if is_due else [], state, pending)
