"""Keeps a restored MQTT session from losing messages in silence.

A client's own half of its session does not go back with the log, and it has no cursor that the
broker could refuse.
"""

from __future__ import annotations

from collections.abc import Iterator

from pubsub_proxy.backup.revocations import Kept
from pubsub_proxy.log import entries
from pubsub_proxy.state.mqtt_sessions import SessionSubscription, session_key
from pubsub_proxy.state.state import State
from pubsub_schemas.identity import Owner


def releases(backup: State) -> Iterator[entries.Entry]:
    """Releases every packet id of QoS 2 that awaits its PUBREL.

    The client may have released the id since, and its next message under it would be dropped as a
    repeat. If it has not, and sends the old message again, that is at worst stored twice.
    """
    for owner, client_id in _sessions(backup):
        if ids := backup.mqtt_sessions.unreleased.of(session_key(owner, client_id)):
            yield entries.MqttIdsReleased(backup.time_ns, *owner, client_id, sorted(map(int, ids)))


def outdated(backup: State, newer: State) -> Iterator[Kept]:
    """Ends the sessions whose topic filters have changed, so that their clients subscribe again."""
    for owner, client_id in _sessions(backup):
        if _as_asked(backup, owner, client_id) != _as_asked(newer, owner, client_id):
            clean_start = entries.MqttConnected(backup.time_ns, *owner, client_id, "", 0, 0)
            text = f"MQTT session {client_id} of {owner.name} ends, as its topic filters changed"
            yield Kept(owner.org, text, [clean_start])


def _sessions(state: State) -> list[tuple[Owner, str]]:
    tables = state.mqtt_sessions.sessions.items()
    return sorted((owner, client_id) for owner, table in tables for client_id in table)


def _as_asked(state: State, owner: Owner, client_id: str) -> set[SessionSubscription]:
    """Without the fields that change when a client merely repeats its SUBSCRIBE."""
    subscriptions = state.mqtt_sessions.subscriptions(owner, client_id).values()
    return {each._replace(start=0, retained_number=0) for each in subscriptions}
