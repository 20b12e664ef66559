"""The policies in force, arranged so that only those for one subscriber and event are tried."""

from __future__ import annotations

from collections.abc import Mapping

from pubsub_matcher.index import Catalog, Index, Probe, plan, readings_of
from pubsub_policy.access import Envelope, Subscriber, covers, sees_whole
from pubsub_policy.audience import Audience
from pubsub_policy.policies import Policy
from pubsub_policy.views import WHOLE, View, union
from pubsub_schemas.evaluator import Meter, Parties, matches
from pubsub_schemas.filters import EqualsRef, Filter, leaves


class Grant:
    def __init__(self, policy: Policy, catalog: Catalog) -> None:
        self.policy = policy
        self.alternatives, residual = plan(policy.filter, catalog)
        self._with_refs = tuple(each for each in residual if _refs((each,)))
        self._without_refs = tuple(each for each in residual if not _refs((each,)))
        self.is_personal = "subscriber.id" in _refs(residual)  # It tells an org's readers apart.
        # If there is one, the event itself names the only subscribers that the policy can cover.
        naming = (c for c in residual if isinstance(c, EqualsRef) and not c.source.conversion)
        self.naming = next(naming, None)

    def opens(self, probe: Probe, subscriber: Subscriber, parties: Parties, meter: Meter) -> bool:
        """Whether it grants an event that its shelf's index has found it for."""
        meter.spend(1)
        if not covers(self.policy, subscriber, probe.envelope):
            return False
        if self._with_refs and not matches(self._with_refs, probe.event, parties, meter):
            return False
        if not self._without_refs:
            return True
        # Once for all readers, or their number would multiply what the publisher is charged.
        verdicts = readings_of(probe)
        if self not in verdicts:
            verdicts[self] = matches(self._without_refs, probe.event, parties, meter)
        return bool(verdicts[self])

    def widen(self, view: View | None) -> View:
        return self.policy.view if view is None else union([view, self.policy.view])


def _refs(constraints: Filter) -> set[str]:
    return {leaf.ref for _, leaf in leaves(constraints) if isinstance(leaf, EqualsRef)}


class Shelf:
    """One org's policies for one audience."""

    def __init__(self) -> None:
        self.unconditional: dict[Grant, None] = {}
        self.conditional: Index[Grant] = Index()

    def views(self, subscriber: Subscriber, envelope: Envelope, meter: Meter) -> list[View]:
        """Those that its policies without a filter give of every event in the envelope."""
        meter.spend(len(self.unconditional))
        policies = (grant.policy for grant in self.unconditional)
        return [policy.view for policy in policies if covers(policy, subscriber, envelope)]


class Sight:
    """What one subscriber may see of the events in one envelope.

    `view` gives what `pubsub_policy.access.view_of` would for all the policies.
    """

    def __init__(
        self, subscriber: Subscriber, envelope: Envelope, shelves: list[Shelf], meter: Meter
    ) -> None:
        self._subscriber = subscriber
        self.parties = Parties(envelope.sender, subscriber.owner)
        views: list[View] = []
        for shelf in shelves:
            views += shelf.views(subscriber, envelope, meter)
        if sees_whole(subscriber, envelope):
            views = [WHOLE]
        self.least = union(views) if views else None  # Every event is seen at least this much.
        self.shelves = [] if self.least is WHOLE else [s for s in shelves if s.conditional.size]

    def view(self, probe: Probe, found: list[Grant], meter: Meter) -> View | None:
        """`found` is what the indexes of `shelves` found for the event."""
        view = self.least
        for grant in found:
            if grant.opens(probe, self._subscriber, self.parties, meter):
                view = grant.widen(view)
        return view


class Grants:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._by_id: dict[tuple[str, str], Grant] = {}
        self._shelves: dict[str, dict[Audience, Shelf]] = {}

    def put(self, policy_id: str, policy: Policy) -> None:
        self.remove(policy.org, policy_id)
        grant = Grant(policy, self._catalog)
        if not grant.alternatives:
            return  # Its filter can match nothing.
        self._by_id[policy.org, policy_id] = grant
        shelf = self._shelves.setdefault(policy.org, {}).setdefault(policy.audience, Shelf())
        if policy.filter:
            shelf.conditional.add(grant, grant.alternatives)
        else:
            shelf.unconditional[grant] = None

    def remove(self, org: str, policy_id: str) -> None:
        grant = self._by_id.pop((org, policy_id), None)
        if grant is None:
            return
        shelves = self._shelves[org]
        shelf = shelves[grant.policy.audience]
        if grant.policy.filter:
            shelf.conditional.remove(grant, grant.alternatives)
        else:
            del shelf.unconditional[grant]
        if not shelf.unconditional and not shelf.conditional.size:
            del shelves[grant.policy.audience]
        if not shelves:
            del self._shelves[org]

    def shelves(self, envelope: Envelope) -> Mapping[Audience, Shelf]:
        """Those that apply to the envelope's events."""
        return self._shelves.get(envelope.sender.org, {}) if envelope.to is None else {}

    def sight(self, subscriber: Subscriber, envelope: Envelope, meter: Meter) -> Sight:
        shelves = self.shelves(envelope)
        own = [shelves[audience] for audience in subscriber.audiences if audience in shelves]
        return Sight(subscriber, envelope, own, meter)
