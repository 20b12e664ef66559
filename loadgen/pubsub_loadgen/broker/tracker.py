"""Tracks each request from its send to its last delivery, checking and counting the deliveries.

A request is *settled* once it is acknowledged and all of its matching events have arrived. Only
settled requests count towards throughput, so a broker gains nothing by accepting more than it
delivers.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.latency import Histogram
from pubsub_loadgen.broker.reference_run import ExpectedMatches
from pubsub_loadgen.broker.request_source import SEQ_STRIDE, in_batches

Arrival = tuple[int, list[str]]  # An event's `seq`, and the ids of the subscriptions it matched.


class Window(NamedTuple):
    """The part of a run that is measured."""

    start_s: float
    end_s: float

    def holds(self, time_s: float) -> bool:
        return self.start_s <= time_s < self.end_s


class Rates(NamedTuple):
    events_per_s: float
    deliveries_per_s: float
    matches_per_s: float


class _Expected(NamedTuple):
    arrivals: list[tuple[int, list[str]]]  # Each event's index in the request, and its sorted ids.
    matches: int


@dataclass(slots=True)
class _PendingRequest:
    expected: _Expected
    due_s: float
    sent_tick: int
    acknowledged_tick: int | None = None
    arrived: int = 0


class RequestTracker:
    def __init__(
        self, expected_matches: ExpectedMatches, batch: int, began_s: float, window: Window
    ) -> None:
        # Of requests scheduled inside the window, however late they arrive.
        self.latency = Histogram()
        self.send_lag = Histogram()
        self._batch = batch
        self._window = window
        self._expected = list(map(_expect, in_batches(expected_matches, batch)))
        self._pending: dict[int, _PendingRequest] = {}
        # A logical clock that orders sends and acknowledgements. The real clock cannot, as two of
        # its readings may be equal.
        self._tick = 0
        self._newest_arrived_tick = 0
        self._events = self._deliveries = self._matches = 0
        self._counted_from_s = self._counted_to_s = began_s

    @property
    def unsettled(self) -> int:
        return len(self._pending)

    def is_settled(self, request: int) -> bool:
        return request not in self._pending

    def next_with_deliveries(self, request: int) -> int:
        """The first request from this one on that has a matching event, or this one if none has."""
        one_round = range(request, request + len(self._expected))
        return next((each for each in one_round if self._expected_of(each).arrivals), request)

    def sent(self, request: int, due_s: float, now_s: float) -> None:
        self._tick += 1
        self._pending[request] = _PendingRequest(self._expected_of(request), due_s, self._tick)
        if self._window.holds(due_s):
            self.send_lag.add(now_s - due_s)

    def acknowledged(self, request: int, now_s: float) -> None:
        pending = self._pending[request]
        pending.acknowledged_tick = self._tick
        self._settle(request, pending, now_s)

    def arrived(self, arrivals: Iterable[Arrival], now_s: float) -> None:
        for request, group in groupby(arrivals, lambda arrival: arrival[0] // SEQ_STRIDE):
            pending = self._pending.get(request)
            if pending is None:
                raise WrongDelivery(f"request {request} delivered more than it should")
            self._check_order(request, pending)
            got = [(seq % SEQ_STRIDE, sorted(ids)) for seq, ids in group]
            wanted = pending.expected.arrivals[pending.arrived : pending.arrived + len(got)]
            if got != wanted:
                raise WrongDelivery(f"in request {request}, {_first_difference(got, wanted)}")
            pending.arrived += len(got)
            if self._window.holds(pending.due_s):
                self.latency.add(now_s - pending.due_s, len(got))
            self._settle(request, pending, now_s)

    def check_nothing_lost(self) -> None:
        """Raises WrongDelivery if any request is unsettled.

        Call it after a final request has settled that was sent once all the others were
        acknowledged. Delivery is in order, so whatever is still missing then is lost.
        """
        if self._pending:
            raise WrongDelivery(f"events of request {min(self._pending)} never arrived")

    def rates(self) -> Rates:
        """Throughput, from the last settlement before the window to the first one after it.

        Requests settle in bursts. Counting between two settlements, and not between the window's
        own edges, avoids counting part of a burst.
        """
        seconds = self._counted_to_s - self._counted_from_s
        return Rates(self._events / seconds, self._deliveries / seconds, self._matches / seconds)

    def _expected_of(self, request: int) -> _Expected:
        return self._expected[(request - 1) % len(self._expected)]

    def _check_order(self, request: int, pending: _PendingRequest) -> None:
        # Concurrent requests may be logged in any order. But a request that was acknowledged before
        # another was sent must be delivered before it.
        acknowledged = pending.acknowledged_tick
        if acknowledged is not None and acknowledged < self._newest_arrived_tick:
            raise WrongDelivery(f"request {request} was overtaken by one sent after its ack")
        self._newest_arrived_tick = max(self._newest_arrived_tick, pending.sent_tick)

    def _settle(self, request: int, pending: _PendingRequest, now_s: float) -> None:
        if pending.acknowledged_tick is None or pending.arrived < len(pending.expected.arrivals):
            return
        del self._pending[request]
        if now_s < self._window.start_s:
            self._counted_from_s = now_s
        elif self._counted_to_s < self._window.end_s:
            self._counted_to_s = now_s
            self._events += self._batch
            self._deliveries += pending.arrived
            self._matches += pending.expected.matches


def _expect(expected_matches: ExpectedMatches) -> _Expected:
    arrivals = [(index, ids) for index, ids in enumerate(expected_matches) if ids is not None]
    return _Expected(arrivals, sum(len(ids) for _, ids in arrivals))


def _first_difference(got: list[Arrival], wanted: list[Arrival]) -> str:
    for (index, ids), (wanted_index, wanted_ids) in zip(got, wanted, strict=False):
        if (index, ids) != (wanted_index, wanted_ids):
            return f"event {index} came for {ids}, not event {wanted_index} for {wanted_ids}"
    return f"event {got[len(wanted)][0]} came after the last one expected"
