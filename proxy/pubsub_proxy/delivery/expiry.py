"""Times how long each subscription with a `ttl_s` has been without a stream.

The clock starts again when the proxy does: no subscriber could connect while it was down.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from pubsub_proxy.state.model import Subscription
from pubsub_schemas.identity import Owner


class IdleTimers:
    def __init__(self, grace_s: float) -> None:
        self._grace_s = grace_s
        self._deadlines: dict[Owner, dict[str, tuple[Subscription, float]]] = {}

    def start(self, owner: Owner, subscriptions: Iterable[Subscription], now_s: float) -> None:
        for each in subscriptions:
            if each.ttl_s is None:
                self.stop(owner, [each.id])
            else:
                self._deadlines.setdefault(owner, {})[each.id] = each, now_s + each.ttl_s

    def restart(self, owner: Owner, subscription_id: str | None, now_s: float) -> None:
        """That subscription was in use just now; with None, all of the owner's were."""
        deadlines = self._deadlines.get(owner, {})
        ids = list(deadlines) if subscription_id is None else [subscription_id]
        self.start(owner, [deadlines[each][0] for each in ids if each in deadlines], now_s)

    def owners(self) -> Collection[Owner]:
        return self._deadlines

    def stop(self, owner: Owner, ids: Iterable[str]) -> None:
        deadlines = self._deadlines.get(owner, {})
        for subscription_id in ids:
            deadlines.pop(subscription_id, None)
        if not deadlines:
            self._deadlines.pop(owner, None)

    def expired(
        self, now_s: float, has_stream: Callable[[Owner, str], bool]
    ) -> dict[Owner, list[Subscription]]:
        found: dict[Owner, list[Subscription]] = {}
        for owner, deadlines in self._deadlines.items():
            for subscription, deadline_s in deadlines.values():
                if deadline_s + self._grace_s <= now_s and not has_stream(owner, subscription.id):
                    found.setdefault(owner, []).append(subscription)
        return found
