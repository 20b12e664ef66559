"""Tables of subscriptions, policies, consumers or blocks, which keep count of their sizes."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Mapping
from typing import Generic, NamedTuple, Protocol, TypeVar

import orjson

from pubsub_schemas.limits import MIB

_PAGE_BYTES = 4 * MIB
_HEADING_BYTES = 40  # What an owner's table takes in a checkpoint, beside its owner and items.


class Item(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def size(self) -> int: ...


T = TypeVar("T", bound=Item)
K = TypeVar("K")


class Page(NamedTuple, Generic[T]):
    items: list[T]
    next: str | None  # The `after` of the next page, if there is one.


class Table(Mapping[str, T]):
    """Items by id, and their total size."""

    def __init__(self) -> None:
        self._items: dict[str, T] = {}
        self.size = 0

    def __getitem__(self, item_id: str) -> T:
        return self._items[item_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def snapshot(self) -> list[T]:
        return list(self._items.values())

    def put(self, item: T) -> T | None:
        """Gives the item that it replaces."""
        old = self._items.get(item.id)
        self._items[item.id] = item
        self.size += item.size - (old.size if old else 0)
        return old

    def pop(self, item_id: str) -> T:
        item = self._items.pop(item_id)
        self.size -= item.size
        return item


class Tables(Generic[K, T]):
    """A table for each owner. An empty table is removed."""

    def __init__(self) -> None:
        self._tables: dict[K, Table[T]] = {}
        self.count = self.encoded_bytes = 0  # of all owners' items

    def of(self, owner: K) -> Table[T]:
        return self._tables.get(owner) or Table()

    def find(self, owner: K, item_id: str) -> T | None:
        return self._tables[owner].get(item_id) if owner in self._tables else None

    def items(self) -> Iterable[tuple[K, Table[T]]]:
        return self._tables.items()

    def put(self, owner: K, item: T) -> T | None:
        if owner not in self._tables:
            self._tables[owner] = Table()
            self.encoded_bytes += encoded_size(owner) + _HEADING_BYTES
        old = self._tables[owner].put(item)
        self.count += old is None
        self.encoded_bytes += encoded_size(item) - (encoded_size(old) if old else 0)
        return old

    def pop(self, owner: K, item_id: str) -> T:
        item = self._tables[owner].pop(item_id)
        self.count -= 1
        self.encoded_bytes -= encoded_size(item)
        if not self._tables[owner]:
            del self._tables[owner]
            self.encoded_bytes -= encoded_size(owner) + _HEADING_BYTES
        return item


def encoded_size(value: object) -> int:
    """What an item or its owner takes in a checkpoint."""
    return len(orjson.dumps(value, default=tuple))


def page_of(items: Iterable[T], after: str, limit: int) -> Page[T]:
    """Up to `limit` items after that id, in order of id. A page of large items ends early."""
    first = heapq.nsmallest(limit + 1, (i for i in items if i.id > after), key=lambda i: i.id)
    count = size = 0
    while count < min(limit, len(first)) and size < _PAGE_BYTES:
        size += first[count].size
        count += 1
    return Page(first[:count], first[count - 1].id if count < len(first) else None)
