"""Finds a batch's candidates among the subscriptions that are kept in the shared index.

That index has the filters of many orgs, and a batch may be for only a few of them. Its cost must
follow those few. So the search is given up once it has taken as many steps as trying each of their
subscriptions in turn would, and that is done instead.
"""

from __future__ import annotations

from collections.abc import Collection

from pubsub_matcher.batch import Batch
from pubsub_matcher.index import Index, find_by_scan
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.stride import SEARCH_STEPS_MAX, Stride
from pubsub_matcher.tenants import Placement, Subscription
from pubsub_matcher.work import NO_LIMIT
from pubsub_schemas.meter import metered

# To know what a scan would cost, a batch must list the readers that it can reach. If they are this
# few, it does so first. Otherwise that might cost more than the search, and waits until one fails.
_FEW = 32


class SharedIndexSearch:
    def __init__(
        self, index: Index[Subscription], batch: Batch, placements: Collection[Placement] | None
    ) -> None:
        """Without `placements`, it is for those of the readers that a plain view can reach."""
        self._index = index
        self._batch = batch
        self._stride = Stride(index.size)
        self._done = 0  # Events numbered below this already have their candidates.
        self._placements: list[Placement] | None = None  # Of the readers in reach, once listed.
        self._scan_steps = 0  # For each event.
        self._is_scanning = False
        if placements is not None:
            self._use(placements)
        elif batch.reached_count(batch.directory.shared) <= _FEW:
            self._list_placements(_FEW)

    def is_needed(self) -> bool:
        return self._placements != []

    def advance(self, chunk: Chunk, start: int) -> int:
        """Adds the candidates of event `start`, and maybe of later events.

        Returns the number of the first event that has not been searched.
        """
        meter = self._batch.meter
        while self._done <= start:
            items = chunk.between(start, self._stride.stop(chunk, start))
            pairs = self._search(items)
            if pairs is not None:
                for item, subscription in pairs:
                    item.add(subscription, meter)
                chunk.found += len(pairs)
                self._done = start + len(items)
        return self._done

    def _search(self, items: list[Item]) -> list[tuple[Item, Subscription]] | None:
        """Returns None if it was abandoned, having chosen a better way for the next try."""
        meter = self._batch.meter
        steps_max = SEARCH_STEPS_MAX if len(items) > 1 or self._placements is None else NO_LIMIT
        scan_steps = NO_LIMIT if self._placements is None else self._scan_steps * len(items)
        if self._is_scanning:
            pairs = meter.within(steps_max, lambda: self._scan(items))
        else:
            pairs = meter.within(
                min(steps_max, scan_steps), lambda: self._index.search(items, meter)
            )
        if pairs is None:
            if self._placements is None:
                self._list_placements(NO_LIMIT)
            if not self._is_scanning and self._scan_steps * len(items) <= steps_max:
                self._is_scanning = True
            else:
                self._stride.shrink(len(items))
        return pairs

    def _scan(self, items: list[Item]) -> list[tuple[Item, Subscription]]:
        pairs, meter = [], self._batch.meter
        for placement in metered(self._placements or (), meter):
            for subscription in placement.listed():
                pairs += find_by_scan(subscription, subscription.alternatives, items, meter)
        return pairs

    def _list_placements(self, readers_max: int) -> None:
        batch, members = self._batch, self._batch.directory.shared
        groups = [members.get(audience) for audience in batch.reached(members)]
        if sum([len(readers) for readers in groups if readers]) > readers_max:
            return
        placements: dict[Placement, None] = {}
        for readers in groups:
            for reader in batch.wanted(readers):
                for placement in reader.tenant.placements:
                    if placement.is_shared:
                        placements[placement] = None
        self._use(placements)

    def _use(self, placements: Collection[Placement]) -> None:
        self._placements = list(placements)
        self._scan_steps = sum([each.scan_steps for each in placements])
