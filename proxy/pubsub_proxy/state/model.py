"""The items that make up the broker's state, and the changes to them that concern streams."""

from __future__ import annotations

import json
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from pubsub_policy import partners
from pubsub_policy.audience import ANY_TAG, Audience, audience_of_tag
from pubsub_schemas.identity import Owner
from pubsub_schemas.times import parse_time

# Starts the id of a policy that is listed in the settings. A user's id cannot have a colon, so the
# routes can neither replace nor delete such a policy.
LISTED_PREFIX = "settings:"


class Subscription(NamedTuple):
    id: str
    filter: str  # JSON
    start: int  # It yields only events after this position.
    ttl_s: float | None

    @property
    def size(self) -> int:
        return len(self.filter)


class StoredPolicy(NamedTuple):
    id: str
    audience: Audience
    document: str  # JSON, always with a `since`
    since_given: bool  # False if the broker filled `since` in.

    @property
    def size(self) -> int:
        return len(self.document)

    def may_have(self, field: str) -> bool:
        """False for most policies that lack the field, without parsing what may be megabytes."""
        return f'"{field}":' in self.document

    def time_ns(self, field: str) -> int | None:
        return parse_time(json.loads(self.document).get(field)) if self.may_have(field) else None

    def stated_times_ns(self) -> list[int]:
        """Its `until` and `expires`, and its `since` unless the broker filled that in."""
        times = map(self.time_ns, ["until", "expires", *(["since"] if self.since_given else [])])
        return [each for each in times if each is not None]


class StoredPartner(NamedTuple):
    id: str  # The partner's org.
    document: str  # JSON, as `pubsub_policy.partners` stores it
    suspended: bool

    @property
    def size(self) -> int:
        return len(self.document)

    def audiences(self, org: str) -> dict[Audience, str | None]:
        """Each audience of `org`'s partners that it is in, and since when."""
        # The values may be megabytes. They come last, and no tag or time can hold this text.
        before_values, _, _ = self.document.partition(',"values":')
        stored = json.loads(before_values + ',"values":{}}')
        starts = partners.starts_as_text(stored)
        tags = zip(partners.as_written(stored)["tags"], starts["tags"], strict=True)
        return {audience_of_tag(org, tag): at for tag, at in [(ANY_TAG, starts["entry"]), *tags]}

    def as_written(self) -> dict[str, Any]:
        return {**partners.as_written(json.loads(self.document)), "suspended": self.suspended}

    def stated_times_ns(self) -> list[int]:
        times = map(parse_time, partners.starts_of(json.loads(self.document)))
        return [each for each in times if each is not None]

    def assigned_times_ns(self) -> list[int]:
        """The starts that the broker filled in."""
        starts = partners.starts_of(json.loads(self.document))
        return [each for each in starts if isinstance(each, int)]


class StoredErasure(NamedTuple):
    id: str
    filter: str  # JSON
    through: int  # It hides only events up to this position, and is dropped with the last of them.

    @property
    def size(self) -> int:
        return len(self.filter)


class StoredIndex(NamedTuple):
    """The definition of an index. Its postings are no part of the state; see `indexes`."""

    id: str
    path: str

    @property
    def size(self) -> int:
        return len(self.path)


class Block(NamedTuple):
    """A blocked identity. It is kept once lifted, to refuse credentials issued before the block."""

    id: str  # The name that is blocked.
    time_ns: int
    by: str
    lifted: bool = False

    @property
    def size(self) -> int:
        return len(self.id)


class OrgBlock(NamedTuple):
    """An org that an operator has shut out. Nothing is kept of it once it is lifted."""

    id: str  # The org.
    time_ns: int
    by: str  # The operator, as ORG/NAME.

    @property
    def size(self) -> int:
        return len(self.id)


class Action(StrEnum):
    """What an entry of the audit trail records. The values are part of the stored format."""

    POLICY_PUT = "policy.put"
    POLICY_DELETE = "policy.delete"
    BLOCK_PUT = "block.put"
    BLOCK_DELETE = "block.delete"
    PARTNER_PUT = "partner.put"
    PARTNER_SUSPEND = "partner.suspend"
    PARTNER_RESUME = "partner.resume"
    PARTNER_DELETE = "partner.delete"
    ERASURE_CREATE = "erasure.create"
    ORG_BLOCK = "org.block"
    ORG_UNBLOCK = "org.unblock"
    INVITATION_CREATE = "invitation.create"
    CREDENTIAL_ISSUE = "credential.issue"
    CREDENTIAL_RENEW = "credential.renew"  # Kept by `CredentialRegister`.
    CREDENTIAL_REVOKE = "credential.revoke"
    PUBLISH_TO = "publish.to"  # Stored as `AddressedEvents`.


class AuditEntry(NamedTuple):
    id: str  # Its number within the org, padded so that text order is time order.
    time_ns: int
    by: str | None  # None for a policy that is listed in the settings, and for the operator.
    action: str
    target: str
    document: str | None  # A policy, a stored partner with `suspended`, or a credential's rights.

    @property
    def size(self) -> int:
        return len(self.document or "")

    @property
    def leaves_suspended(self) -> bool:
        """Whether the partner that it is about is suspended afterwards."""
        is_put_so = (self.document or "").startswith('{"suspended":true')  # That field is first.
        return is_put_so or self.action == Action.PARTNER_SUSPEND


class AddressedEvents(NamedTuple):
    """What one sender has published to one `?to=` group within one hour of the clock."""

    id: str  # It sorts among those of `AuditEntry` by the time of the first request.
    by: str
    audience: str
    first_ns: int
    last_ns: int
    requests: int
    events: int

    @property
    def size(self) -> int:
        return len(self.audience)


class Consumer(NamedTuple):
    id: str
    position: int  # of its last ack
    acked_ns: int  # When that ack was stored.

    @property
    def size(self) -> int:
        return len(self.id)


class Lease(NamedTuple):
    """A proxy's claim on a consumer, on a webhook, or on a subscription that must not expire."""

    org: str
    name: str
    kind: str  # Only one proxy at a time may hold a lease of a kind in EXCLUSIVE.
    id: str  # EVERY for all of the owner's subscriptions.

    @property
    def owner(self) -> Owner:
        return Owner(self.org, self.name)


CONSUMER, SUBSCRIPTION, EVERY = "consumer", "subscription", ""
MQTT_SESSIONS = "mqtt_sessions"  # One proxy's lease on all the stored ones that it serves.
WEBHOOK = "webhook"
EXCLUSIVE = frozenset({CONSUMER, WEBHOOK})


class MatcherState(StrEnum):
    ACTIVE = "active"
    DRAINED = "drained"
    LEAVING = "leaving"  # It is removed as soon as it holds no partition.


@dataclass(frozen=True)
class SubscriptionsChanged:
    owner: Owner
    put: list[Subscription]
    removed: list[str]
    refiltered: list[str]  # Those of `put` that replace another filter,
    created: list[str]  # and those that are new.


@dataclass(frozen=True)
class PolicyChanged:
    org: str
    id: str
    old: StoredPolicy | None
    new: StoredPolicy | None


@dataclass(frozen=True)
class PartnerChanged:
    org: str
    id: str  # The partner's org.
    old: StoredPartner | None
    new: StoredPartner | None

    @property
    def changes_suspension(self) -> bool:
        return bool(self.old and self.old.suspended) != bool(self.new and self.new.suspended)


@dataclass(frozen=True)
class EventsErased:
    org: str
    id: str


@dataclass(frozen=True)
class ErasuresDropped:
    """Retention has dropped every event that these erasures could hide."""

    org: str
    ids: list[str]
    through: int  # The last position that any of them reached.


@dataclass(frozen=True)
class IdentityBlocked:
    owner: Owner


@dataclass(frozen=True)
class RevocationAdded:
    org: str
    id: str  # The credential's.


@dataclass(frozen=True)
class OrgBlockChanged:
    org: str
    is_blocked: bool


@dataclass(frozen=True)
class IndexesChanged:
    org: str


@dataclass(frozen=True)
class WebhookChanged:
    owner: Owner
    id: str
    subscription: str | None  # The one that it has carried until now. None for all of the owner's.


@dataclass(frozen=True)
class LeasesReleased:
    proxy: str
    leases: list[Lease]


@dataclass(frozen=True)
class MqttConnectionChanged:
    owner: Owner
    client_id: str
    connection: str | None  # The one that has the session now, if any has.


@dataclass(frozen=True)
class EventsRedated:
    """The log's time was rewound, so any match that is not yet sent may be wrong."""


Change = (
    SubscriptionsChanged
    | PolicyChanged
    | PartnerChanged
    | EventsErased
    | ErasuresDropped
    | IdentityBlocked
    | RevocationAdded
    | OrgBlockChanged
    | IndexesChanged
    | WebhookChanged
    | LeasesReleased
    | MqttConnectionChanged
    | EventsRedated
)
