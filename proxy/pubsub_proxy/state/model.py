"""The items that make up the broker's state, and the changes to them that concern streams."""

from __future__ import annotations

import json
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from pubsub_policy.audience import Audience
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

    def time_ns(self, field: str) -> int | None:
        return parse_time(json.loads(self.document).get(field))

    def stated_times_ns(self) -> list[int]:
        """Its `until`, and its `since` unless the broker filled that in."""
        times = map(self.time_ns, ("since", "until") if self.since_given else ("until",))
        return [each for each in times if each is not None]


class Block(NamedTuple):
    """A blocked identity. It is kept once lifted, to refuse credentials issued before the block."""

    id: str  # The name that is blocked.
    time_ns: int
    by: str
    lifted: bool = False

    @property
    def size(self) -> int:
        return len(self.id)


class AuditEntry(NamedTuple):
    id: str  # Its number within the org, padded so that text order is time order.
    time_ns: int
    by: str | None  # None for a policy that is listed in the settings.
    action: str
    target: str
    document: str | None

    @property
    def size(self) -> int:
        return len(self.document or "")


class Consumer(NamedTuple):
    id: str
    position: int  # of its last ack

    @property
    def size(self) -> int:
        return len(self.id)


class Lease(NamedTuple):
    """A proxy's claim on a consumer, or on a subscription that must not expire while it streams."""

    org: str
    name: str
    kind: str  # CONSUMER, which one proxy at a time may hold, or SUBSCRIPTION, which many may.
    id: str  # EVERY for all of the owner's subscriptions.

    @property
    def owner(self) -> Owner:
        return Owner(self.org, self.name)


CONSUMER, SUBSCRIPTION, EVERY = "consumer", "subscription", ""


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
class IdentityBlocked:
    owner: Owner


@dataclass(frozen=True)
class LeasesReleased:
    proxy: str
    leases: list[Lease]


@dataclass(frozen=True)
class EventsRedated:
    """The log's time was rewound, so any match that is not yet sent may be wrong."""


Change = SubscriptionsChanged | PolicyChanged | IdentityBlocked | LeasesReleased | EventsRedated
