"""Checks that a request which `?id=` skipped whole had been stored.

No answer says where it is. But if nobody got any of it, then no stream that went through all the
places where it can be may have owed it.
"""

from __future__ import annotations

from math import inf

from chaos.case import Case
from chaos.history import Violation
from chaos.rules import Window
from chaos.timeline import Stored


class Skips:
    def __init__(self, history, timeline, rules, clocks, consumers):
        self._timeline, self._rules, self._clocks = timeline, rules, clocks
        self._consumers = consumers
        # A shard or a throttle may leave out an event that matches.
        self._connections = [c for c in history.connections if c.frames and not c.stream.by]

    def check(self):
        for request in self._timeline.unplaced:
            later = request.answered_s < inf and self._timeline.first_sent_after(request.answered_s)
            if later:
                yield from self._check_request(request, later)

    def _check_request(self, request, later):
        sent_s, timeline = request.sent_s, self._timeline
        times = sent_s, request.answered_s, timeline.time_reached_ns(sent_s), later.last_ns
        for connection in self._connections:
            if frame := self._frame_past(connection, timeline.reached(sent_s), later.position):
                window = Window(max(sent_s, connection.opened_s), frame.received_s)
                for event in (Stored(0, data, request, *times) for data in request.events):
                    case = Case(self._rules, self._clocks, connection.stream, event, window)
                    if not case.allows(()):
                        yield Violation("lost", f"{connection} never got {event}, skipped as known")

    def _frame_past(self, connection, after, through):
        """The frame with which the connection had gone through that whole stretch, with no gap."""
        if self._consumers.start_of(connection) > after:
            return None
        for frame in connection.frames:
            if frame.kind.startswith("gap") and frame.position > after:
                return None
            if frame.position >= through:
                return frame
        return None
