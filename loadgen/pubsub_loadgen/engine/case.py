"""The input of one matcher benchmark: subscribers, their filters, policies and events."""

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
    """Replaces `swaps_per_s` of the first reader's subscriptions each second with spare filters."""

    swaps_per_s: int
    spare_filters: Sequence[bytes]  # At most as many as the first reader has.


@dataclass(frozen=True)
class Case:
    """A reader is a subscribing identity. Readers are numbered from 0, subscriptions from 1."""

    events: Sequence[bytes]
    readers: Mapping[Identity, Sequence[bytes]]
    policies: Sequence[dict[str, Any]] = field(default=())  # Installed by the publisher's org.
    churn: Churn | None = None

    @classmethod
    def of_own_events(cls, dataset: Dataset) -> Case:
        """A case in which the publisher holds all the subscriptions, so no policy is needed."""
        return cls(dataset.events, {PUBLISHER: dataset.filters})

    @property
    def subscriptions(self) -> int:
        return sum(map(len, self.readers.values()))

    def setup(self) -> Iterator[Message]:
        """The link messages that load the policies, readers and subscriptions into a matcher."""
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
        """The churn messages.

        They swap each spare filter in and later out, so they can be looped.
        """
        if self.churn is None:
            return []
        filters = next(iter(self.readers.values()))
        spares = list(enumerate(self.churn.spare_filters, len(filters) + 1))
        originals = list(enumerate(filters[: len(spares)], 1))
        messages: list[Message] = []
        for (removed, _), added in zip(originals + spares, spares + originals, strict=True):
            messages.append(({"type": "unsubscribe", "reader": 0}, orjson.dumps(str(removed))))
            messages.append(({"type": "subscribe", "reader": 0}, orjson.dumps(_row(*added))))
        return messages


def _row(number: int, document: bytes) -> object:
    return str(number), 0, orjson.Fragment(document)
