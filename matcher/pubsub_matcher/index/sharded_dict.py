"""A mapping for millions of keys, kept as many small dicts.

A dict copies all its entries whenever it grows, and PyPy's collector marks them all in one step.
Neither can be suspended, so one org's large table would pause every other org.
"""

from __future__ import annotations

import random
from collections.abc import Hashable, Iterator, MutableMapping
from itertools import chain
from typing import Any, TypeVar

V = TypeVar("V")

# Up to here a plain dict grows within about 10 ms. It is worth keeping, since a look-up in shards
# hashes its key twice, which slows a whole search by about a quarter.
PLAIN_KEYS_MAX = 131_072

# An integer is its own hash, so a tenant that knew this number could aim all its keys at one shard.
_SHARDS = random.SystemRandom().randrange(201, 301, 2)


class ShardedDict(MutableMapping[Hashable, V]):
    def __init__(self, items: MutableMapping[Hashable, V]) -> None:
        self._shards: list[dict[Hashable, V]] = [{} for _ in range(_SHARDS)]
        self._size = 0
        self.update(items)

    def get(self, key: Hashable, default: Any = None) -> Any:
        return self._shards[hash(key) % _SHARDS].get(key, default)

    def __contains__(self, key: object) -> bool:
        return key in self._shards[hash(key) % _SHARDS]

    def __getitem__(self, key: Hashable) -> V:
        return self._shards[hash(key) % _SHARDS][key]

    def __setitem__(self, key: Hashable, value: V) -> None:
        shard = self._shards[hash(key) % _SHARDS]
        self._size += key not in shard
        shard[key] = value

    def __delitem__(self, key: Hashable) -> None:
        del self._shards[hash(key) % _SHARDS][key]
        self._size -= 1

    def __iter__(self) -> Iterator[Hashable]:
        return chain.from_iterable(self._shards)

    def __len__(self) -> int:
        return self._size
