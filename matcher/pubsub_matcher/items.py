"""The events of a batch while they are being matched."""

from __future__ import annotations

from pubsub_matcher.grants import Grant, Shelf
from pubsub_matcher.index import Probe
from pubsub_matcher.stopwatch import Stopwatch
from pubsub_matcher.subscriptions import Subscription
from pubsub_policy.access import Envelope
from pubsub_schemas.paths import Event, Path

# A shelf that this many events have needed is searched for the rest of them at once.
_SINGLE_SEARCHES_MAX = 4


class Cut:
    """An event as one view shows it."""

    def __init__(self, shown: Event) -> None:
        self.shown = shown
        self.number: int | None = None  # within the answer, once it is there


class Item(Probe):
    cuts: dict[frozenset[Path], Cut] | None = None  # by the view's fields

    def __init__(self, event: Event, envelope: Envelope, number: int) -> None:
        super().__init__(event, envelope)
        self.number = number  # within the batch
        self.candidates: list[Subscription] | None = None

    def add(self, subscription: Subscription) -> None:
        if self.candidates is None:
            self.candidates = [subscription]
        else:
            self.candidates.append(subscription)


class Chunk:
    """Items that go through the indexes together, and the grants found for them so far."""

    def __init__(self, items: list[Item], stopwatch: Stopwatch) -> None:
        self.items = items
        self.start, self.stop = items[0].number, items[-1].number + 1
        self._stopwatch = stopwatch
        self._too_slow: set[Shelf] = set()  # to search for all items at once
        self._found: dict[Shelf, list[list[Grant] | None]] = {}
        self._searched_singly: dict[Shelf, dict[int, list[Grant]]] = {}

    def grants(self, shelves: list[Shelf], item: Item) -> list[Grant]:
        """What the shelves' indexes find for the item. Members of an audience share its search."""
        if len(shelves) == 1:
            return self._grants(shelves[0], item)
        return [grant for shelf in shelves for grant in self._grants(shelf, item)]

    def _grants(self, shelf: Shelf, item: Item) -> list[Grant]:
        if shelf in self._found:
            return self._found[shelf][item.number - self.start] or []
        singles = self._searched_singly.setdefault(shelf, {})
        if item.number not in singles:
            if len(singles) == _SINGLE_SEARCHES_MAX and shelf not in self._too_slow:
                self.search(shelf, item.envelope.sender.org)
                return self._grants(shelf, item)
            pairs = shelf.conditional.search([item], self._stopwatch)
            singles[item.number] = [grant for _, grant in pairs]
        return singles[item.number]

    def search(self, shelf: Shelf, org: str) -> list[tuple[Item, Grant]] | None:
        """Search the org's shelf for all of that org's items. None if that takes too long."""
        items = [item for item in self.items if item.envelope.sender.org == org]
        stopwatch = self._stopwatch
        pairs = stopwatch.attempt(lambda: shelf.conditional.search(items, stopwatch), len(items))
        if pairs is None:
            self._too_slow.add(shelf)
            return None
        found = self._found[shelf] = [None] * len(self.items)
        for item, grant in pairs:
            row = item.number - self.start
            if (grants := found[row]) is None:
                found[row] = [grant]
            else:
                grants.append(grant)
        return pairs
