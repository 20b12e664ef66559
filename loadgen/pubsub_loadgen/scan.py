"""A plain scan: the reference that a matcher is checked against. It tries every filter in turn.

It takes the same link messages as a matcher, but shares none of the matcher's code.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from pubsub_policy.access import Context, Envelope, Subscriber, may_test, view_of
from pubsub_policy.partners import Partner
from pubsub_policy.policies import Policy, parse_policy
from pubsub_schemas import link
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filters import Filter, tested_keys
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.limits import UNLIMITED
from pubsub_schemas.paths import Event


class Delivery(NamedTuple):
    """What one reader gets for one event: the matching subscriptions, and the visible fields."""

    reader: int
    ids: list[str]  # Sorted.
    shown: Event


class PlainScan:
    """It knows no erasures, and takes every subscription to be older than every event."""

    def __init__(self) -> None:
        self._readers: dict[int, Subscriber] = {}
        self._filters: dict[Owner, dict[str, Filter]] = defaultdict(dict)
        self._policies: dict[tuple[str, str], Policy] = {}
        self._partners: dict[tuple[str, str], Partner] = {}

    def handle(self, header: dict[str, Any], body: bytes) -> None:
        """Takes a `change`. Of the removals, it knows only that of a subscription."""
        org = header["org"]
        for kind, key, *rest in link.rows(body):
            if kind == "reader":
                name, groups, _by = rest
                self._readers[key] = Subscriber(Identity(org, name, frozenset(groups)))
            elif kind == "policy":
                secret = bytes.fromhex(rest[1]) if len(rest) > 1 else None
                policy = parse_policy(rest[0], org, UNLIMITED, pseudonym_key=secret)
                self._policies[org, key] = policy
            elif kind == "partner":
                self._partners[org, key] = Partner(org, *rest)
            elif len(rest) == 1:
                del self._filters[Owner(org, key)][rest[0]]
            else:
                subscription_id, _start, document = rest
                self._filters[Owner(org, key)][subscription_id] = parse_filter(document, UNLIMITED)

    def deliveries(self, event: Event, envelope: Envelope) -> list[Delivery]:
        """The event's deliveries, sorted by reader number."""
        found, context = [], Context(self._partners)
        for number in sorted(self._readers):
            subscriber = self._readers[number]
            view = view_of(self._policies.values(), subscriber, envelope, event, context)
            if view is None:
                continue
            shown, parties = view.cut(event), Parties(envelope.sender, subscriber.owner)
            ids = [
                subscription_id
                for subscription_id, constraints in self._filters[subscriber.owner].items()
                if matches(constraints, shown, parties)
                and may_test(tested_keys(constraints), view, subscriber, envelope)
            ]
            if ids:
                found.append(Delivery(number, sorted(ids), shown))
        return found
