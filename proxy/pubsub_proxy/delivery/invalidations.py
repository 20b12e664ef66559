"""What recent changes of the rules may have taken back or altered, of matches not yet sent.

On a shared log every frame waits for the head to be confirmed. If any change meanwhile had it
matched again, a run of changes would starve its stream. So only one that concerns the frame does.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import takewhile

from pubsub_policy.audience import Audience
from pubsub_proxy.delivery.frames import Delivery, origin_start
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.matching.readers import Reader
from pubsub_schemas.identity import Owner

_KEPT = 1024
_IDS_MAX = 256  # Of more, only their owner is remembered.

Invalidation = Callable[[Reader[Stream], list[Delivery]], bool]


def of_policy(org: str, audiences: set[Audience]) -> Invalidation:
    """The org has changed what those audiences see of events that it had published."""
    start = origin_start(org)

    def concerns(reader: Reader[Stream], deliveries: list[Delivery]) -> bool:
        origins = (origin for _, _, origin, _, _ in deliveries)
        return bool(audiences & reader.audiences) and any(
            each.startswith(start) for each in origins
        )

    return concerns


def of_subscriptions(owner: Owner, ids: list[str]) -> Invalidation:
    named = {each.encode() for each in ids} if len(ids) <= _IDS_MAX else None

    def concerns(reader: Reader[Stream], deliveries: list[Delivery]) -> bool:
        matched = (each for _, _, _, joined, _ in deliveries for each in joined.split())
        return reader.owner == owner and (named is None or not named.isdisjoint(matched))

    return concerns


class Invalidations:
    """Overflow: what was matched before the oldest that is kept counts as taken back."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, Invalidation]] = deque(maxlen=_KEPT)  # The latest first.

    def add(self, revision: int, recall: Invalidation) -> None:
        self._recent.appendleft((revision, recall))

    def concern(self, reader: Reader[Stream], revision: int, deliveries: list[Delivery]) -> bool:
        """The deliveries were matched at that revision."""
        later = [recall for _, recall in takewhile(lambda each: each[0] > revision, self._recent)]
        return len(later) == _KEPT or any(recall(reader, deliveries) for recall in later)
