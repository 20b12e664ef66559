"""Searches a tenant index: the index that an org or identity gets if its filters are costly.

The shared index is searched first and grants are checked afterwards. Here the order is reversed:
the index is given only the events, and the fields, that some reader of the tenant may see. So the
search costs nothing on other events, and its time can be charged to the tenant without revealing
anything about hidden data.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from pubsub_matcher.answers import AnswerBuilder
from pubsub_matcher.grants import Grant, Grants, PolicySet
from pubsub_matcher.index import Probe
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.stopwatch import Stopwatch
from pubsub_matcher.subscriptions import ReaderState, Subscription, Tenant
from pubsub_matcher.unindexed import readers_named_by, shared_audiences
from pubsub_policy.access import Envelope
from pubsub_policy.audience import Audience, audience_of_one
from pubsub_policy.views import WHOLE, View, union
from pubsub_schemas.evaluator import Parties
from pubsub_schemas.paths import Event


class _ProjectedEvent(Probe):
    """An event of the batch, reduced to what the tenant may see of it."""

    def __init__(self, event: Event, envelope: Envelope, item: Item) -> None:
        super().__init__(event, envelope)
        self.item = item


class _UnitedView:
    """The union of the views of a tenant's readers, computed by audience, not reader by reader.

    Only readers that the batch is matched for, and that have an indexed subscription, count.
    """

    def __init__(
        self,
        tenant: Tenant,
        wanted: Callable[[ReaderState], bool],
        grants: Grants,
        stopwatch: Stopwatch,
    ) -> None:
        self._members = tenant.members
        self._wanted = wanted
        self._grants = grants
        self._stopwatch = stopwatch
        self._representatives: dict[Audience, ReaderState | None] = {}
        self.base_view: View | None = None  # What is visible of every event in the envelope.
        self.policy_sets: list[PolicySet] = []  # Their conditional policies may show more.

    def enter(self, envelope: Envelope) -> None:
        """Prepares for the events of another envelope."""
        self.base_view, self.policy_sets = WHOLE, []
        if any(map(self._representative, [audience_of_one(envelope.sender), *(envelope.to or ())])):
            return
        views, policy_sets = [], self._grants.policy_sets(envelope)
        for audience in shared_audiences(policy_sets, self._members):
            if reader := self._representative(audience):
                policy_set = policy_sets[audience]
                views += policy_set.views(reader, envelope, self._stopwatch)
                self.policy_sets += [policy_set] if policy_set.conditional.size else []
        self.base_view = union(views) if views else None
        if self.base_view is WHOLE:
            self.policy_sets = []

    def view(self, item: Item, chunk: Chunk) -> View | None:
        view = self.base_view
        for grant in chunk.grants(self.policy_sets, item):
            if self._permits_any(grant, item):
                view = grant.widen(view)
        return view

    def _permits_any(self, grant: Grant, item: Item) -> bool:
        audience = grant.policy.audience
        if not grant.depends_on_identity:
            return self._permits(self._representatives[audience], grant, item)
        groups: Iterable[set[ReaderState]] = [self._members[audience]]
        if grant.subscriber_ref is not None:
            groups = readers_named_by(item, grant, self._members, self._stopwatch)
        readers = (reader for group in groups for reader in group if self._counts(reader))
        return any(self._permits(reader, grant, item) for reader in readers)

    def _permits(self, reader: ReaderState | None, grant: Grant, item: Item) -> bool:
        assert reader is not None
        parties = Parties(item.envelope.sender, reader.owner)
        return grant.permits(item, reader, parties, self._stopwatch)

    def _counts(self, reader: ReaderState) -> bool:
        return len(reader.subscriptions) > len(reader.unindexed) and self._wanted(reader)

    def _representative(self, audience: Audience) -> ReaderState | None:
        """Returns one reader of the audience, if any counts.

        It stands for all of them, except under a policy that depends on the subscriber's identity.
        """
        if audience not in self._representatives:
            members = self._members.get(audience, ())
            self._representatives[audience] = next(filter(self._counts, members), None)
        return self._representatives[audience]


class TenantIndexSearch:
    """The search of one tenant index during one batch."""

    def __init__(
        self,
        tenant: Tenant,
        wanted: Callable[[ReaderState], bool],
        grants: Grants,
        answer: AnswerBuilder,
        stopwatch: Stopwatch,
    ) -> None:
        assert tenant.index is not None
        self._org = tenant.org
        self._index = tenant.index
        self._united_view = _UnitedView(tenant, wanted, grants, stopwatch)
        self._answer = answer
        self._stopwatch = stopwatch
        self._singly = False  # Set once searching many events at once has taken too long.
        self._done = 0  # Events numbered below this already have their candidates.
        self._envelope: Envelope | None = None  # The one that the united view is prepared for.
        # The same, without the sender's name if the tenant may not see that.
        self._shown_envelope: Envelope

    def advance(self, chunk: Chunk, start: int) -> int:
        """Adds the candidates of event `start`, and maybe of later events.

        Returns the number of the first event that has not been searched.
        """
        while self._done <= start:
            probes, stop = self._project(chunk, start)
            if len(probes) == 1 and probes[0].item.number > start:
                # Put off this search until the events before it are verified. If it overran its
                # time limit now, the answer would end before those events.
                self._done = probes[0].item.number
            elif not probes or self._search(probes):
                self._done = stop
            else:
                self._singly = True
        return self._done

    def _project(self, chunk: Chunk, start: int) -> tuple[list[_ProjectedEvent], int]:
        """Projects the visible events from `start` on. Also returns the number it stopped at."""
        probes, united, stopwatch = [], self._united_view, self._stopwatch
        for item in chunk.items[start - chunk.start :]:
            if item.envelope is not self._envelope:
                self._enter(item.envelope)
            view = united.base_view
            if united.policy_sets:
                stopwatch.switch_to_publisher(item.envelope.sender.org)
                view = united.view(item, chunk)
                stopwatch.switch(None)
            if view is not None:
                shown = self._answer.shown(item, view)
                probes.append(_ProjectedEvent(shown, self._shown_envelope, item))
            if stopwatch.must_end or (self._singly and probes):
                return probes, item.number + 1
        return probes, chunk.stop

    def _enter(self, envelope: Envelope) -> None:
        self._envelope = self._shown_envelope = envelope
        if envelope.sender.org != self._org:
            self._shown_envelope = envelope._replace(sender=envelope.sender._replace(name=""))
        self._stopwatch.switch_to_publisher(envelope.sender.org)
        self._united_view.enter(envelope)
        self._stopwatch.switch(None)

    def _search(self, probes: list[_ProjectedEvent]) -> bool:
        """Returns False if a search of several events took too long and was abandoned."""
        stopwatch = self._stopwatch
        stopwatch.switch(stopwatch.subscriber(self._org))
        if len(probes) == 1:
            finished = self._add_candidates(probes)
        else:
            attempt = stopwatch.attempt(lambda: self._add_candidates(probes), len(probes))
            finished = bool(attempt)
        stopwatch.switch(None)
        return finished

    def _add_candidates(self, probes: list[_ProjectedEvent]) -> bool:
        pairs = self._index.search(probes, self._stopwatch)
        self._stopwatch.spend(len(pairs))
        # The stopwatch cannot raise from here on, so an abandoned search adds no candidates.
        seen: set[tuple[_ProjectedEvent, Subscription]] = set()
        for pair in pairs:
            probe, subscription = pair
            if probe.had_lists or subscription.residual.may_repeat:
                if pair in seen:
                    continue
                seen.add(pair)
            probe.item.add(subscription)
        return True
