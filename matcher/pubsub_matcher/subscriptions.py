"""The subscriptions that have a stream open, and the readers that they belong to."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

from pubsub_matcher.index import Catalog, Entry, Index
from pubsub_policy.access import Subscriber
from pubsub_policy.audience import Audience
from pubsub_schemas.filters import Filter, tested_keys
from pubsub_schemas.identity import Identity
from pubsub_schemas.paths import Key


class Reader(Subscriber):
    def __init__(self, number: int, identity: Identity) -> None:
        super().__init__(identity)
        self.number = number
        self.subscriptions: dict[str, Subscription] = {}
        self.broad: dict[str, Subscription] = {}


class Subscription(Entry):
    __slots__ = ("id", "keys", "reader", "start")

    def __init__(
        self,
        reader: Reader,
        subscription_id: str,
        start: int,
        constraints: Filter,
        catalog: Catalog,
    ) -> None:
        super().__init__(constraints, catalog)
        self.reader = reader
        self.id = subscription_id.encode()
        self.start = start  # It yields only events after this position.
        self.keys = _shared(tested_keys(constraints))


class Subscriptions:
    """Filters that the index can narrow down are in `index`.

    A broad one, such as `[]` or a lone `contains`, would be a candidate for every event. Those are
    kept by audience instead, and cost nothing unless the publisher grants their reader something.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._readers: dict[int, Reader] = {}
        self._broad_readers: dict[Audience, set[Reader]] = {}
        self.index: Index[Subscription] = Index()

    def add_reader(self, number: int, identity: Identity) -> None:
        self.remove_reader(number)
        self._readers[number] = Reader(number, identity)

    def remove_reader(self, number: int) -> None:
        if number in self._readers:
            for subscription_id in list(self._readers[number].subscriptions):
                self.remove(number, subscription_id)
            del self._readers[number]

    def put(self, number: int, subscription_id: str, start: int, constraints: Filter) -> None:
        self.remove(number, subscription_id)
        reader = self._readers[number]
        subscription = Subscription(reader, subscription_id, start, constraints, self._catalog)
        reader.subscriptions[subscription_id] = subscription
        if not subscription.is_broad():
            self.index.add(subscription)
            return
        if not reader.broad:
            for audience in reader.audiences:
                self._broad_readers.setdefault(audience, set()).add(reader)
        reader.broad[subscription_id] = subscription

    def remove(self, number: int, subscription_id: str) -> None:
        reader = self._readers[number]
        subscription = reader.subscriptions.pop(subscription_id, None)
        if subscription is None:
            return
        if reader.broad.pop(subscription_id, None) is None:
            self.index.remove(subscription)
        elif not reader.broad:
            for audience in reader.audiences:
                self._broad_readers[audience].remove(reader)
                if not self._broad_readers[audience]:
                    del self._broad_readers[audience]

    def broad_readers(self, audiences: Collection[Audience]) -> set[Reader]:
        """Members of these audiences that have a broad subscription."""
        fewer, more = sorted([audiences, self._broad_readers], key=len)
        return {reader for each in fewer if each in more for reader in self._broad_readers[each]}


@lru_cache(maxsize=1024)
def _shared(keys: frozenset[Key]) -> tuple[Key, ...]:
    """Most subscriptions test the same few paths, and need no copy of their own."""
    return tuple(keys)
