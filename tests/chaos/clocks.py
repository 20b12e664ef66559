"""What the broker's clocks may have shown, given the steps that the run made."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise
from math import inf

from chaos.history import ClockStep
from pubsub_schemas.times import SECOND_NS

# An expiry takes effect up to 2 s early. The rest is for the log's time, which creeps on by a
# microsecond an entry while it is ahead of every clock.
EXPIRY_SLACK_S = 2.1

_NEVER_STEPPED = [(0, -inf, inf)]


class Clocks:
    def __init__(self, history, timeline):
        self._began_ns, self._timeline = history.began_ns, timeline
        steps = defaultdict(lambda: [ClockStep("", -inf, 0)])
        for step in history.clock_steps:
            steps[step.proxy].append(step)
        # By proxy: each offset, with the times from and until which it held.
        self._spells = {
            proxy: [
                (a.offset_s, a.at_s, b.at_s) for a, b in pairwise([*each, ClockStep("", inf, 0)])
            ]
            for proxy, each in steps.items()
        }
        self._ahead = [spell for each in self._spells.values() for spell in each if spell[0] > 0]

    def latest_ns(self, proxy, window):
        """The latest time that the proxy's clock showed in the window."""
        return self._latest_ns(self._spells.get(proxy, _NEVER_STEPPED), window.from_s, window.to_s)

    def expiry_range_ns(self, window, event):
        """The earliest and the latest time by which a proxy may have judged `expires`.

        It goes by the later of its clock and the log's time, and any proxy's clock at any earlier
        moment may have set the log's time.
        """
        earliest_ns = max(event.first_ns, self._timeline.time_reached_ns(window.from_s))
        latest_ns = self._latest_ns(self._ahead + _NEVER_STEPPED, -inf, window.to_s)
        return earliest_ns, latest_ns + int(EXPIRY_SLACK_S * SECOND_NS)

    def _latest_ns(self, spells, from_s, to_s):
        latest_s = max(
            min(until_s, to_s) + offset_s
            for offset_s, since_s, until_s in spells
            if since_s <= to_s and from_s <= until_s
        )
        return self._began_ns + int(latest_s * SECOND_NS)
