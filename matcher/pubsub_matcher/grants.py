"""The policies in force, indexed by org, audience and filter, so that an event tries only a few."""

from __future__ import annotations

from collections.abc import Mapping

from pubsub_matcher.index import Catalog, Index, Probe, memo_of, plan
from pubsub_policy.access import Envelope, Subscriber, covers, sees_whole
from pubsub_policy.audience import Audience
from pubsub_policy.policies import Policy
from pubsub_policy.views import WHOLE, View, union
from pubsub_schemas.evaluator import Meter, Parties, matches
from pubsub_schemas.filters import EqualsRef, Filter, leaves


class Grant:
    """A policy, with its filter split into terms for an index and a residual."""

    def __init__(self, policy: Policy, catalog: Catalog) -> None:
        self.policy = policy
        self.alternatives, residual = plan(policy.filter, catalog)
        self._with_refs = tuple(each for each in residual if _refs((each,)))
        self._without_refs = tuple(each for each in residual if not _refs((each,)))
        self.depends_on_identity = "subscriber.id" in _refs(residual)
        # If the filter requires a field to equal the subscriber's org or id, then that field of an
        # event names the only subscribers that the policy can grant it to.
        subscriber_ref = (
            c for c in residual if isinstance(c, EqualsRef) and not c.source.conversion
        )
        self.subscriber_ref = next(subscriber_ref, None)

    def permits(self, probe: Probe, subscriber: Subscriber, parties: Parties, meter: Meter) -> bool:
        """Whether the policy grants the event. Its index terms must already have matched."""
        meter.spend(1)
        if not covers(self.policy, subscriber, probe.envelope):
            return False
        if self._with_refs and not matches(self._with_refs, probe.event, parties, meter):
            return False
        if not self._without_refs:
            return True
        # The part without refs is the same for every reader, so it is evaluated once. Otherwise the
        # number of readers would multiply what the publisher is charged.
        verdicts = memo_of(probe)
        if self not in verdicts:
            verdicts[self] = matches(self._without_refs, probe.event, parties, meter)
        return bool(verdicts[self])

    def widen(self, view: View | None) -> View:
        return self.policy.view if view is None else union([view, self.policy.view])


def _refs(constraints: Filter) -> set[str]:
    return {leaf.ref for _, leaf in leaves(constraints) if isinstance(leaf, EqualsRef)}


class PolicySet:
    """One org's policies for one audience."""

    def __init__(self) -> None:
        self.unconditional: dict[Grant, None] = {}  # Those without a filter, as an ordered set.
        self.conditional: Index[Grant] = Index()

    def views(self, subscriber: Subscriber, envelope: Envelope, meter: Meter) -> list[View]:
        """Returns the views that its unconditional policies give of every event in the envelope."""
        meter.spend(len(self.unconditional))
        policies = (grant.policy for grant in self.unconditional)
        return [policy.view for policy in policies if covers(policy, subscriber, envelope)]


class Access:
    """What one subscriber may see of the events in one envelope.

    `view` gives what `pubsub_policy.access.view_of` would for all the policies.
    """

    def __init__(
        self, subscriber: Subscriber, envelope: Envelope, policy_sets: list[PolicySet], meter: Meter
    ) -> None:
        self._subscriber = subscriber
        self.parties = Parties(envelope.sender, subscriber.owner)
        views: list[View] = []
        for policy_set in policy_sets:
            views += policy_set.views(subscriber, envelope, meter)
        if sees_whole(subscriber, envelope):
            views = [WHOLE]
        # What is visible of every event in the envelope.
        self.base_view = union(views) if views else None
        self.policy_sets = (
            [] if self.base_view is WHOLE else [s for s in policy_sets if s.conditional.size]
        )

    def view(self, probe: Probe, found: list[Grant], meter: Meter) -> View | None:
        """`found` is what the indexes of `self.policy_sets` returned for the event."""
        view = self.base_view
        for grant in found:
            if grant.permits(probe, self._subscriber, self.parties, meter):
                view = grant.widen(view)
        return view


class Grants:
    """All orgs' policies."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._by_id: dict[tuple[str, str], Grant] = {}
        self._policy_sets: dict[str, dict[Audience, PolicySet]] = {}

    def put(self, policy_id: str, policy: Policy) -> None:
        self.remove(policy.org, policy_id)
        grant = Grant(policy, self._catalog)
        if not grant.alternatives:
            return  # Its filter can match nothing.
        self._by_id[policy.org, policy_id] = grant
        policy_set = self._policy_sets.setdefault(policy.org, {}).setdefault(
            policy.audience, PolicySet()
        )
        if policy.filter:
            policy_set.conditional.add(grant, grant.alternatives)
        else:
            policy_set.unconditional[grant] = None

    def remove(self, org: str, policy_id: str) -> None:
        grant = self._by_id.pop((org, policy_id), None)
        if grant is None:
            return
        policy_sets = self._policy_sets[org]
        policy_set = policy_sets[grant.policy.audience]
        if grant.policy.filter:
            policy_set.conditional.remove(grant, grant.alternatives)
        else:
            del policy_set.unconditional[grant]
        if not policy_set.unconditional and not policy_set.conditional.size:
            del policy_sets[grant.policy.audience]
        if not policy_sets:
            del self._policy_sets[org]

    def policy_sets(self, envelope: Envelope) -> Mapping[Audience, PolicySet]:
        """Returns the publisher's policy sets, or none if the events name their own recipients."""
        return self._policy_sets.get(envelope.sender.org, {}) if envelope.to is None else {}

    def access(self, subscriber: Subscriber, envelope: Envelope, meter: Meter) -> Access:
        policy_sets = self.policy_sets(envelope)
        own = [
            policy_sets[audience] for audience in subscriber.audiences if audience in policy_sets
        ]
        return Access(subscriber, envelope, own, meter)
