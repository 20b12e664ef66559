"""Charges the matcher's time to the org that caused it, and says when an answer must end early.

Code declares its work in steps, with `spend`, before doing it. An org's first few steps on each
event are free, so ordinary matching never reads the clock. Past those, the clock is read when the
org's work starts, every so many steps, and when it stops. No sample spans anything but that one
org's work, so its charge reveals nothing about work done for others, or on events that it may not
see.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import NamedTuple, TypeVar

# An answer ends early once it has taken this long. So the proxy hears from a matcher often, however
# costly the filters, and never takes a busy matcher for a dead one.
ANSWER_SECONDS_MAX = 0.25

_FREE_STEPS = 64
_FREE_PUBLISHER_STEPS = 16
_STEPS_PER_SAMPLE = 1024
_ATTEMPT_S = 0.02

T = TypeVar("T")


class Budget(NamedTuple):
    """How much time each org may take."""

    share_s: float = math.inf  # In one batch. Past this, the answer ends after the current event.
    limit_s: float = math.inf  # On one event. Past this, the work is stopped with Overrun.


class Overrun(Exception):
    """Raised from `Stopwatch.spend` when an org has passed its time limit."""

    def __init__(self, org: str) -> None:
        self.org = org


class _Samples:
    """A sum of time samples that leaves out the longest.

    That one may include a garbage collection, or a pause of the process, for which no org is to
    blame.
    """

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
        # The part of `in_batch` that was spent on later events than the current.
        self.ahead_s = 0.0
        self.event = -1  # The event that `free_steps` and `on_event` are about.
        self.free_steps = 0
        self.on_event: _Samples | None = None


class Stopwatch:
    """A `pubsub_schemas.evaluator.Meter` that charges one account at a time.

    Call `start` before each batch.
    """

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
        self._steps_left = sys.maxsize  # Until the clock is next read.
        self._timing = False
        self._read_s = 0.0
        self.event = 0  # The number of the current event, which the caller keeps up to date.
        self.must_end = False  # Whether the answer must end after the current event.

    def subscriber(self, org: str) -> Account:
        account = self._subscribers.get(org)
        if account is None:
            account = self._subscribers[org] = Account(org, self._budget.limit_s)
        return account

    def switch_to_publisher(self, org: str) -> Account | None:
        """Charges what follows to the org as a publisher. Returns the previous account.

        This account has no time limit, because abandoning a policy would lose the event silently.
        Each switch brings a few free steps, because a publisher does not control how many readers
        it has.
        """
        account = self._last_publisher
        if account is None or account.org != org:
            account = self._last_publisher = self._publishers.setdefault(
                org, Account(org, math.inf)
            )
        account.event, account.free_steps = self.event, _FREE_PUBLISHER_STEPS
        return self.switch(account)

    def switch(self, account: Account | None) -> Account | None:
        """Charges what follows to the account, or to nobody. Returns the previous account."""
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
        """Runs work that covers many events at once, under a short time limit.

        Returns None if it took too long. The caller must then take the events one at a time.
        """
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
        self.must_end |= self._clock_s() > self._deadline_s

    def costly(self) -> tuple[str, ...]:
        """Returns the orgs that, as subscribers, took more than their share of the batch."""
        return tuple(sorted(account.org for account in self._over_share(self._subscribers)))

    def policy_s(self) -> dict[str, float]:
        """Returns the time that policies took, for each publisher that passed its share.

        Work done ahead for later events is left out. If the answer ends early, it would make the
        few events that were answered look costly.
        """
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
            self.must_end = True
