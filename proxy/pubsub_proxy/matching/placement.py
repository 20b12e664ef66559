"""Which matchers should hold a subscription.

A subscription hashes to a partition, and a partition goes to the matchers that score highest for
it (rendezvous hashing). So a change of matchers moves only the partitions that must move.

A set of partitions is an integer, with a bit for each.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection
from hashlib import blake2b

from pubsub_schemas.identity import Owner

Partitions = int


def partition_of(owner: Owner, subscription_id: str, count: int) -> int:
    return _hash(f"{owner.id}/{subscription_id}") % count


def holders(partition: int, matchers: Collection[str], replicas: int) -> list[str]:
    return heapq.nlargest(replicas, matchers, key=lambda name: _hash(f"{partition}/{name}"))


def place(count: int, matchers: Collection[str], replicas: int) -> dict[str, Partitions]:
    shares = dict.fromkeys(matchers, 0)
    for partition in range(count):
        for name in holders(partition, matchers, replicas):
            shares[name] |= 1 << partition
    return shares


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())
