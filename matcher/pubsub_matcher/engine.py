"""Says which reader gets which event of a batch, and in which view. No I/O, no clock."""

from __future__ import annotations

from collections.abc import Collection

from pubsub_matcher.grants import Grants
from pubsub_matcher.index import Catalog, Probe
from pubsub_matcher.subscriptions import Reader, Subscription, Subscriptions
from pubsub_policy.access import Envelope, may_test
from pubsub_policy.audience import Audience, audience_of_one
from pubsub_policy.views import View
from pubsub_schemas import strict_json
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.identity import Owner
from pubsub_schemas.link import WHOLE, Answer, Hits, Run
from pubsub_schemas.paths import Event, Path

# An answer ends with the event that takes it past this size.
ANSWER_BYTES_MAX = 4 * 1024 * 1024
_HIT_BYTES = 64  # About what a hit costs the proxy to hold, beside its ids.


class Engine:
    def __init__(self, answer_bytes_max: int = ANSWER_BYTES_MAX) -> None:
        self._answer_bytes_max = answer_bytes_max
        self.catalog = Catalog()
        self.grants = Grants(self.catalog)
        self.subscriptions = Subscriptions(self.catalog)

    def match(
        self, runs: list[Run], events: list[Event], only: Collection[int] | None = None
    ) -> Answer:
        """`only` limits the answer to those readers."""
        answer = _AnswerBuilder()
        broad_by_origin: dict[object, list[Reader]] = {}
        for run in runs:
            to = None if run.to is None else frozenset(map(Audience, run.to))
            envelope = Envelope(Owner(run.org, run.name), run.time_ns, to)
            broad = broad_by_origin.get((envelope.sender, to))
            if broad is None:
                broad = broad_by_origin[envelope.sender, to] = self._broad_readers(envelope)
            for position in range(run.position, run.position + run.length):
                probe = self.catalog.probe(events[answer.events_done], envelope.sender)
                for reader, candidates in self._candidates(probe, broad).items():
                    if only is None or reader.number in only:
                        self._judge(reader, candidates, probe, envelope, position, answer)
                answer.next_event()
                if answer.size > self._answer_bytes_max:
                    return answer.finish()
        return answer.finish()

    def _broad_readers(self, envelope: Envelope) -> list[Reader]:
        granted = self.grants.audiences(envelope.sender.org) if envelope.to is None else envelope.to
        own = self.subscriptions.broad_readers([audience_of_one(envelope.sender)])
        return list(own | self.subscriptions.broad_readers(granted))

    def _candidates(self, probe: Probe, broad: list[Reader]) -> dict[Reader, list[Subscription]]:
        candidates: dict[Reader, list[Subscription]] = {reader: [] for reader in broad}
        for subscription in self.subscriptions.index.search(probe):
            candidates.setdefault(subscription.reader, []).append(subscription)
        return candidates

    def _judge(
        self,
        reader: Reader,
        candidates: list[Subscription],
        probe: Probe,
        envelope: Envelope,
        position: int,
        answer: _AnswerBuilder,
    ) -> None:
        # The grant comes first: nobody can spend time on, or time, an event that they may not see.
        view = self.grants.view(reader, envelope, probe)
        if view is None:
            return
        # The index looked at the whole event. On paths that are in view, the cut one is the same.
        shown = answer.shown(view, probe.event)
        parties = Parties(envelope.sender, reader.owner)
        candidates.extend(reader.broad.values())
        ids = [
            subscription.id
            for subscription in candidates
            if position > subscription.start
            and may_test(subscription.keys, view, reader, envelope)
            and matches(subscription.residual, shown, parties)
        ]
        if ids:
            answer.add(reader.number, view, b" ".join(sorted(ids)))


class _AnswerBuilder:
    """Cuts and serialises the current event once a view, however many readers share it."""

    def __init__(self) -> None:
        self.events_done = 0
        self.size = 0
        self._hits: dict[int, Hits] = {}
        self._cuts: list[bytes] = []
        self._shown: dict[frozenset[Path], Event] = {}
        self._cut_numbers: dict[frozenset[Path], int] = {}

    def shown(self, view: View, event: Event) -> Event:
        if view.whole:
            return event
        if view.fields not in self._shown:
            self._shown[view.fields] = view.cut(event)
        return self._shown[view.fields]

    def add(self, reader: int, view: View, ids: bytes) -> None:
        hits = self._hits.get(reader)
        if hits is None:
            hits = self._hits[reader] = Hits(reader, [], [], [])
        hits.events.append(self.events_done)
        hits.views.append(WHOLE if view.whole else self._cut_number(view))
        hits.ids.append(ids)
        self.size += _HIT_BYTES + len(ids)

    def next_event(self) -> None:
        self.events_done += 1
        if self._shown:
            self._shown, self._cut_numbers = {}, {}

    def finish(self) -> Answer:
        return Answer(self.events_done, list(self._hits.values()), self._cuts)

    def _cut_number(self, view: View) -> int:
        if view.fields not in self._cut_numbers:
            self._cut_numbers[view.fields] = len(self._cuts)
            self._cuts.append(strict_json.dumps(self._shown[view.fields]).encode())
            self.size += len(self._cuts[-1])
        return self._cut_numbers[view.fields]
