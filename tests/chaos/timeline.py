"""Works out from a history which events were stored, in what order, and when."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import inf

from chaos.history import Request, Violation
from pubsub_schemas.times import parse_time


@dataclass(slots=True)
class Stored:
    position: int
    data: dict
    request: Request
    # It entered the log between these.
    earliest_s: float = -inf
    latest_s: float = inf
    # The log's time for it. The two differ only if no stream got any of its request.
    first_ns: float = -inf
    last_ns: float = inf

    def key_at(self, by):
        """For `latest` and `every_s`. No policy of a run transforms the paths that they go by."""
        return self.request.sender.org, self.data[by]

    def origin_for(self, identity):
        """The `publisher` and `sender` that it is to be shown."""
        org, name = self.request.sender
        return org, name if org == identity.org else None

    def __str__(self):
        return f"event {self.data['id']} (sent at {self.request.sent_s:.3f} s)"


class Timeline:
    """A request counts as stored, all of it, if it was acknowledged or any of it was delivered.

    Those whose position no client learned are `unplaced`, and have no `events` here.
    """

    def __init__(self, history):
        self.violations = []
        self.events = []
        self.unplaced = []
        self._history = history
        self._place(history)
        self._bound()
        self._positions = [event.position for event in self.events]
        self._check_order()
        self._check_default_since(history)

    def between(self, after, through):
        start, end = (bisect_right(self._positions, each) for each in (after, through))
        return self.events[start:end]

    def following(self, event):
        start = bisect_right(self._positions, event.position)
        return (self.events[i] for i in range(start, len(self.events)))

    def reached(self, at_s):
        """A position that the log had surely reached by then."""
        count = bisect_left(self.events, at_s, key=lambda event: event.latest_s)
        return self.events[count - 1].position if count else 0

    def first_sent_after(self, at_s):
        """The first event that surely entered the log after then, or None."""
        count = bisect_right(self.events, at_s, key=lambda event: event.earliest_s)
        return self.events[count] if count < len(self.events) else None

    def may_have_unplaced_after(self, event, by_s):
        """Whether by then the log may have had, after the event, an unplaced one of its org."""
        return any(
            each.sender.org == event.request.sender.org
            and each.sent_s < by_s
            and event.earliest_s < each.answered_s
            for each in self.unplaced
        )

    def retained_after(self, at_s):
        """A position after which retention had surely dropped nothing by then.

        Less than half of `retention_bytes` had been published after it.
        """
        if self._history.retention_bytes is None:
            return 0
        bytes_free = self._history.retention_bytes / 2
        bytes_free -= sum(each.size for each in self.unplaced if each.sent_s < at_s)
        count = bisect_right(self.events, at_s, key=lambda event: event.earliest_s)
        for request, events in groupby(reversed(self.events[:count]), lambda event: event.request):
            if bytes_free <= 0:
                return next(events).position
            bytes_free -= request.size
        return 0

    def time_reached_ns(self, at_s):
        """A time that the log had surely reached by then."""
        count = bisect_left(self.events, at_s, key=lambda event: event.latest_s)
        return self.events[count - 1].first_ns if count else -inf

    def _place(self, history):
        requests = history.requests
        sources = {
            event["id"]: (number, len(request.events) - 1 - i)
            for number, request in enumerate(requests)
            for i, event in enumerate(request.events)
        }
        ends = {n: each.position for n, each in enumerate(requests) if each.position is not None}
        times, cursors = {}, {}
        for source, got in history.deliveries():
            name = got.data.get("id")
            if name not in sources:
                self._add("invented", f"{source} got {name}, which nobody published")
                continue
            number, followers = sources[name]
            if ends.setdefault(number, got.position + followers) != got.position + followers:
                self._add("stored_twice", f"{source} got event {name} at a second position")
            elif cursors.setdefault(name, got.cursor) != got.cursor:
                self._add("wrong_envelope", f"{source} got another cursor for event {name}")
            elif times.setdefault(number, got.time_ns) != got.time_ns:
                self._add("wrong_envelope", f"{source} got another time for event {name}")
        self.unplaced = [each for number, each in enumerate(requests) if number not in ends]
        for number, end in ends.items():
            request = requests[number]
            for position, data in enumerate(request.events, end + 1 - len(request.events)):
                self.events.append(event := Stored(position, data, request))
                if number in times:
                    event.first_ns = event.last_ns = times[number]
        self.events.sort(key=lambda event: event.position)

    def _bound(self):
        """What holds for an event's neighbours in the log narrows what holds for it."""
        earliest_s, first_ns = -inf, -inf
        for event in self.events:
            event.earliest_s = earliest_s = max(earliest_s, event.request.sent_s)
            event.first_ns = first_ns = first_ns if event.first_ns == -inf else event.first_ns
        latest_s, last_ns = inf, inf
        for event in reversed(self.events):
            event.latest_s = latest_s = min(latest_s, event.request.answered_s)
            event.last_ns = last_ns = last_ns if event.last_ns == inf else event.last_ns

    def _check_order(self):
        for before, event in pairwise(self.events):
            if before.position == event.position:
                self._add("overwritten", f"{event} has the position of {before}")
            if before.earliest_s > event.request.answered_s:
                self._add("reordered", f"{event} follows one that was sent after its answer")
            if before.first_ns > event.first_ns:
                self._add("time_went_back", f"{event} has an earlier time than {before}")

    def _check_default_since(self, history):
        """A default `since` must separate earlier events from later, whatever the clocks did."""
        for (org, name), versions in history.policies.items():
            for version in (each for each in versions if each.since is not None):
                since_ns = parse_time(version.since)
                older = bisect_left(self.events, version.sent_s, key=lambda e: e.latest_s)
                newer = bisect_right(self.events, version.answered_s, key=lambda e: e.earliest_s)
                opens_past = older and self.events[older - 1].first_ns >= since_ns
                hides_future = newer < len(self.events) and self.events[newer].last_ns < since_ns
                if opens_past or hides_future:
                    self._add("wrong_since", f"policy {org}/{name}, put at {version.sent_s:.3f} s")

    def _add(self, kind, detail):
        self.violations.append(Violation(kind, detail))
