"""The policies in force, indexed so that only those for one subscriber and one event are tried."""

from __future__ import annotations

from collections.abc import Collection

from pubsub_matcher.index import Catalog, Entry, Index, Probe
from pubsub_policy.access import Envelope, Subscriber, covers, sees_whole
from pubsub_policy.audience import Audience
from pubsub_policy.policies import Policy
from pubsub_policy.views import WHOLE, View, union
from pubsub_schemas.evaluator import Parties, matches


class _Grant(Entry):
    __slots__ = ("policy",)

    def __init__(self, policy: Policy, catalog: Catalog) -> None:
        super().__init__(policy.filter, catalog)
        self.policy = policy


class _Shelf:
    """One org's policies for one audience. Its members share one search an event."""

    def __init__(self) -> None:
        self.index: Index[_Grant] = Index()
        self.count = 0
        self._serial = 0
        self._found: list[_Grant] = []

    def search(self, probe: Probe) -> list[_Grant]:
        if self._serial != probe.serial:
            self._serial, self._found = probe.serial, self.index.search(probe)
        return self._found


class Grants:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._by_id: dict[tuple[str, str], _Grant] = {}
        self._shelves: dict[str, dict[Audience, _Shelf]] = {}

    def put(self, policy_id: str, policy: Policy) -> None:
        self.remove(policy.org, policy_id)
        grant = self._by_id[policy.org, policy_id] = _Grant(policy, self._catalog)
        shelf = self._shelves.setdefault(policy.org, {}).setdefault(policy.audience, _Shelf())
        shelf.index.add(grant)
        shelf.count += 1

    def remove(self, org: str, policy_id: str) -> None:
        grant = self._by_id.pop((org, policy_id), None)
        if grant is None:
            return
        shelves = self._shelves[org]
        shelf = shelves[grant.policy.audience]
        shelf.index.remove(grant)
        shelf.count -= 1
        if not shelf.count:
            del shelves[grant.policy.audience]
        if not shelves:
            del self._shelves[org]

    def audiences(self, org: str) -> Collection[Audience]:
        """Those to whom the org grants anything."""
        return self._shelves.get(org, ())

    def view(self, subscriber: Subscriber, envelope: Envelope, probe: Probe) -> View | None:
        """What `pubsub_policy.access.view_of` gives for all the policies."""
        if sees_whole(subscriber, envelope):
            return WHOLE
        shelves = self._shelves.get(envelope.sender.org)
        if shelves is None:
            return None
        parties = Parties(envelope.sender, subscriber.owner)
        views = []
        for audience in subscriber.audiences:
            if audience not in shelves:
                continue
            for grant in shelves[audience].search(probe):
                policy = grant.policy
                if covers(policy, subscriber, envelope) and matches(
                    grant.residual, probe.event, parties
                ):
                    views.append(policy.view)
        return union(views) if views else None
