"""Finds the orgs to which one version of a policy could have shown some events.

`pubsub_policy.access.grants` decides for each org. This module only picks the orgs to ask about,
since asking about every partner for every event would take too long. A filter treats alike all
subscribers that none of its refs names in the event, so one stranger can stand for them all.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pubsub_policy import access
from pubsub_policy.audience import is_of_partners, sole_org
from pubsub_policy.policies import Policy
from pubsub_proxy.service.access_audit.register import PastRegister
from pubsub_schemas.errors import Invalid
from pubsub_schemas.evaluator import Parties, matches, values
from pubsub_schemas.filters import EqualsRef, Source, leaves
from pubsub_schemas.identity import NAME_BYTES_MAX, Identity, Owner, check_name
from pubsub_schemas.meter import Meter, metered
from pubsub_schemas.paths import Event, Meta
from pubsub_schemas.values import Conversion, convert_all, equality_key

_UNNAMED = "\ud800"  # No event can name this org or identity, since it is not valid Unicode.
_STRANGER = Owner(_UNNAMED, _UNNAMED)
_EVENT_STEPS = 4
_VALUE_STEPS = 8
_SUBSCRIBER_STEPS = 32


class Coverage:
    """Of a policy that was stored from `from_ns` to `until_ns`. Give it events in log order."""

    def __init__(
        self, policy: Policy, from_ns: int, until_ns: float, register: PastRegister, meter: Meter
    ) -> None:
        self._policy = policy
        self._from_ns, self._until_ns = from_ns, until_ns
        self._register = register
        self._meter = meter
        self._sole_org = sole_org(policy.audience)
        self._refs = [(base, c) for base, c in leaves(policy.filter) if isinstance(c, EqualsRef)]
        self._orgs: set[str] = set()  # Those that were granted an event.
        self._covers_unnamed = False
        # For a group of partners: how many had joined it by the last event, and which of those
        # have not been granted one.
        self._joined = 0
        self._ungranted: set[str] = set()

    @property
    def covers_any(self) -> bool:
        return self._covers_unnamed or bool(self._orgs)

    @property
    def is_open(self) -> bool:
        """Whether it granted an event to orgs that neither the policy nor the event names."""
        return self._covers_unnamed and self._policy.audience.startswith("*")

    @property
    def partners(self) -> list[str]:
        return sorted(self._orgs - {self._policy.org})

    def add(self, envelope: access.Envelope, event: Event) -> None:
        policy, meter = self._policy, self._meter
        meter.spend(_EVENT_STEPS)
        # A stream can replay an event for as long as it is retained, so any later time counts.
        first_ns = max(self._from_ns, envelope.time_ns)
        is_current = first_ns <= self._until_ns and access.counts(policy, first_ns, policy.delay_s)
        if not is_current or not access.in_force(policy, envelope.time_ns):
            return
        candidates = self._named(envelope.sender, event)
        if self._sole_org is not None:
            candidates = {self._sole_org: set().union(*candidates.values())}
        if matches(policy.filter, event, Parties(envelope.sender, _STRANGER), meter):
            self._covers_unnamed = True
            candidates = {org: set[str]() for org in self._members(envelope.time_ns)} | candidates
        for org, names in candidates.items():
            if org not in self._orgs and self._grants(org, names, envelope, event, first_ns):
                self._orgs.add(org)
                self._ungranted.discard(org)

    def _members(self, time_ns: int) -> set[str]:
        """The partners that may be in the group for an event of that time, and have had none."""
        if is_of_partners(self._policy.audience):
            members = self._register.members(self._policy.audience)
            while self._joined < len(members) and members[self._joined][0] <= time_ns:
                if (org := members[self._joined][1]) not in self._orgs:
                    self._ungranted.add(org)
                self._joined += 1
        return self._ungranted

    def _named(self, sender: Owner, event: Event) -> dict[str, set[str]]:
        """The orgs that a ref may name in the event, each with the identities named in it."""
        named: dict[str, set[str]] = {}
        for base, ref in self._refs:
            key = ref.source.key
            source = Source(key if isinstance(key, Meta) else base + key)
            found = values(source, event, sender, self._meter)
            for value in metered(found, self._meter, _VALUE_STEPS):
                for org, name in self._named_by(ref, value):
                    self._meter.spend(1)
                    named.setdefault(org, set()).add(name)
        return named

    def _named_by(self, ref: EqualsRef, value: Any) -> Iterator[tuple[str, str]]:
        conversion, name = ref.source.conversion, _UNNAMED
        if ref.partner_list is not None:
            for key in map(equality_key, convert_all([value], conversion, self._meter)):
                orgs = self._register.listing(ref.partner_list, conversion, key)
                yield from ((org, name) for org in orgs)
            return
        if ref.ref == "subscriber.id" and isinstance(value, str):
            value, _, name = value.partition("/")
        if name == _UNNAMED or _is_name(name):
            yield from ((org, name) for org in self._orgs_spelled(value, conversion))

    def _orgs_spelled(self, value: Any, conversion: Conversion | None) -> set[str]:
        """With a conversion, one value can name several orgs, such as `Shop` and `shop`."""
        if conversion is None:
            return {value} if _is_name(value) else set()
        for converted in convert_all([value], conversion, self._meter):
            registered = self._register.named(conversion, equality_key(converted))
            own = converted if isinstance(converted, str) else str(value)
            return registered or ({own} if _is_name(own) else set())
        return set()

    def _grants(
        self, org: str, names: set[str], envelope: access.Envelope, event: Event, first_ns: int
    ) -> bool:
        """Whether it granted the event to anyone in the org, at any time from `first_ns` on."""
        policy = self._policy
        last_name = policy.audience.rpartition("/")[2]  # Of a group or identity, if it has either.
        names = {last_name} if policy.audience.startswith("user:") else names | {_UNNAMED}
        for partner, now_ns in self._register.unsuspended(org, first_ns, self._until_ns):
            partners = {} if partner is None else {(policy.org, org): partner}
            context = access.Context(partners, now_ns=now_ns, delay_s=policy.delay_s)
            for name in metered(names, self._meter, _SUBSCRIBER_STEPS):
                subscriber = access.Subscriber(Identity(org, name, frozenset([last_name])))
                if access.grants(policy, subscriber, envelope, event, context, self._meter):
                    return True
        return False


def _is_name(value: object) -> bool:
    if not isinstance(value, str) or len(value) > NAME_BYTES_MAX:
        return False
    try:
        check_name(value, "")
    except Invalid:
        return False
    return True
