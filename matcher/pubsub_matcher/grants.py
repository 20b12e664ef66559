"""The policies in force, indexed by org, audience and filter, so that an event tries only a few."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pubsub_matcher.index import Catalog, Index, plan
from pubsub_matcher.versions import NEVER, Bag, Versions
from pubsub_policy.audience import Audience
from pubsub_policy.policies import Policy
from pubsub_policy.views import View
from pubsub_schemas.filters import EqualsRef, Filter, leaves
from pubsub_schemas.meter import Meter


class Granted:
    """What some conditional policies give of one event."""

    __slots__ = ("view", "with_refs")

    def __init__(self, view: View | None, with_refs: Sequence[Grant]) -> None:
        self.view = view  # To all of their audience.
        self.with_refs = with_refs  # Each gives its view to those for whom its refs hold.


class Grant:
    """A policy, with its filter split into terms for an index and a residual."""

    def __init__(self, policy: Policy, catalog: Catalog, meter: Meter) -> None:
        self.policy = policy
        self.born = self.died = NEVER
        self.alternatives, residual = plan(policy.filter, catalog, meter)
        self.with_refs = tuple(each for each in residual if _refs((each,)))
        # This part is the same for every reader, so it is evaluated once for an event.
        self.without_refs = tuple(each for each in residual if not _refs((each,)))
        self.depends_on_identity = "subscriber.id" in _refs(residual)
        # If the filter requires a field to equal the subscriber's org or id, then that field of an
        # event names the only subscribers that the policy can grant it to.
        subscriber_ref = (
            c for c in residual if isinstance(c, EqualsRef) and not c.source.conversion
        )
        self.subscriber_ref = next(subscriber_ref, None)
        # Most events meet only one policy. So that they allocate nothing, two results are made now:
        # the list of only this grant, which nobody may alter, and what it grants if the index has
        # checked all of its filter.
        self.alone = [self]
        self.outright = None if residual else Granted(policy.view, ())


def _refs(constraints: Filter) -> set[str]:
    return {leaf.ref for _, leaf in leaves(constraints) if isinstance(leaf, EqualsRef)}


class PolicySet:
    """One org's policies for one audience, the unborn and the dead among them."""

    def __init__(self) -> None:
        self.unconditional: Bag[Grant] = Bag()  # Those without a filter.
        self.conditional: Index[Grant] = Index()
        self.with_refs = 0  # How many of those have a `ref`.


class Grants:
    """All orgs' policies. Calls for one org must not be interleaved with each other."""

    def __init__(self, catalog: Catalog, versions: Versions, meter: Meter) -> None:
        self._catalog = catalog
        self._versions = versions
        self._meter = meter
        self._living: dict[tuple[str, str], Grant] = {}
        self._policy_sets: dict[str, dict[Audience, PolicySet]] = {}

    def of(self, org: str) -> Mapping[Audience, PolicySet]:
        return self._policy_sets.get(org, {})

    def put(self, policy_id: str, policy: Policy) -> None:
        grant = Grant(policy, self._catalog, self._meter)
        if not grant.alternatives:  # Its filter can match nothing.
            self.remove(policy.org, policy_id)
            return
        policy_sets = self._policy_sets.setdefault(policy.org, {})
        policy_set = policy_sets.setdefault(policy.audience, PolicySet())
        if policy.filter:
            policy_set.with_refs += bool(grant.with_refs)
            policy_set.conditional.add(grant, grant.alternatives, self._meter)
        else:
            policy_set.unconditional.add(grant)
        self._replace(policy.org, policy_id, grant)

    def remove(self, org: str, policy_id: str) -> None:
        self._replace(org, policy_id, None)

    def _replace(self, org: str, policy_id: str, new: Grant | None) -> None:
        old = self._living.pop((org, policy_id), None)
        if new is not None:
            self._living[org, policy_id] = new
        self._versions.advance(born=new, died=old)
        if old is not None:
            self._versions.retire(org, old, self._discard)

    def _discard(self, grant: Grant) -> None:
        policy = grant.policy
        policy_sets = self._policy_sets[policy.org]
        policy_set = policy_sets[policy.audience]
        if policy.filter:
            policy_set.conditional.remove(grant, grant.alternatives, self._meter)
            policy_set.with_refs -= bool(grant.with_refs)
        else:
            policy_set.unconditional.remove(grant)
        if not policy_set.unconditional and not policy_set.conditional.size:
            del policy_sets[policy.audience]
        if not policy_sets:
            del self._policy_sets[policy.org]
