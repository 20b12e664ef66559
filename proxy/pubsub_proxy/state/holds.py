"""Which proxy's streams are using what, on a log that several proxies share."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from pubsub_proxy.state.model import EVERY, SUBSCRIPTION, Hold
from pubsub_schemas.identity import Owner


class Holds:
    def __init__(self) -> None:
        self.by_proxy: dict[str, set[Hold]] = {}
        self.heard_ns: dict[str, int] = {}  # The time of each proxy's latest entry.

    def of(self, proxy: str) -> Collection[Hold]:
        return self.by_proxy.get(proxy, ())

    def is_held(self, hold: Hold) -> bool:
        return any(hold in holds for holds in self.by_proxy.values())

    def is_streamed(self, owner: Owner, subscription_id: str) -> bool:
        ids = EVERY, subscription_id
        return any(self.is_held(Hold(*owner, SUBSCRIPTION, each)) for each in ids)

    def change(
        self, proxy: str, taken: Iterable[Hold], released: Iterable[Hold], time_ns: int
    ) -> None:
        holds = self.by_proxy.setdefault(proxy, set())
        holds.update(taken)
        holds.difference_update(released)
        self.heard_ns[proxy] = time_ns
        if not holds:
            del self.by_proxy[proxy], self.heard_ns[proxy]
