"""The input of one matcher benchmark: subscribers, their filters, policies and events."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import orjson

from pubsub_loadgen.dataset import Dataset
from pubsub_loadgen.engine.driver import ENVELOPE, Message
from pubsub_policy.partners import read_partner, updated
from pubsub_proxy.matching.backlog import MESSAGE_IDS
from pubsub_proxy.matching.messages import change
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import UNLIMITED

PUBLISHER = Identity(*ENVELOPE.sender)
PSEUDONYM_KEY = bytes(range(32))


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
    partners: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # Its register, by org.

    @classmethod
    def of_own_events(cls, dataset: Dataset) -> Case:
        """A case in which the publisher holds all the subscriptions, so no policy is needed."""
        return cls(dataset.events, {PUBLISHER: dataset.filters})

    @property
    def subscriptions(self) -> int:
        return sum(map(len, self.readers.values()))

    def setup(self) -> Iterator[Message]:
        """The link messages that load all of it but the events into a matcher."""
        policies = (
            ["policy", str(number), {"filter": [], **policy}, PSEUDONYM_KEY.hex()]
            for number, policy in enumerate(self.policies)
        )
        yield from _changes(PUBLISHER, policies)
        requests = ((org, read_partner(each, UNLIMITED)) for org, each in self.partners.items())
        entries = (["partner", org, updated(None, each, 0), False] for org, each in requests)
        yield from _changes(PUBLISHER, entries)
        for number, (who, filters) in enumerate(self.readers.items()):
            yield from _changes(who, [["reader", number, who.name, sorted(who.groups), None]])
            yield from _changes(who, (_added(who, *each) for each in enumerate(filters, 1)))

    def changes(self) -> list[Message]:
        """The churn messages.

        They swap each spare filter in and later out, so they can be looped.
        """
        if self.churn is None:
            return []
        who, filters = next(iter(self.readers.items()))
        spares = list(enumerate(self.churn.spare_filters, len(filters) + 1))
        originals = list(enumerate(filters[: len(spares)], 1))
        messages: list[Message] = []
        for (removed, _), added in zip(originals + spares, spares + originals, strict=True):
            messages += _changes(who, [["subscription", who.name, str(removed)]])
            messages += _changes(who, [_added(who, *added)])
        return messages


def _added(who: Identity, number: int, document: bytes) -> object:
    return "subscription", who.name, str(number), 0, orjson.Fragment(document)


def _changes(who: Identity, rows: Iterable[object]) -> Iterator[Message]:
    lines = map(orjson.dumps, rows)
    while some := list(islice(lines, MESSAGE_IDS)):
        message = change(who.org, some)
        yield {**message.header, "id": 0}, message.body
