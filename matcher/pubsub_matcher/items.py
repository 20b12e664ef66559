"""The events of a batch, with what has been computed about them while they are matched."""

from __future__ import annotations

from pubsub_matcher.grants import Grant, PolicySet
from pubsub_matcher.index import Probe
from pubsub_matcher.stopwatch import Stopwatch
from pubsub_matcher.subscriptions import Subscription
from pubsub_policy.access import Envelope
from pubsub_schemas.paths import Event, Path

# Once this many events have each searched a policy set, it is searched for the whole chunk at once.
_SINGLE_SEARCHES_MAX = 4


class Projection:
    """An event as one view shows it."""

    def __init__(self, shown: Event) -> None:
        self.shown = shown
        self.number: int | None = None  # Its index among the answer's projections, once it is one.


class Item(Probe):
    """One event of the batch, and the subscriptions that the indexes have found for it."""

    projections: dict[frozenset[Path], Projection] | None = None  # Keyed by the view's fields.

    def __init__(self, event: Event, envelope: Envelope, number: int) -> None:
        super().__init__(event, envelope)
        self.number = number  # Its index in the batch.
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
        self._too_slow: set[PolicySet] = (
            set()
        )  # Searching these for all items at once took too long.
        self._found: dict[PolicySet, list[list[Grant] | None]] = {}
        self._searched_singly: dict[PolicySet, dict[int, list[Grant]]] = {}

    def grants(self, policy_sets: list[PolicySet], item: Item) -> list[Grant]:
        """Returns the conditional policies in these sets whose index terms match the item.

        Results are cached, so all readers of an audience share one search.
        """
        if len(policy_sets) == 1:
            return self._grants(policy_sets[0], item)
        return [grant for policy_set in policy_sets for grant in self._grants(policy_set, item)]

    def _grants(self, policy_set: PolicySet, item: Item) -> list[Grant]:
        if policy_set in self._found:
            return self._found[policy_set][item.number - self.start] or []
        singles = self._searched_singly.setdefault(policy_set, {})
        if item.number not in singles:
            if len(singles) == _SINGLE_SEARCHES_MAX and policy_set not in self._too_slow:
                self.search(policy_set, item.envelope.sender.org)
                return self._grants(policy_set, item)
            pairs = policy_set.conditional.search([item], self._stopwatch)
            singles[item.number] = [grant for _, grant in pairs]
        return singles[item.number]

    def search(self, policy_set: PolicySet, org: str) -> list[tuple[Item, Grant]] | None:
        """Searches the policy set for all of that org's items. None if that takes too long."""
        items = [item for item in self.items if item.envelope.sender.org == org]
        stopwatch = self._stopwatch
        pairs = stopwatch.attempt(
            lambda: policy_set.conditional.search(items, stopwatch), len(items)
        )
        if pairs is None:
            self._too_slow.add(policy_set)
            return None
        found = self._found[policy_set] = [None] * len(self.items)
        for item, grant in pairs:
            row = item.number - self.start
            if (grants := found[row]) is None:
                found[row] = [grant]
            else:
                grants.append(grant)
        return pairs
