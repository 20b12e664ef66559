"""Tables of stored items, such as subscriptions or policies, which keep count of their sizes.

One request can add hundreds of thousands of subscriptions, in a step that cannot be interrupted. So
what is done for each item is left to built-in functions, which are many times as fast as a loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from operator import attrgetter, methodcaller
from typing import Generic, NamedTuple, Protocol, TypeVar

import orjson

from pubsub_schemas.identity import Owner
from pubsub_schemas.limits import MIB
from pubsub_schemas.meter import Meter

_PAGE_BYTES = 4 * MIB
_SCANNED_AT_ONCE = 4000
_HEADING_BYTES = 40  # What an owner's table takes in a checkpoint, beside its owner and items.

# Fitted to the resident memory of PyPy matchers. A comma stands for a value or a constraint, a star
# for a part of a wildcard, and a dot for a name in a path.
_ITEM_MEMORY_BYTES = 600
_CHAR_MEMORY_BYTES = 4
_MARK_MEMORY_BYTES = {",": 120, "*": 100, ".": 30}

# Of the subscriptions that `service.transient` makes. The main port takes no id with a colon.
TRANSIENT_PREFIX = "selis:"

_ID = attrgetter("id")
_IS_TRANSIENT = methodcaller("startswith", TRANSIENT_PREFIX)


class Item(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def size(self) -> int: ...


T = TypeVar("T", bound=Item)
K = TypeVar("K", bound=Owner | str)


class Usage(NamedTuple):
    """What some items take, for quotas."""

    items: int = 0
    size: int = 0  # The length of their JSON.
    memory_bytes: int = 0  # About what they take in a matcher that has loaded them.

    @classmethod
    def of(cls, texts: Collection[str]) -> Usage:
        joined = "".join(texts)
        memory_bytes = _ITEM_MEMORY_BYTES * len(texts) + _CHAR_MEMORY_BYTES * len(joined)
        memory_bytes += sum(joined.count(mark) * each for mark, each in _MARK_MEMORY_BYTES.items())
        return cls(len(texts), len(joined), memory_bytes)

    def plus(self, other: Usage, sign: int = 1) -> Usage:
        return Usage(*(own + sign * more for own, more in zip(self, other, strict=True)))


class Page(NamedTuple, Generic[T]):
    items: list[T]
    next: str | None  # The `after` of the next page, if there is one.


class Table(Mapping[str, T]):
    """One owner's items, by id. Only `Tables` changes it."""

    def __init__(self) -> None:
        self._items: dict[str, T] = {}
        self._transient: dict[str, None] = {}
        self.usage = Usage()

    def __getitem__(self, item_id: str) -> T:
        return self._items[item_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def snapshot(self) -> list[T]:
        return list(self._items.values())

    def transient(self) -> list[T]:
        """Those whose ids have the prefix. Every SELIS stream asks, so it must not take a scan."""
        return list(map(self._items.__getitem__, self._transient))

    def among(self, ids: Iterable[str]) -> dict[str, T]:
        """Those of its items that have one of these ids."""
        return {each: self._items[each] for each in filter(self._items.__contains__, ids)}


class Tables(Generic[K, T]):
    """A table for each owner. An empty table is removed. `text_of` gives what an item stores."""

    def __init__(self, text_of: Callable[[T], str] = _ID) -> None:
        self._text_of = text_of
        self._tables: dict[K, Table[T]] = {}
        self.count = self.encoded_bytes = 0  # of all owners' items
        self.memory_bytes = Counter[str]()  # by org

    def of(self, owner: K) -> Table[T]:
        return self._tables.get(owner) or Table()

    def find(self, owner: K, item_id: str) -> T | None:
        return self._tables[owner].get(item_id) if owner in self._tables else None

    def items(self) -> Iterable[tuple[K, Table[T]]]:
        return self._tables.items()

    def usage_of(self, items: Iterable[T]) -> Usage:
        return Usage.of(list(map(self._text_of, items)))

    def put(self, owner: K, item: T) -> T | None:
        """Returns the item that it replaces."""
        return self.put_all(owner, [item]).get(item.id)

    def put_all(self, owner: K, items: list[T]) -> dict[str, T]:
        """Returns the items that they replace. There must be some, with distinct ids."""
        if owner not in self._tables:
            self._tables[owner] = Table()
            self.encoded_bytes += encoded_size(owner) + _HEADING_BYTES
        table, ids = self._tables[owner], list(map(_ID, items))
        replaced = table.among(ids)
        table._items.update(zip(ids, items, strict=True))
        table._transient.update(dict.fromkeys(filter(_IS_TRANSIENT, ids)))
        self._count(owner, items, 1)
        self._count(owner, list(replaced.values()), -1)
        return replaced

    def pop_all(self, owner: K, ids: Iterable[str]) -> list[T]:
        table = self._tables[owner]
        items = list(map(table._items.pop, ids))
        for each in filter(table._transient.__contains__, map(_ID, items)):
            del table._transient[each]
        self._count(owner, items, -1)
        if not table:
            del self._tables[owner]
            self.encoded_bytes -= encoded_size(owner) + _HEADING_BYTES
        return items

    def _count(self, owner: K, items: list[T], sign: int) -> None:
        if not items:
            return
        usage, table, org = self.usage_of(items), self._tables[owner], org_of(owner)
        table.usage = table.usage.plus(usage, sign)
        self.count += sign * len(items)
        self.encoded_bytes += sign * (encoded_size(items) - len(items) - 1)  # Without [ , ]
        self.memory_bytes[org] += sign * usage.memory_bytes
        if not self.memory_bytes[org]:
            del self.memory_bytes[org]


def org_of(owner: Owner | str) -> str:
    return owner.org if isinstance(owner, Owner) else owner


def encoded_size(value: object) -> int:
    """What an item or its owner takes in a checkpoint."""
    return len(orjson.dumps(value, default=tuple))


def page_of(items: list[T], after: str, limit: int, meter: Meter) -> Page[T]:
    """Up to `limit` items after that id, in order of id. A page of large items ends early."""
    first: list[T] = []
    for start in range(0, len(items), _SCANNED_AT_ONCE):
        meter.spend(_SCANNED_AT_ONCE)
        some = items[start : start + _SCANNED_AT_ONCE]
        before = first[-1].id if len(first) > limit else "\U0010ffff"
        first += [each for each in some if after < each.id < before]
        first = sorted(first, key=_ID)[: limit + 1]
    return first_page(first, limit)


def first_page(in_order: Iterable[T], limit: int) -> Page[T]:
    """Takes one item more than the page has, to learn whether there is a next page."""
    items, size = list[T](), 0
    for item in in_order:
        if len(items) == limit or size >= _PAGE_BYTES:
            return Page(items, items[-1].id)
        items.append(item)
        size += item.size
    return Page(items, None)
