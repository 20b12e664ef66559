"""Tells `RuleChanges` when a policy's `expires` has passed. No record in the log marks that."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable

from pubsub_policy.audience import Audience
from pubsub_proxy.delivery.rule_changes import RuleChanges
from pubsub_proxy.state.model import PolicyChanged, StoredPolicy
from pubsub_schemas.times import SECOND_NS

# Each expiry voids the unsent matches of its org's events. So that a run of expiries cannot keep a
# stream from ever sending one, all that fall within one such step take effect at its start.
STEP_NS = SECOND_NS // 5
_SMALL_FALL_NS = 2 * SECOND_NS  # A clock is believed at once if it steps back by no more.

_Expiry = tuple[int, str, Audience]  # When, and the policy's org and audience.


class PolicyExpiry:
    """Its time does not fall while a clock is being set right, so that no policy comes back then.

    It does once a large step back has settled. If the wrong clock dated no record, there will be no
    rewind, and policies would otherwise stay expired until the true time had caught up.
    """

    def __init__(
        self,
        rule_changes: RuleChanges,
        read_clock: Callable[[], int],
        has_clock_settled: Callable[[], bool],
    ) -> None:
        self._rule_changes = rule_changes
        self._read_clock = read_clock
        self._has_clock_settled = has_clock_settled
        self._now_ns = 0
        self._stored: dict[tuple[str, str], _Expiry] = {}  # By org and id.
        self._due: list[_Expiry] = []  # A heap. It may have some of policies that are gone.

    def add(self, policies: Iterable[tuple[str, StoredPolicy]]) -> None:
        for org, policy in policies:
            if (expires_ns := policy.time_ns("expires")) is not None:
                expiry = self._stored[org, policy.id] = expires_ns, org, policy.audience
                if expires_ns > self._now_ns:
                    heapq.heappush(self._due, expiry)

    def follow(self, change: PolicyChanged) -> None:
        self._stored.pop((change.org, change.id), None)
        if change.new is not None:
            self.add([(change.org, change.new)])
        if len(self._due) > 2 * len(self._stored) + 1000:
            self._rebuild()

    def follow_rewind(self) -> None:
        self._now_ns = 0
        self._rebuild()

    def now_ns(self) -> int:
        """The time by which to judge `expires` now. Matches made by an earlier one are voided."""
        clock_ns = self._read_clock()
        if clock_ns < self._now_ns - STEP_NS - _SMALL_FALL_NS and self._has_clock_settled():
            self.follow_rewind()
        self._now_ns = max(self._now_ns, clock_ns - clock_ns % STEP_NS + STEP_NS - 1)
        while self._due and self._due[0][0] <= self._now_ns:
            self._rule_changes.of_expiry(*heapq.heappop(self._due)[1:])
        return self._now_ns

    def enforce(self) -> None:
        """Call it just before a frame is checked against the changes of rules."""
        if self._due:
            self.now_ns()

    def _rebuild(self) -> None:
        self._due = sorted(each for each in self._stored.values() if each[0] > self._now_ns)
