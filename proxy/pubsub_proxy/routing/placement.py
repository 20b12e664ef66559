"""Which matcher holds a subscription.

A subscription hashes to a partition, and a partition goes to the matcher that scores highest for
it (rendezvous hashing). So a change of matchers moves only the partitions that must move.
"""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import blake2b

from pubsub_schemas.identity import Owner


class Placement:
    def __init__(self, partitions: int, matchers: Sequence[str]) -> None:
        self.holders = [_holder(partition, matchers) for partition in range(partitions)]

    def partition(self, owner: Owner, subscription_id: str) -> int:
        return _hash(f"{owner.id}/{subscription_id}") % len(self.holders)

    def matcher(self, owner: Owner, subscription_id: str) -> str:
        return self.holders[self.partition(owner, subscription_id)]


def _holder(partition: int, matchers: Sequence[str]) -> str:
    return max(matchers, key=lambda matcher: _hash(f"{partition}/{matcher}"))


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())
