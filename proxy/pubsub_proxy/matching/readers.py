"""Groups open streams into readers, which are all that matchers know of them.

Streams of one identity, with the same groups and `by`, may see exactly the same events. So they are
matched once, as one reader. Throttled ones have a reader apart, since only they need exact keys.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable
from typing import Generic, Protocol, TypeVar

from pubsub_policy.audience import Audience
from pubsub_proxy.matching.ephemeral import Selection
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.shards import Shard
from pubsub_schemas.throttles import Throttle

_ReaderKey = tuple[frozenset[str], str | None, bool]


class OpenStream(Protocol):
    """What this layer needs of a `delivery.Stream`."""

    identity: Identity
    org: str
    audiences: frozenset[Audience]
    selection: Selection | None  # None if it carries all of its owner's stored subscriptions.
    shard: Shard | None
    throttle: Throttle | None


S = TypeVar("S", bound=OpenStream)


class Reader(Generic[S]):
    """The open streams of one identity with one set of groups, and one use of a `by`."""

    def __init__(self, number: int, stream: S) -> None:
        self.number = number
        self.identity = stream.identity
        self.audiences = stream.audiences
        # Interned, like an ephemeral id, since a fan-out then reads one copy for all its readers.
        self.owner, self.org = stream.identity.owner, sys.intern(stream.org)
        _, self.by, self.is_throttled = _reader_key(stream)
        self.of_all: set[S] = set()  # Streams that carry all the owner's stored subscriptions.
        self.of_one: dict[str, set[S]] = {}  # By a subscription's id, the streams that select it.
        self.members: set[S] = set()
        self.sole: S | None = None  # Its member, while it has just one.
        self.live_count = 0  # Those of its streams that are in the live lanes.

    @property
    def stream_count(self) -> int:
        return len(self.members)

    def update_sole(self) -> None:
        self.sole = next(iter(self.members)) if len(self.members) == 1 else None

    def carries(self, subscription_id: str) -> bool:
        return bool(self.of_all) or subscription_id in self.of_one

    def streams(self, ids: Iterable[str] | None = None) -> list[S]:
        """Returns the streams that carry any of these subscriptions; by default, all streams."""
        if ids is None:
            return list(self.members)
        return list(self.of_all.union(*(self.of_one.get(each, ()) for each in ids)))

    def select(self, stream: S, subscription_id: str) -> None:
        self.of_one.setdefault(subscription_id, set()).add(stream)

    def deselect(self, stream: S, subscription_id: str) -> None:
        _discard(self.of_one, subscription_id, stream)


class Readers(Generic[S]):
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._by_owner: dict[Owner, dict[_ReaderKey, Reader[S]]] = {}
        self.by_number: dict[int, Reader[S]] = {}
        self.by_stream: dict[S, Reader[S]] = {}
        self.by_org: dict[str, set[S]] = {}
        self.absent: set[int] = set()  # The numbers of the readers that have no live stream.

    def of(self, owner: Owner) -> list[Reader[S]]:
        return list(self._by_owner.get(owner, {}).values())

    def has_stream(self, owner: Owner, subscription_id: str) -> bool:
        return any(reader.carries(subscription_id) for reader in self.of(owner))

    def add(self, stream: S) -> Reader[S]:
        readers = self._by_owner.setdefault(stream.identity.owner, {})
        reader = readers.get(_reader_key(stream))
        if reader is None:
            reader = readers[_reader_key(stream)] = Reader(next(self._numbers), stream)
            self.by_number[reader.number] = reader
            self.absent.add(reader.number)
        if stream.selection is None:
            reader.of_all.add(stream)
        reader.members.add(stream)
        reader.update_sole()
        self.by_stream[stream] = reader
        self.by_org.setdefault(stream.org, set()).add(stream)
        return reader

    def set_live(self, stream: S, is_live: bool) -> None:
        reader = self.by_stream[stream]
        reader.live_count += 1 if is_live else -1
        if reader.live_count:
            self.absent.discard(reader.number)
        else:
            self.absent.add(reader.number)

    def remove(self, stream: S) -> Reader[S]:
        """The stream must select nothing by now."""
        reader = self.by_stream.pop(stream)
        reader.of_all.discard(stream)
        reader.members.remove(stream)
        reader.update_sole()
        _discard(self.by_org, stream.org, stream)
        if not reader.stream_count:
            self.absent.remove(reader.number)
            del self.by_number[reader.number], self._by_owner[reader.owner][_reader_key(stream)]
            if not self._by_owner[reader.owner]:
                del self._by_owner[reader.owner]
        return reader


def _reader_key(stream: OpenStream) -> _ReaderKey:
    keyed = stream.throttle or stream.shard  # If it has both, they have the same `by`.
    return stream.identity.groups, keyed.by if keyed else None, stream.throttle is not None


def _discard(groups: dict[str, set[S]], name: str, stream: S) -> None:
    groups[name].remove(stream)
    if not groups[name]:
        del groups[name]
