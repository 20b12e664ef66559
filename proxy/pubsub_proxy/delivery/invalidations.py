"""For each recent change of a policy or filter, a test of whether it may affect a given frame."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import takewhile

from pubsub_policy.audience import Audience
from pubsub_proxy.delivery.sink import Delivery
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.matching.readers import Reader
from pubsub_schemas.identity import Owner

_KEPT = 1024
_IDS_MAX = 256  # A change of more subscriptions counts as a change of all of their owner's.

Invalidation = Callable[[Reader[Stream], list[Delivery]], bool]


def of_policy(org: str, audiences: set[Audience]) -> Invalidation:
    """The org has changed what these audiences may see of events that it had published."""

    def concerns(reader: Reader[Stream], deliveries: list[Delivery]) -> bool:
        publishers = (publisher for _, _, publisher, _, _, _ in deliveries)
        return bool(audiences & reader.audiences) and org in publishers

    return concerns


def of_subscriptions(owner: Owner, ids: list[str]) -> Invalidation:
    """These subscriptions were deleted, or given other filters."""
    named = {each.encode() for each in ids} if len(ids) <= _IDS_MAX else None

    def concerns(reader: Reader[Stream], deliveries: list[Delivery]) -> bool:
        matched = (each for _, _, _, _, joined, _ in deliveries for each in joined.split())
        return reader.owner == owner and (named is None or not named.isdisjoint(matched))

    return concerns


class Invalidations:
    """Overflow: a frame matched before the oldest change that is kept counts as affected."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, Invalidation]] = deque(maxlen=_KEPT)  # The latest first.

    def add(self, revision: int, invalidation: Invalidation) -> None:
        self._recent.appendleft((revision, invalidation))

    def concern(self, reader: Reader[Stream], revision: int, deliveries: list[Delivery]) -> bool:
        """Whether any change after that revision may affect these deliveries."""
        later = [test for _, test in takewhile(lambda each: each[0] > revision, self._recent)]
        return len(later) == _KEPT or any(test(reader, deliveries) for test in later)
