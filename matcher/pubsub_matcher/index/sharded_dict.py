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
# hashes its key several times, which slows a whole search by a quarter or more.
PLAIN_KEYS_MAX = 131_072

# An integer is its own hash. So the number is a prime, or round numbers would fill few shards, and
# is secret, or a tenant could aim all its keys at one.
_SHARDS = random.SystemRandom().choice([211, 223, 227, 229, 233, 239, 241, 251, 257, 263, 269, 271])


class ShardedDict(MutableMapping[Hashable, V]):
    def __init__(self, first: dict[Hashable, V]) -> None:
        """It takes that dict over, and adds no key to it. Copying it would be a long pause too."""
        self._first = first
        self._shards: list[dict[Hashable, V]] = [{} for _ in range(_SHARDS)]
        self._size = len(first)

    def get(self, key: Hashable, default: Any = None) -> Any:
        return self._home(key).get(key, default)

    def __contains__(self, key: object) -> bool:
        return key in self._home(key)

    def __getitem__(self, key: Hashable) -> V:
        return self._home(key)[key]

    def __setitem__(self, key: Hashable, value: V) -> None:
        home = self._home(key)
        self._size += key not in home
        home[key] = value

    def __delitem__(self, key: Hashable) -> None:
        del self._home(key)[key]
        self._size -= 1

    def __iter__(self) -> Iterator[Hashable]:
        return chain(self._first, *self._shards)

    def __len__(self) -> int:
        return self._size

    def _home(self, key: Hashable) -> dict[Hashable, V]:
        return self._first if key in self._first else self._shards[hash(key) % _SHARDS]
