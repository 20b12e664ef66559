"""Searches an annex: the index that an org or identity gets when its filters would slow others.

Here the grant comes first, and the index sees only what some reader of that party may see. So the
search costs nothing on other events, and charging its time tells of nothing hidden.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from pubsub_matcher.answers import AnswerBuilder
from pubsub_matcher.broad import named_by, shared_audiences
from pubsub_matcher.grants import Grant, Grants, Shelf
from pubsub_matcher.index import Probe
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.stopwatch import Stopwatch
from pubsub_matcher.subscriptions import Party, Reader, Subscription
from pubsub_policy.access import Envelope
from pubsub_policy.audience import Audience, audience_of_one
from pubsub_policy.views import WHOLE, View, union
from pubsub_schemas.evaluator import Parties
from pubsub_schemas.paths import Event


class _Glimpse(Probe):
    """What the party may see of an item."""

    def __init__(self, event: Event, envelope: Envelope, item: Item) -> None:
        super().__init__(event, envelope)
        self.item = item


class _Outlook:
    """The union of the views of an annex's wanted readers, found without asking each of them."""

    def __init__(
        self, party: Party, wanted: Callable[[Reader], bool], grants: Grants, stopwatch: Stopwatch
    ) -> None:
        self._members = party.members
        self._wanted = wanted
        self._grants = grants
        self._stopwatch = stopwatch
        self._delegates: dict[Audience, Reader | None] = {}
        self.least: View | None = None  # Every event in the envelope is seen at least this much.
        self.shelves: list[Shelf] = []  # These may show more.

    def enter(self, envelope: Envelope) -> None:
        self.least, self.shelves = WHOLE, []
        if any(map(self._delegate, [audience_of_one(envelope.sender), *(envelope.to or ())])):
            return
        views, shelves = [], self._grants.shelves(envelope)
        for audience in shared_audiences(shelves, self._members):
            if reader := self._delegate(audience):
                shelf = shelves[audience]
                views += shelf.views(reader, envelope, self._stopwatch)
                self.shelves += [shelf] if shelf.conditional.size else []
        self.least = union(views) if views else None
        if self.least is WHOLE:
            self.shelves = []

    def view(self, item: Item, chunk: Chunk) -> View | None:
        view = self.least
        for grant in chunk.grants(self.shelves, item):
            if self._opens(grant, item):
                view = grant.widen(view)
        return view

    def _opens(self, grant: Grant, item: Item) -> bool:
        audience = grant.policy.audience
        if not grant.is_personal:
            return self._opens_to(self._delegates[audience], grant, item)
        groups: Iterable[set[Reader]] = [self._members[audience]]
        if grant.naming is not None:
            groups = named_by(item, grant, self._members, self._stopwatch)
        readers = (reader for group in groups for reader in group if self._counts(reader))
        return any(self._opens_to(reader, grant, item) for reader in readers)

    def _opens_to(self, reader: Reader | None, grant: Grant, item: Item) -> bool:
        assert reader is not None
        parties = Parties(item.envelope.sender, reader.owner)
        return grant.opens(item, reader, parties, self._stopwatch)

    def _counts(self, reader: Reader) -> bool:
        return len(reader.subscriptions) > len(reader.broad) and self._wanted(reader)

    def _delegate(self, audience: Audience) -> Reader | None:
        """One member stands for all, unless a policy tells them apart by name."""
        if audience not in self._delegates:
            members = self._members.get(audience, ())
            self._delegates[audience] = next(filter(self._counts, members), None)
        return self._delegates[audience]


class AnnexSearch:
    """Within one batch."""

    def __init__(
        self,
        party: Party,
        wanted: Callable[[Reader], bool],
        grants: Grants,
        answer: AnswerBuilder,
        stopwatch: Stopwatch,
    ) -> None:
        assert party.annex is not None
        self._org = party.org
        self._index = party.annex
        self._outlook = _Outlook(party, wanted, grants, stopwatch)
        self._answer = answer
        self._stopwatch = stopwatch
        self._singly = False  # Once many events at once have taken too long.
        self._done = 0  # Events before this one have their candidates.
        self._envelope: Envelope | None = None  # that the outlook has entered
        self._shown_envelope: Envelope

    def advance(self, chunk: Chunk, start: int) -> int:
        """Finds the candidates of event `start`, and maybe more. Gives the first without them."""
        while self._done <= start:
            glimpses, stop = self._glimpses(chunk, start)
            if len(glimpses) == 1 and glimpses[0].item.number > start:
                # It could overrun, which would end the answer before the events on the way to it.
                self._done = glimpses[0].item.number
            elif not glimpses or self._search(glimpses):
                self._done = stop
            else:
                self._singly = True
        return self._done

    def _glimpses(self, chunk: Chunk, start: int) -> tuple[list[_Glimpse], int]:
        """Of the events from `start` to the number given."""
        glimpses, outlook, stopwatch = [], self._outlook, self._stopwatch
        for item in chunk.items[start - chunk.start :]:
            if item.envelope is not self._envelope:
                self._enter(item.envelope)
            view = outlook.least
            if outlook.shelves:
                stopwatch.switch_to_publisher(item.envelope.sender.org)
                view = outlook.view(item, chunk)
                stopwatch.switch(None)
            if view is not None:
                shown = self._answer.shown(item, view)
                glimpses.append(_Glimpse(shown, self._shown_envelope, item))
            if stopwatch.is_up or (self._singly and glimpses):
                return glimpses, item.number + 1
        return glimpses, chunk.stop

    def _enter(self, envelope: Envelope) -> None:
        self._envelope = self._shown_envelope = envelope
        if envelope.sender.org != self._org:
            self._shown_envelope = envelope._replace(sender=envelope.sender._replace(name=""))
        self._stopwatch.switch_to_publisher(envelope.sender.org)
        self._outlook.enter(envelope)
        self._stopwatch.switch(None)

    def _search(self, glimpses: list[_Glimpse]) -> bool:
        """Says whether it got through."""
        stopwatch = self._stopwatch
        stopwatch.switch(stopwatch.subscriber(self._org))
        if len(glimpses) == 1:
            got_through = self._add_candidates(glimpses)
        else:
            attempt = stopwatch.attempt(lambda: self._add_candidates(glimpses), len(glimpses))
            got_through = bool(attempt)
        stopwatch.switch(None)
        return got_through

    def _add_candidates(self, glimpses: list[_Glimpse]) -> bool:
        pairs = self._index.search(glimpses, self._stopwatch)
        self._stopwatch.spend(len(pairs))
        # Nothing interrupts the rest, so a search that is given up leaves no candidates behind.
        seen: set[tuple[_Glimpse, Subscription]] = set()
        for pair in pairs:
            glimpse, subscription = pair
            if glimpse.had_lists or subscription.proviso.may_repeat:
                if pair in seen:
                    continue
                seen.add(pair)
            glimpse.item.add(subscription)
        return True
