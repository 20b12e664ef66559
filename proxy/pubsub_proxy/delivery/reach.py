"""Which audiences an org's events can reach, judged without looking at the events or at filters.

It may name too many, but never too few. That is enough for a stream to pass over events that cannot
be for it, and for the proxy to leave alone those that can be for none of its streams.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Set
from functools import lru_cache

from pubsub_policy.audience import (
    Audience,
    audience_of_one,
    audience_of_org,
    audiences_of,
    enclosing_audience,
    is_of_partners,
)
from pubsub_policy.partners import is_suspended
from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.log.entries import Published
from pubsub_proxy.state.model import PartnerChanged, PolicyChanged, StoredPartner, StoredPolicy
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.link import Run
from pubsub_schemas.meter import UNMETERED, overlap


def named_by(request: Published | Run) -> list[Audience]:
    """Audiences with all who get a request's events with no policy: its sender, and its `to`."""
    sender = _audience_of_sender(request.org, request.name)
    if request.to is None:
        return [sender]
    return [sender, *(enclosing_audience(Audience(each)) for each in request.to)]


@lru_cache(maxsize=4096)
def _audience_of_sender(org: str, name: str) -> Audience:
    return audience_of_one(Owner(org, name))


class Reach:
    def __init__(self) -> None:
        self._granted: dict[str, Counter[Audience]] = {}  # By org: its policies for each audience.
        self._for_partners = Counter[str]()  # By org: its policies for any audience of partners.
        self._partners: dict[str, dict[Audience, StoredPartner]] = {}  # By org, then by `org:ORG`.

    def add(self, policies: Iterable[tuple[str, StoredPolicy]]) -> None:
        for org, policy in policies:
            self._granted.setdefault(org, Counter())[policy.audience] += 1
            if is_of_partners(policy.audience):
                self._for_partners[org] += 1

    def add_partners(self, partners: Iterable[tuple[str, StoredPartner]]) -> None:
        for org, partner in partners:
            self._partners.setdefault(org, {})[audience_of_org(partner.id)] = partner

    def follow_partner(self, change: PartnerChanged) -> None:
        if change.new is not None:
            self.add_partners([(change.org, change.new)])
            return
        del self._partners[change.org][audience_of_org(change.id)]
        if not self._partners[change.org]:
            del self._partners[change.org]

    def follow(self, change: PolicyChanged) -> None:
        if change.new is not None:
            self.add([(change.org, change.new)])
        if change.old is not None:
            counts = self._granted[change.org]
            counts[change.old.audience] -= 1
            if not counts[change.old.audience]:
                del counts[change.old.audience]
            if not counts:
                del self._granted[change.org]
            if is_of_partners(change.old.audience):
                self._for_partners[change.org] -= 1
                if not self._for_partners[change.org]:
                    del self._for_partners[change.org]

    def is_suspended(self, publisher: str, reader: str) -> bool:
        return is_suspended(publisher, reader, self._entry)

    def grants_any(self, org: str, audiences: Set[Audience]) -> bool:
        if overlap(self._granted.get(org, ()), audiences, UNMETERED):
            return True
        return org in self._for_partners and overlap(
            self._partners.get(org, ()), audiences, UNMETERED
        )

    def granting(self, identity: Identity) -> Steps[set[str]]:
        """The orgs whose policies may give that identity any event."""
        found, audiences = set(), audiences_of(identity)
        for org in list(self._granted):
            if self.grants_any(org, audiences) and not self.is_suspended(org, identity.org):
                found.add(org)
            yield
        return found

    def test_for(
        self, audiences: Set[Audience], orgs: Collection[str] = ()
    ) -> Callable[[Published | Run], bool]:
        """Tests whether a request's events can reach any of them, as the rules stand now.

        `orgs`, if given, are those of all the readers in question.
        """
        is_granted: dict[str, bool] = {}

        def can_reach(request: Published | Run) -> bool:
            if orgs and self._partners and all(self.is_suspended(request.org, o) for o in orgs):
                return False
            if request.to is None and request.org not in is_granted:
                is_granted[request.org] = self.grants_any(request.org, audiences)
            if request.to is None and is_granted[request.org]:
                return True
            return any(each in audiences for each in named_by(request))

        return can_reach

    def _entry(self, org: str, name: str) -> StoredPartner | None:
        register = self._partners.get(org)
        return register.get(audience_of_org(name)) if register else None
