"""Follows each request from its sending to its last delivery, checking and counting on the way.

A request is *settled* once it is acknowledged and every event of it that matches has arrived. Only
settled requests count, so a broker gains nothing by accepting more than it delivers.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.latency import Histogram
from pubsub_loadgen.broker.survey import Answers
from pubsub_loadgen.broker.tape import PLACES, in_batches

Arrival = tuple[int, list[str]]  # An event's seq, and the subscriptions it came for.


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
    arrivals: list[tuple[int, list[str]]]  # Places in the request, with their sorted ids.
    matches: int


@dataclass(slots=True)
class _Flight:
    expected: _Expected
    due_s: float
    sent_tick: int
    acknowledged_tick: int | None = None
    arrived: int = 0


class Tally:
    def __init__(self, answers: Answers, batch: int, began_s: float, window: Window) -> None:
        self.latency = Histogram()  # Of deliveries due inside the window, whenever they came.
        self.send_lag = Histogram()
        self._batch = batch
        self._window = window
        self._expected = list(map(_expect, in_batches(answers, batch)))
        self._flights: dict[int, _Flight] = {}
        self._tick = 0  # Orders sendings and acknowledgements, as equal clock readings cannot.
        self._newest_arrived_tick = 0
        self._events = self._deliveries = self._matches = 0
        self._counted_from_s = self._counted_to_s = began_s

    @property
    def unsettled(self) -> int:
        return len(self._flights)

    def is_settled(self, request: int) -> bool:
        return request not in self._flights

    def next_with_deliveries(self, request: int) -> int:
        """That request or the first after it that delivers anything; itself if none does."""
        one_round = range(request, request + len(self._expected))
        return next((each for each in one_round if self._expected_of(each).arrivals), request)

    def sent(self, request: int, due_s: float, now_s: float) -> None:
        self._tick += 1
        self._flights[request] = _Flight(self._expected_of(request), due_s, self._tick)
        if self._window.holds(due_s):
            self.send_lag.add(now_s - due_s)

    def acknowledged(self, request: int, now_s: float) -> None:
        flight = self._flights[request]
        flight.acknowledged_tick = self._tick
        self._settle(request, flight, now_s)

    def arrived(self, arrivals: Iterable[Arrival], now_s: float) -> None:
        for request, group in groupby(arrivals, lambda arrival: arrival[0] // PLACES):
            flight = self._flights.get(request)
            if flight is None:
                raise WrongDelivery(f"request {request} delivered more than it should")
            self._check_order(request, flight)
            got = [(seq % PLACES, sorted(ids)) for seq, ids in group]
            wanted = flight.expected.arrivals[flight.arrived : flight.arrived + len(got)]
            if got != wanted:
                raise WrongDelivery(f"in request {request}, {_first_difference(got, wanted)}")
            flight.arrived += len(got)
            if self._window.holds(flight.due_s):
                self.latency.add(now_s - flight.due_s, len(got))
            self._settle(request, flight, now_s)

    def check_nothing_lost(self) -> None:
        """For when a request has settled that was sent after all others were acknowledged."""
        if self._flights:
            raise WrongDelivery(f"events of request {min(self._flights)} never arrived")

    def rates(self) -> Rates:
        """From the last settling before the window to the first after it.

        Requests settle in lumps. Counting between two of them leaves none cut in half.
        """
        seconds = self._counted_to_s - self._counted_from_s
        return Rates(self._events / seconds, self._deliveries / seconds, self._matches / seconds)

    def _expected_of(self, request: int) -> _Expected:
        return self._expected[(request - 1) % len(self._expected)]

    def _check_order(self, request: int, flight: _Flight) -> None:
        # Concurrent requests may be logged in any order. One answered before another was sent
        # must come first.
        answered = flight.acknowledged_tick
        if answered is not None and answered < self._newest_arrived_tick:
            raise WrongDelivery(f"request {request} was overtaken by one sent after its answer")
        self._newest_arrived_tick = max(self._newest_arrived_tick, flight.sent_tick)

    def _settle(self, request: int, flight: _Flight, now_s: float) -> None:
        if flight.acknowledged_tick is None or flight.arrived < len(flight.expected.arrivals):
            return
        del self._flights[request]
        if now_s < self._window.start_s:
            self._counted_from_s = now_s
        elif self._counted_to_s < self._window.end_s:
            self._counted_to_s = now_s
            self._events += self._batch
            self._deliveries += flight.arrived
            self._matches += flight.expected.matches


def _expect(answers: Answers) -> _Expected:
    arrivals = [(place, ids) for place, ids in enumerate(answers) if ids is not None]
    return _Expected(arrivals, sum(len(ids) for _, ids in arrivals))


def _first_difference(got: list[Arrival], wanted: list[Arrival]) -> str:
    for (place, ids), (wanted_place, wanted_ids) in zip(got, wanted, strict=False):
        if (place, ids) != (wanted_place, wanted_ids):
            return f"event {place} came for {ids}, not event {wanted_place} for {wanted_ids}"
    return f"event {got[len(wanted)][0]} came after the last one expected"
