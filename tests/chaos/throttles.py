"""Works out whether a throttled stream may leave an event out for a later one, or must."""

from __future__ import annotations

from chaos.case import Case
from pubsub_schemas.times import SECOND_NS


class Throttles:
    """`window` is that in which the stream's broker decided on the event.

    It had scanned all later events of the same `every_s` seconds by then.
    """

    def __init__(self, timeline, rules, clocks):
        self._timeline, self._rules, self._clocks = timeline, rules, clocks

    def may_be_superseded(self, stream, event, window):
        last = _interval(stream, event.last_ns)
        later = self._later(stream, event, window, lambda e: _interval(stream, e.first_ns) <= last)
        may_hide = self._timeline.may_have_unplaced_after(event, window.to_s)
        return may_hide or any(case.may_match() for case in later)

    def is_superseded(self, stream, event, window):
        """For an event that was delivered, whose time is therefore known."""
        own = _interval(stream, event.first_ns)
        later = self._later(stream, event, window, lambda e: _interval(stream, e.last_ns) <= own)
        return any(not case.allows(()) for case in later)

    def _later(self, stream, event, window, is_in_interval):
        key = event.key_at(stream.by)
        for each in self._timeline.following(event):
            if each.earliest_s > window.to_s or not is_in_interval(each):
                return
            if each.key_at(stream.by) == key:
                its_window = window._replace(from_s=max(window.from_s, each.earliest_s))
                yield Case(self._rules, self._clocks, stream, each, its_window)


def _interval(stream, time_ns):
    """Which `every_s` seconds the time is in. An infinite one stands for a time without bound."""
    is_known = isinstance(time_ns, int)
    return time_ns // (stream.throttle.every_s * SECOND_NS) if is_known else time_ns
