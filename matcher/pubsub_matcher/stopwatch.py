"""Says whose work took the matcher's time, and when an answer must end.

Work is declared in steps before it is done. An org's first few steps on each event are free, so
ordinary matching never reads the clock. Past those, the clock is read when the org's work starts,
every so many steps, and when it stops. No sample spans anything but that one org's work, so its
charge says nothing about the work done for others, or on events that it may not see.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import NamedTuple, TypeVar

# An answer ends early once it has taken this long. So a batch always makes progress, however
# costly its filters, and the proxy never takes a busy matcher for a dead one.
ANSWER_SECONDS_MAX = 0.25

_FREE_STEPS = 64
_FREE_PUBLISHER_STEPS = 16
_STEPS_PER_SAMPLE = 1024
_ATTEMPT_S = 0.02

T = TypeVar("T")


class Budget(NamedTuple):
    """For each org."""

    share_s: float = math.inf  # of one batch
    limit_s: float = math.inf  # on one event


class Overrun(Exception):
    """Stops work that has passed its limit."""

    def __init__(self, org: str) -> None:
        self.org = org


class _Samples:
    """The longest does not count: it may have been the collector's, or a stopped process's."""

    def __init__(self) -> None:
        self.counted_s = 0.0
        self.longest_s = 0.0

    def add(self, sample_s: float) -> None:
        self.counted_s += min(sample_s, self.longest_s)
        self.longest_s = max(sample_s, self.longest_s)


class Account:
    """One org's time in one batch, as a subscriber or as a publisher."""

    def __init__(self, org: str, limit_s: float) -> None:
        self.org = org
        self.limit_s = limit_s
        self.in_batch = _Samples()
        self.ahead_s = 0.0  # The part of it that was spent ahead, on other events than one at hand.
        self.event = -1  # The next two are about this one.
        self.free_steps = 0
        self.on_event: _Samples | None = None


class Stopwatch:
    """A `pubsub_schemas.evaluator.Meter`. `start` readies it for a batch."""

    def __init__(self, clock_s: Callable[[], float]) -> None:
        self._clock_s = clock_s
        self.start(Budget())

    def start(self, budget: Budget) -> None:
        self._budget = budget
        self._deadline_s = self._clock_s() + ANSWER_SECONDS_MAX
        self._subscribers: dict[str, Account] = {}
        self._publishers: dict[str, Account] = {}
        self._last_publisher: Account | None = None
        self._account: Account | None = None
        self._steps_left = sys.maxsize  # until the clock is read
        self._timing = False
        self._read_s = 0.0
        self.event = 0  # the number of the one at hand
        self.is_up = False  # Whether the answer must end after it.

    def subscriber(self, org: str) -> Account:
        account = self._subscribers.get(org)
        if account is None:
            account = self._subscribers[org] = Account(org, self._budget.limit_s)
        return account

    def switch_to_publisher(self, org: str) -> Account | None:
        """It has no limit: to give up on a policy would be to lose the event in silence.

        A few steps are free every time, since the number of its readers is not its doing.
        """
        account = self._last_publisher
        if account is None or account.org != org:
            account = self._last_publisher = self._publishers.setdefault(
                org, Account(org, math.inf)
            )
        account.event, account.free_steps = self.event, _FREE_PUBLISHER_STEPS
        return self.switch(account)

    def switch(self, account: Account | None) -> Account | None:
        """Charges what follows to the account, or to nobody. Gives the one before."""
        previous = self._account
        if account is previous:
            return previous
        if previous is not None:
            if self._timing:
                self._charge(previous)
                self._timing = False
            else:
                previous.free_steps = self._steps_left
        self._account = account
        if account is None:
            self._steps_left = sys.maxsize
        else:
            if account.event != self.event:
                account.event, account.free_steps, account.on_event = self.event, _FREE_STEPS, None
            self._steps_left = account.free_steps
        return previous

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            self._sample()

    def attempt(self, work: Callable[[], T], events: int) -> T | None:
        """For work on many events at once. None if it took too long, and must be done singly."""
        account = self._account
        assert account is not None
        trial = Account(account.org, _ATTEMPT_S)
        trial.in_batch = account.in_batch
        self.switch(trial)
        before_s = account.in_batch.counted_s
        try:
            return work()
        except Overrun:
            return None
        finally:
            self.switch(account)
            account.ahead_s += (account.in_batch.counted_s - before_s) * (1 - 1 / max(events, 1))

    def check_deadline(self) -> None:
        self.is_up |= self._clock_s() > self._deadline_s

    def costly(self) -> tuple[str, ...]:
        return tuple(sorted(account.org for account in self._over_share(self._subscribers)))

    def policy_s(self) -> dict[str, float]:
        """Without work done ahead, which would make the few events answered look costly."""
        over = self._over_share(self._publishers)
        return {account.org: account.in_batch.counted_s - account.ahead_s for account in over}

    def _over_share(self, accounts: dict[str, Account]) -> list[Account]:
        share_s = self._budget.share_s
        return [account for account in accounts.values() if account.in_batch.counted_s > share_s]

    def _sample(self) -> None:
        account = self._account
        assert account is not None
        self._steps_left = _STEPS_PER_SAMPLE
        if self._timing:
            self._charge(account)
        else:
            account.free_steps, self._timing, self._read_s = 0, True, self._clock_s()
        if account.on_event is not None and account.on_event.counted_s > account.limit_s:
            raise Overrun(account.org)

    def _charge(self, account: Account) -> None:
        before_s, self._read_s = self._read_s, self._clock_s()
        if account.on_event is None:
            account.on_event = _Samples()
        account.on_event.add(self._read_s - before_s)
        account.in_batch.add(self._read_s - before_s)
        if account.in_batch.counted_s > self._budget.share_s or self._read_s > self._deadline_s:
            self.is_up = True
