"""Sorts readers that are sure to get the same from a batch into classes, so that one is verified.

Two readers are equivalent if they belong to one org, are in the same audiences among those that the
batch reaches, and each has only one subscription, which matches everything. The first of a class is
verified like any reader, and the answer repeats its hits for the others.

Sorting costs nearly as much as verifying. So its result is kept until something that is loaded
changes, and a wide fan-out then costs little more than writing the answer.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from pubsub_matcher.batch import Batch
from pubsub_matcher.epoch_cache import EpochCache
from pubsub_matcher.tenants import ReaderState, Subscription
from pubsub_policy.audience import Audience

# A class is encoded without a pause, and is left out of a full answer as a whole.
_COPIES_MAX = 512
_READER_STEPS = 8


class ReachedAudiences(NamedTuple):
    """The audiences that a batch reaches, among those that have unindexed subscriptions."""

    # Those that are named or have a policy with no filter, so that all their readers are tried.
    listed: frozenset[Audience]
    every: frozenset[Audience]  # All of them.
    with_refs: frozenset[Audience]  # A ref may tell their readers apart, even within one org.


class Copies:
    """The readers of a class, after its first."""

    def __init__(self) -> None:
        self.readers: list[int] = []
        self.ids: list[bytes] = []  # Each one's subscription.
        self.id_bytes = 0


class Classes:
    """The wanted readers of the audiences that a batch lists. It is never altered once made."""

    def __init__(self, reach: ReachedAudiences, batch: Batch) -> None:
        self.to_verify: dict[Audience, list[ReaderState]] = {}
        self.copies: dict[ReaderState, Copies] = {}  # By the first of each class that has more.
        self.copied: set[ReaderState] = set()  # These must not be verified.
        self.latest_start = -1  # Of the subscriptions in classes.
        firsts: dict[tuple[Hashable, ...], ReaderState] = {}
        met: set[ReaderState] = set()
        for audience in reach.listed:
            to_verify = self.to_verify[audience] = []
            for reader in batch.wanted(batch.directory.unindexed.get(audience)):
                if reader not in met:
                    met.add(reader)
                    self._sort(reader, firsts, reach, batch)
                if reader not in self.copied:
                    to_verify.append(reader)

    def _sort(
        self,
        reader: ReaderState,
        firsts: dict[tuple[Hashable, ...], ReaderState],
        reach: ReachedAudiences,
        batch: Batch,
    ) -> None:
        subscription = _sole_match_all(reader, batch)
        if subscription is None:
            return
        batch.meter.spend(_READER_STEPS + len(reader.audiences))
        if reach.with_refs and not reach.with_refs.isdisjoint(reader.audiences):
            return
        audiences = [audience for audience in reader.audiences if audience in reach.every]
        self.latest_start = max(self.latest_start, subscription.start)
        key = (reader.owner.org, *audiences)
        first = firsts.setdefault(key, reader)
        if first is reader:
            return
        copies = self.copies.get(first)
        if copies is None:
            copies = self.copies[first] = Copies()
        copies.readers.append(reader.number)
        copies.ids.append(subscription.id)
        copies.id_bytes += len(subscription.id)
        self.copied.add(reader)
        if len(copies.readers) == _COPIES_MAX:
            del firsts[key]


def _sole_match_all(reader: ReaderState, batch: Batch) -> Subscription | None:
    """Returns the reader's subscription, if it has just one and that takes all of the batch."""
    placement = reader.tenant.unindexed
    if placement is None or reader.by is not None or len(reader.tenant.placements) > 1:
        return None
    if len(placement.living) != 1 or placement.dead:
        return None
    subscription = placement.listed()[0]
    if subscription.residual.keys or subscription.residual.constraints:
        return None
    applies = batch.snapshot.sees(subscription) and subscription.start < batch.first_position
    return subscription if applies else None


class ClassCache(EpochCache[Classes]):
    def classes(self, reach: ReachedAudiences, batch: Batch) -> Classes:
        make = partial(Classes, reach, batch)
        return self.get(reach, batch, make, lambda kept: kept.latest_start < batch.first_position)
