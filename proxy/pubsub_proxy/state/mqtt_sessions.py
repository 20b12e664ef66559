"""The MQTT sessions that outlast their connections, and their subscriptions.

A session holds no message. It is a position in the log, from which its subscriptions are matched
again when its client returns.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from pubsub_proxy.log import entries
from pubsub_proxy.state.model import MqttConnectionChanged
from pubsub_proxy.state.table import Table, Tables
from pubsub_schemas.identity import Owner
from pubsub_schemas.times import SECOND_NS


class StoredSession(NamedTuple):
    id: str  # The client id.
    connection: str  # Its latest, as PROXY/NUMBER. No other may write to the session.
    expiry_s: int
    saved_ns: int
    position: int  # The client has acknowledged all that it was due up to here,
    retained_number: int = 0  # and the retained messages of the subscriptions up to this number.
    sent: int | None = None  # Nothing after this was sent. It is known once the connection ends.

    @property
    def size(self) -> int:
        return len(self.id)

    @property
    def is_connected(self) -> bool:
        return self.sent is None

    def has_expired(self, now_ns: int) -> bool:
        return not self.is_connected and now_ns >= self.saved_ns + self.expiry_s * SECOND_NS


class SessionSubscription(NamedTuple):
    id: str  # The topic filter.
    matched_as: str  # The id of a stored or an ephemeral subscription. Empty if nothing can match.
    filter: str  # The ephemeral one's, as JSON. Otherwise it is empty.
    is_exact: bool  # Whether the topic filter matches every event that `matched_as` does.
    qos: int
    no_local: bool
    retain_as_published: bool
    identifier: int  # The client's Subscription Identifier, or 0.
    start: int = 0  # It yields only events after this position.
    retained_number: int = 0  # Rises within a session. 0 if it is due no retained messages.

    @property
    def size(self) -> int:
        return len(self.id) + len(self.filter)

    def text(self) -> str:
        return self.id + self.filter


class UnreleasedId(NamedTuple):
    """The packet id of a message at QoS 2 that is stored, and whose PUBREL has not yet come."""

    id: str

    @property
    def size(self) -> int:
        return len(self.id)


def session_key(owner: Owner, client_id: str) -> Owner:
    """Stands for one session, as the key of its own tables. An identity's name has no slash."""
    return Owner(owner.org, f"{owner.name}/{client_id}")


class MqttSessions:
    def __init__(self) -> None:
        self.sessions: Tables[Owner, StoredSession] = Tables()
        self.subscription_tables = Tables[Owner, SessionSubscription](SessionSubscription.text)
        self.unreleased: Tables[Owner, UnreleasedId] = Tables()
        self.count_by_org = Counter[str]()

    def find(self, owner: Owner, client_id: str) -> StoredSession | None:
        return self.sessions.find(owner, client_id)

    def subscriptions(self, owner: Owner, client_id: str) -> Table[SessionSubscription]:
        return self.subscription_tables.of(session_key(owner, client_id))

    def put(self, owner: Owner, session: StoredSession) -> None:
        if self.sessions.put(owner, session) is None:
            self.count_by_org[owner.org] += 1

    def connect(self, owner: Owner, entry: entries.MqttConnected) -> MqttConnectionChanged:
        client_id, connection, expiry_s = entry.client_id, entry.connection, entry.expiry_s
        if entry.position is None:
            old = self.sessions.of(owner)[client_id]
            self.put(owner, old._replace(connection=connection, expiry_s=expiry_s, sent=None))
        else:
            self._end(owner, client_id)
            if expiry_s:
                new = StoredSession(client_id, connection, expiry_s, entry.time_ns, entry.position)
                self.put(owner, new)
        return MqttConnectionChanged(owner, client_id, connection)

    def subscribe(self, owner: Owner, entry: entries.MqttSubscribed) -> None:
        key = session_key(owner, entry.client_id)
        if entry.removed:
            self.subscription_tables.pop_all(key, entry.removed)
        if put := [SessionSubscription(*row) for row in entry.put]:
            if not self.subscription_tables.of(key):  # So far it had no reason to move on.
                session = self.sessions.of(owner)[entry.client_id]
                self.put(owner, session._replace(position=min(each.start for each in put)))
            self.subscription_tables.put_all(key, put)

    def save(self, owner: Owner, entry: entries.MqttSessionSaved) -> list[MqttConnectionChanged]:
        old = self.sessions.of(owner)[entry.client_id]
        position = max(old.position, entry.position)
        fields = entry.expiry_s, entry.time_ns, position, entry.retained_number, entry.sent
        self.put(owner, new := StoredSession(old.id, old.connection, *fields))
        if new.has_expired(entry.time_ns):
            self._end(owner, old.id)
        return [] if new.is_connected else [MqttConnectionChanged(owner, old.id, None)]

    def receive_ids(self, owner: Owner, entry: entries.MqttIdsReceived) -> None:
        ids = [UnreleasedId(str(each)) for each in entry.packet_ids]
        self.unreleased.put_all(session_key(owner, entry.client_id), ids)

    def release_ids(self, owner: Owner, entry: entries.MqttIdsReleased) -> None:
        key = session_key(owner, entry.client_id)
        if known := self.unreleased.of(key).among(map(str, entry.packet_ids)):
            self.unreleased.pop_all(key, list(known))

    def redate(self, redated: Callable[[int], int]) -> None:
        for owner, table in self.sessions.items():
            sessions = [each._replace(saved_ns=redated(each.saved_ns)) for each in table.snapshot()]
            self.sessions.put_all(owner, sessions)

    def _end(self, owner: Owner, client_id: str) -> None:
        """The one place where a session vanishes."""
        if self.find(owner, client_id) is None:
            return
        self.sessions.pop_all(owner, [client_id])
        self.count_by_org[owner.org] -= 1
        if not self.count_by_org[owner.org]:
            del self.count_by_org[owner.org]
        key = session_key(owner, client_id)
        for tables in self.subscription_tables, self.unreleased:
            if ids := list(tables.of(key)):
                tables.pop_all(key, ids)
