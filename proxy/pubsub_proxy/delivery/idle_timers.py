"""Times how long each subscription with a `ttl_s` has been without a stream.

The clock starts again when the proxy does: no subscriber could connect while it was down.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from operator import attrgetter

from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.state.model import Subscription
from pubsub_schemas.identity import Owner

_CHECKED_A_STEP = 500
_ID, _TTL_S = attrgetter("id"), attrgetter("ttl_s")


class _Timers:
    """One owner's."""

    def __init__(self) -> None:
        self.subscriptions: dict[str, Subscription] = {}
        self.used_s: dict[str, float] = {}  # When each was last stored or streamed by itself.
        self.all_used_s = -math.inf  # When a stream over all of them last ended.


class IdleTimers:
    def __init__(self, grace_s: float) -> None:
        self._grace_s = grace_s
        self._timers: dict[Owner, _Timers] = {}

    def start(self, owner: Owner, subscriptions: list[Subscription], now_s: float) -> None:
        self.stop(owner, map(_ID, subscriptions))
        if expiring := list(filter(_TTL_S, subscriptions)):
            timers, ids = self._timers.setdefault(owner, _Timers()), list(map(_ID, expiring))
            timers.subscriptions.update(zip(ids, expiring, strict=True))
            timers.used_s.update(dict.fromkeys(ids, now_s))

    def restart(self, owner: Owner, subscription_id: str | None, now_s: float) -> None:
        """That subscription was in use just now; with None, all of the owner's were."""
        if (timers := self._timers.get(owner)) is None:
            return
        if subscription_id is None:
            timers.all_used_s = now_s
        elif subscription_id in timers.used_s:
            timers.used_s[subscription_id] = now_s

    def owners(self) -> Collection[Owner]:
        return self._timers

    def stop(self, owner: Owner, ids: Iterable[str]) -> None:
        if (timers := self._timers.get(owner)) is not None:
            for each in filter(timers.used_s.__contains__, ids):
                del timers.subscriptions[each], timers.used_s[each]
            if not timers.used_s:
                del self._timers[owner]

    def candidates(
        self, owner: Owner, now_s: float, has_stream: Callable[[Owner, str], bool]
    ) -> Steps[list[Subscription]]:
        """The owner's subscriptions that `is_expired` held for when they were looked at."""
        found: list[Subscription] = []
        everyone = list(self._timers[owner].subscriptions.values()) if owner in self._timers else []
        for start in range(0, len(everyone), _CHECKED_A_STEP):
            some = everyone[start : start + _CHECKED_A_STEP]
            found += [each for each in some if self.is_expired(owner, each, now_s, has_stream)]
            yield
        return found

    def is_expired(
        self,
        owner: Owner,
        subscription: Subscription,
        now_s: float,
        has_stream: Callable[[Owner, str], bool],
    ) -> bool:
        timers = self._timers.get(owner)
        if timers is None or timers.subscriptions.get(subscription.id) is not subscription:
            return False
        idle_s = now_s - max(timers.used_s[subscription.id], timers.all_used_s) - self._grace_s
        return idle_s >= _TTL_S(subscription) and not has_stream(owner, subscription.id)
