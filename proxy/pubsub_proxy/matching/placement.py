"""Which matchers should hold a subscription. It does no I/O.

Matchers form a grid. Each row is a replica: it holds every subscription, and can match a batch by
itself, so more rows give more throughput. Within a row the subscriptions are split, so longer rows
give more memory.

A subscription hashes to a partition, and in each row a partition goes to the matcher that scores
highest for it (rendezvous hashing). So a change of matchers moves only the partitions that must
move. A set of partitions is an integer, with a bit for each.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from hashlib import blake2b

from pubsub_schemas.identity import Owner

Partitions = int
Grid = list[list[str]]  # The names of the matchers in each row.

_REGROW_FILL = 0.7  # Rows are made shorter again only if they would then be no fuller than this.


def partition_of(owner: Owner, subscription_id: str, count: int) -> int:
    return _hash(f"{owner.id}/{subscription_id}") % count


def row_count(matchers: int, load: float, rows_now: int) -> int:
    """As many rows as can each hold the subscriptions, which would fill `load` matchers."""

    def fitting(needed: float) -> int:
        return max(1, matchers // max(1, math.ceil(needed)))

    return min(fitting(load), max(rows_now, fitting(load / _REGROW_FILL)))


def arrange(before: Grid, matchers: Collection[str], rows: int) -> Grid:
    """Makes rows of about equal length, and leaves as many matchers as it can in theirs."""
    rows = min(rows, len(matchers))
    kept = ([name for name in row if name in matchers] for row in before)
    grid = [*sorted(kept, key=len, reverse=True), *([] for _ in range(rows))][:rows]
    for name in sorted(set(matchers).difference(*grid)):
        min(grid, key=len).append(name)
    while grid and len(longest := max(grid, key=len)) > len(shortest := min(grid, key=len)) + 1:
        shortest.append(longest.pop())
    return grid


def holder(partition: int, row: Collection[str]) -> str:
    return max(row, key=lambda name: _hash(f"{partition}/{name}"))


def place(count: int, grid: Grid) -> dict[str, Partitions]:
    shares = {name: 0 for row in grid for name in row}
    for row in grid:
        for partition in range(count):
            shares[holder(partition, row)] |= 1 << partition
    return shares


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())
