"""The kinds of entry. Each entry is one request's change, or stands for its events.

The names of the kinds and of their fields are part of the stored format. Filters and policies are
kept as JSON text, which keeps their integers exact.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import orjson

from pubsub_proxy.log import levels

ENTRY_BYTES = 128  # About what an entry takes, beside its events, filters or policy.
TICK_NS = 1000  # The least time between two entries. Users see times to the microsecond.


@dataclass(slots=True)
class Entry:
    level = levels.FIRST  # The feature level that a kind of entry needs. It is not a field.
    is_witnessed = False  # Whether it changes access, so that its answer waits for the witnesses.

    time_ns: int  # Rises with every entry but a `TimeRewound`, whatever the clock does.
    org: str
    name: str  # Who asked. Empty for an anonymous caller, and for the broker itself.


@dataclass(slots=True)
class Published(Entry):
    count: int  # How many of the record's events, after those of earlier entries, belong to it.
    size: int  # Their bytes.
    to: list[str] | None
    key: str | None  # Hashes of the idempotency key, and of the request.
    fingerprint: str | None

    @property
    def extra_bytes(self) -> int:
        """What its own fields add to its org's share of the log."""
        return 0


@dataclass(slots=True)
class PublishedWithIds(Published):
    """A request with `?id=`. Its `count` and `size` are of the events that were not skipped."""

    level = 2

    skipped: int
    ids: str  # The sender's latest from now on, skipped or not, as `state.id_windows` packs them.
    window: int  # How many ids the sender keeps. Proxies whose settings differ must agree on it.

    @property
    def extra_bytes(self) -> int:
        return len(self.ids)


@dataclass(slots=True)
class PublishedRetained(Published):
    """MQTT messages, of which some are retained."""

    level = 2

    # For each of those: its index among the entry's events, its topic, and the number of the last
    # earlier record in which the org has a retained message on that topic, or 0.
    retained: list[tuple[int, str, int]]

    @property
    def extra_bytes(self) -> int:
        return len(orjson.dumps(self.retained))


@dataclass(slots=True)
class IdWindowDeleted(Entry):
    level = 2

    target: str


@dataclass(slots=True)
class Subscribed(Entry):
    subscriptions: list[tuple[str, str, int, float | None]]  # id, filter, start, ttl_s


@dataclass(slots=True)
class Unsubscribed(Entry):
    ids: list[str]


@dataclass(slots=True)
class PolicyPut(Entry):
    is_witnessed = True

    id: str
    audience: str
    policy: str  # Always with a `since`.
    since_given: bool


@dataclass(slots=True)
class PolicyDeleted(Entry):
    is_witnessed = True

    id: str


@dataclass(slots=True)
class Blocked(Entry):
    is_witnessed = True

    target: str


@dataclass(slots=True)
class Unblocked(Entry):
    is_witnessed = True

    target: str


@dataclass(slots=True)
class Acked(Entry):
    consumer: str
    position: int


@dataclass(slots=True)
class ConsumerDeleted(Entry):
    consumer: str


@dataclass(slots=True)
class LeasesChanged(Entry):
    """The leases that a proxy has taken and released. With neither, it is a heartbeat."""

    proxy: str
    taken: list[tuple[str, str, str, str]]  # Each a `state.model.Lease`.
    released: list[tuple[str, str, str, str]]


@dataclass(slots=True)
class MatcherSet(Entry):
    address: str
    state: str  # A `state.model.MatcherState`.


@dataclass(slots=True)
class Checkpointed(Entry):
    number: int
    size: int


@dataclass(slots=True)
class Trimmed(Entry):
    """Moves the start of the log. Its fields are those of the new `LogStart`."""

    number: int
    digest: str
    last_event: int


@dataclass(slots=True)
class TimeRewound(Entry):
    """Sets the log's time back; see `log.rewinds`."""

    level = 2
    is_witnessed = True

    to_ns: int


@dataclass(slots=True)
class PartnerPut(Entry):
    level = 2
    is_witnessed = True

    partner: str
    document: str | None  # As `pubsub_policy.partners` stores it. None leaves it as it is.
    suspended: bool


@dataclass(slots=True)
class PartnerDeleted(Entry):
    level = 2
    is_witnessed = True

    partner: str


@dataclass(slots=True)
class Erased(Entry):
    level = 2
    is_witnessed = True

    id: str
    filter: str
    through: int  # The position of the last event that it can hide.


@dataclass(slots=True)
class OrgBlocked(Entry):
    """Its `org` and `name` are the operator's."""

    level = 2
    is_witnessed = True

    target: str  # The org that is shut out.


@dataclass(slots=True)
class OrgUnblocked(Entry):
    level = 2
    is_witnessed = True

    target: str


@dataclass(slots=True)
class Invited(Entry):
    level = 2
    is_witnessed = True

    id: str  # Of the credential that the code is for. It is a hash of the code's content.
    target: str  # The name that is invited.
    rights: str  # JSON, with `groups` and `roles`


@dataclass(slots=True)
class CredentialIssued(Entry):
    """Uses up an invitation. Its `org` and `name` are those that were invited."""

    level = 2
    is_witnessed = True

    id: str
    rights: str
    inviter: str | None  # None for the broker's owner.
    key: str  # A hash of the public key, which alone may use the invitation again.
    issued_at_s: float


@dataclass(slots=True)
class CredentialRenewed(Entry):
    level = 2
    is_witnessed = True

    id: str
    rights: str  # Empty if the credential is listed already.
    issued_at_s: float


@dataclass(slots=True)
class CredentialRevoked(Entry):
    level = 2
    is_witnessed = True

    id: str
    charged_to: str  # The id of the revoker's credential. Empty if the revoked one is listed.


@dataclass(slots=True)
class CredentialsForgotten(Entry):
    """Makes room in an org's tables, by dropping ids under which nothing can be valid any more."""

    level = 2

    issued: list[str]
    revoked: list[str]


@dataclass(slots=True)
class IndexPut(Entry):
    level = 2

    id: str
    path: str


@dataclass(slots=True)
class IndexDeleted(Entry):
    level = 2

    id: str


@dataclass(slots=True)
class MqttConnected(Entry):
    """Takes a session over. A new one is stored only if it has an `expiry_s`."""

    level = 2

    client_id: str
    connection: str
    expiry_s: int
    position: int | None  # Where a new session starts. None if the stored one is resumed.


@dataclass(slots=True)
class MqttSubscribed(Entry):
    level = 2

    client_id: str
    put: list[tuple[Any, ...]]  # Each a `state.mqtt_sessions.SessionSubscription`.
    removed: list[str]


@dataclass(slots=True)
class MqttSessionSaved(Entry):
    """Its fields are a `StoredSession`'s. With a `sent` and no `expiry_s`, it ends the session."""

    level = 2

    client_id: str
    expiry_s: int
    position: int
    retained_number: int
    sent: int | None


@dataclass(slots=True)
class MqttIdsReceived(Entry):
    """The packet ids of the messages at QoS 2 that the entry before it has published."""

    level = 2

    client_id: str
    packet_ids: list[int]


@dataclass(slots=True)
class MqttIdsReleased(Entry):
    level = 2

    client_id: str
    packet_ids: list[int]


@dataclass(slots=True)
class WebhookPut(Entry):
    level = 2
    is_witnessed = True

    id: str
    target: tuple[object, ...]  # A `state.webhooks.Target`,
    principal: tuple[object, ...]  # and a `Principal`.
    secret: str = field(repr=False)
    start: int | None  # The position after which it starts. It counts only for a new webhook.


@dataclass(slots=True)
class WebhookDeleted(Entry):
    level = 2
    is_witnessed = True

    id: str


@dataclass(slots=True)
class WebhooksProgressed(Entry):
    level = 2

    # Each is the name of a webhook's identity, and then a `state.webhooks.Progress`.
    rows: list[tuple[str, str, int | None, int, str | None]]


KINDS: dict[str, type[Entry]] = {
    "published": Published,
    "subscribed": Subscribed,
    "unsubscribed": Unsubscribed,
    "policy_put": PolicyPut,
    "policy_deleted": PolicyDeleted,
    "blocked": Blocked,
    "unblocked": Unblocked,
    "acked": Acked,
    "consumer_deleted": ConsumerDeleted,
    "held": LeasesChanged,
    "matcher_set": MatcherSet,
    "checkpointed": Checkpointed,
    "trimmed": Trimmed,
    "time_rewound": TimeRewound,
    "partner_put": PartnerPut,
    "partner_deleted": PartnerDeleted,
    "erased": Erased,
    "org_blocked": OrgBlocked,
    "org_unblocked": OrgUnblocked,
    "published_with_ids": PublishedWithIds,
    "published_retained": PublishedRetained,
    "id_window_deleted": IdWindowDeleted,
    "webhook_put": WebhookPut,
    "webhook_deleted": WebhookDeleted,
    "webhooks_progressed": WebhooksProgressed,
    "index_put": IndexPut,
    "index_deleted": IndexDeleted,
    "invited": Invited,
    "credential_issued": CredentialIssued,
    "credential_renewed": CredentialRenewed,
    "credential_revoked": CredentialRevoked,
    "credentials_forgotten": CredentialsForgotten,
    "mqtt_connected": MqttConnected,
    "mqtt_subscribed": MqttSubscribed,
    "mqtt_session_saved": MqttSessionSaved,
    "mqtt_ids_received": MqttIdsReceived,
    "mqtt_ids_released": MqttIdsReleased,
}
