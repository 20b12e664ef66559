"""What a matcher is given to measure it: readers, their filters, policies and events."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from pubsub_loadgen.dataset import Dataset
from pubsub_loadgen.engine.driver import ENVELOPE, Message
from pubsub_proxy.matching.messages import bodies
from pubsub_schemas.identity import Identity

PUBLISHER = Identity(*ENVELOPE.sender)


@dataclass(frozen=True)
class Churn:
    """Each second, `swaps_per_s` of the first reader's subscriptions go and as many others come."""

    swaps_per_s: int
    spare_filters: Sequence[bytes]  # No more than that reader has.


@dataclass(frozen=True)
class Case:
    """Readers are numbered from 0, and each reader's subscriptions from 1."""

    events: Sequence[bytes]
    readers: Mapping[Identity, Sequence[bytes]]
    policies: Sequence[dict[str, Any]] = field(default=())  # of the publisher's org
    churn: Churn | None = None

    @classmethod
    def of_own_events(cls, dataset: Dataset) -> Case:
        return cls(dataset.events, {PUBLISHER: dataset.filters})

    @property
    def subscriptions(self) -> int:
        return sum(map(len, self.readers.values()))

    def setup(self) -> Iterator[Message]:
        policies = (
            (PUBLISHER.org, str(number), {"filter": [], **policy})
            for number, policy in enumerate(self.policies)
        )
        for body in bodies(policies):
            yield {"type": "grant"}, body
        for number, (identity, filters) in enumerate(self.readers.items()):
            who = {"org": identity.org, "name": identity.name, "groups": sorted(identity.groups)}
            yield {"type": "reader", "reader": number, **who}, b""
            for body in bodies(_row(*each) for each in enumerate(filters, 1)):
                yield {"type": "subscribe", "reader": number}, body

    def changes(self) -> list[Message]:
        """Swaps the spare filters in one by one, then out again, so the list can be repeated."""
        if self.churn is None:
            return []
        filters = next(iter(self.readers.values()))
        spares = list(enumerate(self.churn.spare_filters, len(filters) + 1))
        usual = list(enumerate(filters[: len(spares)], 1))
        messages: list[Message] = []
        for (going, _), coming in zip(usual + spares, spares + usual, strict=True):
            messages.append(({"type": "unsubscribe", "reader": 0}, orjson.dumps(str(going))))
            messages.append(({"type": "subscribe", "reader": 0}, orjson.dumps(_row(*coming))))
        return messages


def _row(number: int, document: bytes) -> object:
    return str(number), 0, orjson.Fragment(document)
