"""The subscriptions that have a stream open, and the readers that they belong to."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from pubsub_matcher.index import Alternatives, Catalog, Index, plan
from pubsub_policy.access import Subscriber
from pubsub_policy.audience import Audience
from pubsub_schemas.filters import Filter, tested_keys
from pubsub_schemas.identity import Identity
from pubsub_schemas.paths import Key


class Reader(Subscriber):
    def __init__(self, number: int, identity: Identity, by: Key | None) -> None:
        super().__init__(identity)
        self.number = number
        self.by = by  # what its streams are sharded by
        self.subscriptions: dict[bytes, Subscription] = {}
        self.broad: dict[bytes, Subscription] = {}
        self.latest_start = 0  # Past this, no subscription's own start needs reading.


class Proviso:
    """What is left to check once the index has found a subscription."""

    def __init__(self, keys: frozenset[Key], residual: Filter, may_repeat: bool) -> None:
        self.keys = keys
        self.residual = residual
        self.may_repeat = may_repeat  # The index may find it more than once.


# Most subscriptions test the same few paths and have no residual, so they can share one.
_shared_proviso = lru_cache(maxsize=1024)(Proviso)


class Subscription:
    __slots__ = ("alternatives", "id", "proviso", "reader", "start")

    def __init__(
        self, reader: Reader, name: bytes, proviso: Proviso, start: int, alternatives: Alternatives
    ) -> None:
        # PyPy keeps the first three attributes in the object itself, and every hit reads these.
        self.reader = reader
        self.id = name
        self.proviso = proviso
        self.start = start  # It yields only events after this position.
        self.alternatives = alternatives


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

    @property
    def broad_readers(self) -> Mapping[Audience, set[Reader]]:
        """The members of each audience that have a broad subscription."""
        return self._broad_readers

    def add_reader(self, number: int, identity: Identity, by: Key | None = None) -> None:
        self.remove_reader(number)
        self._readers[number] = Reader(number, identity, by)

    def remove_reader(self, number: int) -> None:
        if reader := self._readers.pop(number, None):
            for name in list(reader.subscriptions):
                self._remove(reader, name)

    def put(self, number: int, subscription_id: str, start: int, constraints: Filter) -> None:
        reader, name = self._readers[number], subscription_id.encode()
        self._remove(reader, name)
        planned = plan(constraints, self._catalog)
        make = Proviso if planned.residual else _shared_proviso
        proviso = make(
            _shared(tested_keys(constraints)), planned.residual, len(planned.alternatives) > 1
        )
        subscription = Subscription(reader, name, proviso, start, planned.alternatives)
        reader.subscriptions[name] = subscription
        reader.latest_start = max(reader.latest_start, start)
        if not planned.is_broad():
            self.index.add(subscription, planned.alternatives)
            return
        if not reader.broad:
            for audience in reader.audiences:
                self._broad_readers.setdefault(audience, set()).add(reader)
        reader.broad[name] = subscription

    def remove(self, number: int, subscription_id: str) -> None:
        self._remove(self._readers[number], subscription_id.encode())

    def _remove(self, reader: Reader, name: bytes) -> None:
        subscription = reader.subscriptions.pop(name, None)
        if subscription is None:
            return
        if reader.broad.pop(name, None) is None:
            self.index.remove(subscription, subscription.alternatives)
        elif not reader.broad:
            for audience in reader.audiences:
                self._broad_readers[audience].remove(reader)
                if not self._broad_readers[audience]:
                    del self._broad_readers[audience]


@lru_cache(maxsize=1024)
def _shared(keys: frozenset[Key]) -> frozenset[Key]:
    return keys
