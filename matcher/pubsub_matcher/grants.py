"""The policies in force, indexed by org, audience and filter, so that an event tries only a few."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeVar

from pubsub_matcher.index import Catalog, Index, plan
from pubsub_matcher.versions import NEVER, Bag, Versions
from pubsub_policy.audience import Audience, is_of_partners
from pubsub_policy.policies import Policy
from pubsub_policy.views import TransformingView, View
from pubsub_schemas.filters import PARTNER_REF, AnyObject, EqualsRef, Filter, Source, refs_in
from pubsub_schemas.meter import Meter, metered
from pubsub_schemas.paths import Meta, Path

K = TypeVar("K")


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
        self.with_refs = tuple(each for each in residual if refs_in((each,)))
        # This part is the same for every reader, so it is evaluated once for an event.
        self.without_refs = tuple(each for each in residual if not refs_in((each,)))
        self.has_ref = policy.has_ref
        self.is_conditional = bool(policy.filter) or self.has_ref
        self.depends_on_identity = "subscriber.id" in policy.refs
        view = policy.view
        has_pseudonyms = isinstance(view, TransformingView) and view.has_pseudonyms
        self.depends_on_org = self.has_ref or has_pseudonyms
        # If the filter requires a field to equal a ref, then that field of an event names the only
        # subscribers that the policy can grant it to.
        self.naming_ref = next(_required_refs(residual), None)
        # Whether `projected_search` finds its readers' candidates.
        names_partners = self.naming_ref is not None and is_of_partners(policy.audience)
        has_partner_ref = any(ref.startswith(PARTNER_REF) for ref in policy.refs)
        self.is_projected = view.transforms or names_partners or has_partner_ref
        # The event's top-level fields in which it selects elements, rounds or gives pseudonyms.
        entries = metered(view.entries(), meter) if view.transforms else ()
        self.transformed_names = tuple({e.path[0] for e in entries if not isinstance(e, tuple)})
        # Most events meet only one policy. So that they allocate nothing, two results are made now:
        # the list of only this grant, which nobody may alter, and what it grants if the index has
        # checked all of its filter.
        self.alone = [self]
        self.outright = None if residual or self.has_ref else Granted(view, ())


def _required_refs(constraints: Filter, base: Path = ()) -> Iterator[EqualsRef]:
    """Yields each ref that must hold and converts nothing, with its path from the event's top."""
    for each in constraints:
        if isinstance(each, AnyObject):
            yield from _required_refs(each.inner, base + each.path)
        elif isinstance(each, EqualsRef) and not each.source.conversion:
            key = each.source.key
            yield (
                each
                if isinstance(key, Meta) or not base
                else EqualsRef(Source(base + key), each.ref)
            )


class PolicySet:
    """One org's policies for one audience, the unborn and the dead among them."""

    def __init__(self) -> None:
        self.unconditional: Bag[Grant] = Bag()  # Those with neither a filter nor a ref.
        self.conditional: Index[Grant] = Index()
        self.by_org = 0  # How many may treat two orgs differently,
        self.by_identity = 0  # and how many two identities of one org.

    def count(self, grant: Grant, sign: int) -> None:
        self.by_org += sign * grant.depends_on_org
        self.by_identity += sign * grant.depends_on_identity


class _OrgGrants:
    def __init__(self) -> None:
        self.policy_sets: dict[Audience, PolicySet] = {}
        # How many grants each audience has: projected ones, others, and any if it is of partners.
        self.projected: dict[Audience, int] = {}
        self.unprojected: dict[Audience, int] = {}
        self.of_partners: dict[Audience, int] = {}
        self.transformed_names: dict[str, int] = {}  # How many grants have each.

    def count(self, grant: Grant, sign: int) -> None:
        audience = grant.policy.audience
        self.policy_sets[audience].count(grant, sign)
        tables = [self.projected if grant.is_projected else self.unprojected]
        for counts in [*tables, self.of_partners] if is_of_partners(audience) else tables:
            _count(counts, audience, sign)
        for name in grant.transformed_names:
            _count(self.transformed_names, name, sign)


def _count(counts: dict[K, int], key: K, sign: int) -> None:
    counts[key] = counts.get(key, 0) + sign
    if not counts[key]:
        del counts[key]


_NO_GRANTS = _OrgGrants()


class Grants:
    """All orgs' policies. Calls for one org must not be interleaved with each other."""

    def __init__(self, catalog: Catalog, versions: Versions, meter: Meter) -> None:
        self._catalog = catalog
        self._versions = versions
        self._meter = meter
        self._living: dict[tuple[str, str], Grant] = {}
        self._by_org: dict[str, _OrgGrants] = {}

    def of(self, org: str) -> Mapping[Audience, PolicySet]:
        return self._by_org.get(org, _NO_GRANTS).policy_sets

    def projecting(self, org: str) -> Collection[Audience]:
        """The audiences for which the org has a grant that `is_projected`."""
        return self._by_org.get(org, _NO_GRANTS).projected

    def not_projecting(self, org: str) -> Collection[Audience]:
        """The audiences for which it has a grant that is not."""
        return self._by_org.get(org, _NO_GRANTS).unprojected

    def for_partners(self, org: str) -> Collection[Audience]:
        """The audiences of partners for which it has any grant."""
        return self._by_org.get(org, _NO_GRANTS).of_partners

    def transformed_names(self, org: str) -> Collection[str]:
        """The top-level fields that any of its grants transforms."""
        return self._by_org.get(org, _NO_GRANTS).transformed_names

    def put(self, policy_id: str, policy: Policy) -> None:
        grant = Grant(policy, self._catalog, self._meter)
        if not grant.alternatives:  # Its filter can match nothing.
            self.remove(policy.org, policy_id)
            return
        of_org = self._by_org.setdefault(policy.org, _OrgGrants())
        policy_set = of_org.policy_sets.setdefault(policy.audience, PolicySet())
        of_org.count(grant, 1)
        if grant.is_conditional:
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
        of_org = self._by_org[policy.org]
        policy_set = of_org.policy_sets[policy.audience]
        if grant.is_conditional:
            policy_set.conditional.remove(grant, grant.alternatives, self._meter)
        else:
            policy_set.unconditional.remove(grant)
        of_org.count(grant, -1)
        if not policy_set.unconditional and not policy_set.conditional.size:
            del of_org.policy_sets[policy.audience]
        if not of_org.policy_sets:
            del self._by_org[policy.org]
