"""The events of a batch while they are being matched."""

from __future__ import annotations

from pubsub_matcher.grants import Grant, Shelf
from pubsub_matcher.index import Probe
from pubsub_matcher.subscriptions import Subscription
from pubsub_policy.access import Envelope
from pubsub_schemas.paths import Event

# A shelf that this many events have needed is searched for the rest of them at once.
_SINGLE_SEARCHES_MAX = 4


class Item(Probe):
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

    def __init__(self, items: list[Item]) -> None:
        self.items = items
        self._first = items[0].number
        self._found: dict[Shelf, list[list[Grant] | None]] = {}
        self._searched_singly: dict[Shelf, dict[int, list[Grant]]] = {}

    def grants(self, shelves: list[Shelf], item: Item) -> list[Grant]:
        """What the shelves' indexes find for the item. Members of an audience share its search."""
        if len(shelves) == 1:
            return self._grants(shelves[0], item)
        return [grant for shelf in shelves for grant in self._grants(shelf, item)]

    def _grants(self, shelf: Shelf, item: Item) -> list[Grant]:
        if shelf in self._found:
            return self._found[shelf][item.number - self._first] or []
        singles = self._searched_singly.setdefault(shelf, {})
        if item.number not in singles:
            if len(singles) == _SINGLE_SEARCHES_MAX:
                self.search(shelf, item.envelope.sender.org)
                return self._grants(shelf, item)
            singles[item.number] = [grant for _, grant in shelf.conditional.search([item])]
        return singles[item.number]

    def search(self, shelf: Shelf, org: str) -> list[tuple[Item, Grant]]:
        """Search the org's shelf for all of that org's items."""
        pairs = shelf.conditional.search(
            [item for item in self.items if item.envelope.sender.org == org]
        )
        found = self._found[shelf] = [None] * len(self.items)
        for item, grant in pairs:
            row = item.number - self._first
            if (grants := found[row]) is None:
                found[row] = [grant]
            else:
                grants.append(grant)
        return pairs
