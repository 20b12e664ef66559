"""Shares the matchers' time between orgs, from what each answer says that they took.

An org that takes more than a slice of one batch goes to the catch-up lane, where it loses
nothing. While others are getting events, such orgs pause after each round, so that together
they take a third of the time at most. One whose filters take too long on a single event is closed
for a while. Policies cannot be left out without loss, so the org that wrote costly ones must pause
its publishing.
"""

from __future__ import annotations

import logging
import time

from pubsub_proxy.delivery.lanes import Lanes
from pubsub_proxy.delivery.sink import Close
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.matching.readers import Readers
from pubsub_proxy.matching.settings import MatchingSettings
from pubsub_schemas.errors import OverQuota
from pubsub_schemas.link import Answer

_SLICE_S = 0.05
_ALONE_LIMIT_S = 5  # An org that comes meanwhile waits this long at most.
_REST_FACTOR = 2
_REST_MAX_S = 1
_CLOSED_S = 10
_POLICY_EVENT_S = 0.005
_POLICY_PAUSE_FACTOR = 4

logger = logging.getLogger(__name__)


class MatchingBudget:
    def __init__(self, settings: MatchingSettings, readers: Readers[Stream], lanes: Lanes) -> None:
        self._readers = readers
        self._lanes = lanes
        self._limit_s = settings.max_match_ms / 1000
        self._alone_s = max(self._limit_s, min(_ALONE_LIMIT_S, settings.matcher_timeout_s / 4))
        self._contested = False  # Events were matched for others since the last costly answer.
        self.streaming = _Penalties(
            "your org's filters took too long on one event",
            "use fewer `contains`, `suffix` and `wildcard`, or put an `eq` beside them",
        )
        self.publishing = _Penalties(
            "your org's policies take too long on its events",
            "use fewer `contains`, `suffix` and `wildcard` in them, or publish more slowly",
        )

    def terms(self) -> tuple[float | None, float]:
        """The `share_s` and `limit_s` for the next batch."""
        return (_SLICE_S, self._limit_s) if len(self._readers.by_org) > 1 else (None, self._alone_s)

    def throttle_s(self, answers: list[Answer]) -> float:
        """How long the costly orgs are throttled after a batch that got these answers."""
        costly_s = [answer.busy_s for answer in answers if answer.costly]
        if not costly_s:
            self._contested |= any(answer.hits for answer in answers)
            return 0
        contested, self._contested = self._contested, False
        return min(_REST_FACTOR * max(costly_s), _REST_MAX_S) if contested else 0

    def charge(self, answer: Answer) -> None:
        """Call it once the answer's batch has completed."""
        streams = self._readers.by_org
        for org in answer.costly:
            self._lanes.mark_costly(streams.get(org, ()))
        for org in answer.overran:
            logger.warning("closing the streams of an org that is over its matching budget")
            self.streaming.impose(org, _CLOSED_S)
            for stream in streams.get(org, ()):
                self._lanes.interrupt(stream, Close.OVER_BUDGET)
        for org, spent_s in answer.policy_s.items():
            if spent_s > _POLICY_EVENT_S * answer.events_done:
                self.publishing.impose(org, _POLICY_PAUSE_FACTOR * spent_s)


class _Penalties:
    def __init__(self, problem: str, fix: str) -> None:
        self._words = problem, fix
        self._until_s: dict[str, float] = {}

    def impose(self, org: str, for_s: float) -> None:
        now_s = time.monotonic()
        self._until_s = {each: end_s for each, end_s in self._until_s.items() if end_s > now_s}
        self._until_s[org] = max(self._until_s.get(org, 0), now_s + for_s)

    def check(self, org: str) -> None:
        if org in self._until_s and (left_s := self._until_s[org] - time.monotonic()) > 0:
            raise OverQuota(*self._words, code="over_matching_budget", retry_after_s=left_s)
