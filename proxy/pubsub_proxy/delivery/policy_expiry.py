"""Tells `RuleChanges` when a policy's `expires` has passed. No record in the log marks that.

Each expiry voids the unsent matches of its org's events. If the next always came before they had
been matched again, a stream with such an event next would never move. So when an org's expiry
follows another within PAUSE_NS, those of its next PAUSE_NS take effect along with it.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable
from operator import itemgetter

from pubsub_policy.audience import EVERYONE, Audience
from pubsub_proxy.delivery.rule_changes import RuleChanges
from pubsub_proxy.state.model import PolicyChanged, StoredPolicy
from pubsub_schemas.times import SECOND_NS

PAUSE_NS = 2 * SECOND_NS  # Longer than the longest pause between rewrites of a policy.

_SMALL_FALL_NS = 2 * SECOND_NS  # A clock is believed at once if it steps back by no more.
_AUDIENCES_MAX = 256  # If more policies expire at once, all of the org's matches are voided.

_Expiry = tuple[int, str, Audience]  # When, and the policy's id and audience.
_TIME = itemgetter(0)


class _OrgExpiries:
    def __init__(self) -> None:
        self.stored: list[_Expiry] = []  # In order, past ones too.
        self.through_ns = 0  # Those up to this time have taken effect.
        self.last_ns = -math.inf  # When any last did.

    @property
    def next_ns(self) -> float:
        index = bisect_right(self.stored, self.through_ns, key=_TIME)
        return self.stored[index][0] if index < len(self.stored) else math.inf

    def take_due(self, now_ns: int) -> list[Audience]:
        start = bisect_right(self.stored, self.through_ns, key=_TIME)
        self.through_ns = now_ns + (PAUSE_NS if now_ns - self.last_ns < PAUSE_NS else 0)
        self.last_ns, stop = now_ns, bisect_right(self.stored, self.through_ns, key=_TIME)
        if stop - start > _AUDIENCES_MAX:
            return [EVERYONE]
        return [audience for _, _, audience in self.stored[start:stop]]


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
        self._next_ns = math.inf  # No expiry that has yet to take effect is earlier.
        self._orgs: dict[str, _OrgExpiries] = {}

    def add(self, policies: Iterable[tuple[str, StoredPolicy]]) -> None:
        """For the policies that are stored when the proxy starts."""
        for org, policy in policies:
            if expiry := _expiry_of(policy):
                self._orgs.setdefault(org, _OrgExpiries()).stored.append(expiry)
        for each in self._orgs.values():
            each.stored.sort()
        self._next_ns = 0

    def follow(self, change: PolicyChanged) -> None:
        old, new = _expiry_of(change.old), _expiry_of(change.new)
        if old is None and new is None:
            return
        now_ns, own = self.now_ns(), self._orgs.setdefault(change.org, _OrgExpiries())
        own.through_ns = max(own.through_ns, now_ns)  # A new one that has passed voids nothing.
        if old is not None:
            del own.stored[bisect_left(own.stored, old)]
        if new is not None:
            insort(own.stored, new)
        self._next_ns = min(self._next_ns, own.next_ns)
        if not own.stored:
            del self._orgs[change.org]

    def follow_rewind(self) -> None:
        self._now_ns = self._next_ns = 0
        for each in self._orgs.values():
            each.through_ns, each.last_ns = 0, -math.inf

    def now_ns(self) -> int:
        """The time by which to judge `expires` now. Matches made by an earlier one are voided."""
        clock_ns = self._read_clock()
        if clock_ns < self._now_ns - _SMALL_FALL_NS and self._has_clock_settled():
            self.follow_rewind()
        now_ns = self._now_ns = max(self._now_ns, clock_ns)
        if self._next_ns <= now_ns:
            for org, each in self._orgs.items():
                if each.next_ns <= now_ns:
                    self._rule_changes.of_expiry(org, each.take_due(now_ns))
            self._next_ns = min((each.next_ns for each in self._orgs.values()), default=math.inf)
        return now_ns

    def times_for(self, publishers: Iterable[str]) -> tuple[int, dict[str, int]]:
        """`now_ns` and `expired_ns` of the `Scope` for a batch of those orgs' events."""
        orgs = self._orgs
        return self.now_ns(), {org: orgs[org].through_ns for org in publishers if org in orgs}

    def enforce(self) -> None:
        """Call it just before a frame is checked against the changes of rules."""
        if self._next_ns < math.inf:
            self.now_ns()


def _expiry_of(policy: StoredPolicy | None) -> _Expiry | None:
    if policy is None or (expires_ns := policy.time_ns("expires")) is None:
        return None
    return expires_ns, policy.id, policy.audience
