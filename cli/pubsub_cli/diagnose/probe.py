"""Samples what a subscriber can read, to find the step at which its events are lost.

It opens five streams, each narrower than the one before, and acknowledges nothing on any. It also
reads the subscriber's grants and, with the role `grant`, whom its own org has suspended.
"""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http import HTTPStatus
from itertools import islice
from typing import Any, TypeVar

from pubsub_schemas.limits import MIB
from pubsub_schemas.strict_json import dumps
from pubsub_sgx import Client, Event, GapError, Grant, PubSubError, RefusedError, Stream

T = TypeVar("T")

_SAMPLE_EVENTS_MAX = 1000
_SAMPLE_CHARS_MAX = 16 * MIB
_TEMPORARY_TTL_S = 60
_POLL_S = 0.02
_GRANTS_MAX = 1000
# The broker looks for the due events of a delayed stream once a second.
_DELAYED_GRACE_S = 1.2


@dataclass(frozen=True)
class Evidence:
    """What the streams gave. Each `Event | None` is the first that came within `wait_s`."""

    wait_s: float
    delay_s: int  # What all the streams asked for.
    filter: list[Any]
    subscription_id: str | None
    consumer: str | None
    is_taken: bool  # Another stream reads as the consumer.
    visible: list[Event]  # The oldest that the subscriber may see, whatever the filter.
    fresh: list[Event]  # Likewise, but past the consumer's last ack or, without one, new.
    retained: Event | None  # It matches the filter.
    subscribed: Event | None  # It is also past the subscription's start or, without one, new.
    due: Event | None  # It is also past the consumer's last ack.
    grants: list[Grant]
    suspended: list[str]  # By the subscriber's own org, if it may read that.


class _Tap:
    """Keeps the first events of a stream."""

    def __init__(self, stream: Stream, count_max: int = 1) -> None:
        self.events: list[Event] = []
        self._stream = stream
        self._count_max = count_max
        self._chars = 0

    @property
    def first(self) -> Event | None:
        return self.events[0] if self.events else None

    @property
    def is_full(self) -> bool:
        return len(self.events) >= self._count_max or self._chars >= _SAMPLE_CHARS_MAX

    def poll(self) -> None:
        with suppress(GapError):  # What retention has dropped explains nothing about the rest.
            events = self._stream.receive(_POLL_S)[: self._count_max - len(self.events)]
            self.events += events
            self._chars += sum(len(dumps(event.data)) for event in events)


def probe(
    client: Client,
    wanted: list[Any],
    own_id: str | None,
    consumer: str | None,
    wait_s: float,
    delay_s: int = 0,
) -> Evidence:
    if own_id is not None:
        wanted = client.get_subscription(own_id)["filter"]
    with ExitStack() as cleanup:

        def temporary(constraints: list[Any]) -> str:
            made = client.create_subscription(constraints, start="earliest", ttl_s=_TEMPORARY_TTL_S)
            cleanup.callback(_remove, client, made["id"])
            return made["id"]

        def opened(subscription_id: str, after: str | None = None) -> Stream:
            return cleanup.enter_context(
                client.stream(subscription_id, after=after, delay_s=delay_s)
            )

        everything, matching = temporary([]), temporary(wanted)
        acknowledged = None if consumer is None else _last_ack(client, consumer)
        # The streams of new events all start at one cursor. Otherwise an event that came between
        # their starts would seem to have been filtered out.
        new = opened(everything, acknowledged or "now")
        subscription_id, start = (matching, new.cursor) if own_id is None else (own_id, None)
        # From the widest to the narrowest.
        taps = visible, fresh, retained, subscribed, due = (
            _Tap(opened(everything), _SAMPLE_EVENTS_MAX),
            _Tap(new, _SAMPLE_EVENTS_MAX),
            _Tap(opened(matching)),
            _Tap(opened(subscription_id, start)),
            _Tap(opened(subscription_id, acknowledged or start)),
        )
        _listen(taps, wait_s)
        # An event may have reached a wider stream just before the deadline. Give the narrower ones
        # time to get it too, or it would seem to have been filtered out.
        if not due.events and any(tap.events for tap in taps):
            for tap in (retained, subscribed, due):
                _listen([tap], max(wait_s / 5, _DELAYED_GRACE_S if delay_s else 0))
    return Evidence(
        wait_s=wait_s,
        delay_s=delay_s,
        filter=wanted,
        subscription_id=own_id,
        consumer=consumer,
        is_taken=consumer is not None and _is_taken(client, subscription_id, consumer),
        visible=visible.events,
        fresh=fresh.events,
        retained=retained.first,
        subscribed=subscribed.first,
        due=due.first,
        grants=_if_readable(islice(client.list_grants(), _GRANTS_MAX)),
        suspended=_if_readable(each["org"] for each in client.list_partners() if each["suspended"]),
    )


def _if_readable(items: Iterable[T]) -> list[T]:
    """No items if the credential lacks the role, or the broker is too old to have the route."""
    try:
        return list(items)
    except RefusedError as error:
        if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            raise
        return []


def _listen(taps: Sequence[_Tap], duration_s: float) -> None:
    """Poll all the taps, until the last one is full or the time is up."""
    deadline_s = time.monotonic() + duration_s
    while not taps[-1].is_full and time.monotonic() < deadline_s:
        for tap in taps:
            if not tap.is_full:
                tap.poll()


def _last_ack(client: Client, consumer: str) -> str | None:
    return next(
        (each["cursor"] for each in client.list_consumers() if each["id"] == consumer), None
    )


def _is_taken(client: Client, subscription_id: str, consumer: str) -> bool:
    with client.stream(subscription_id, consumer=consumer) as stream:
        return stream.standby


def _remove(client: Client, subscription_id: str) -> None:
    with suppress(PubSubError):  # Then its ttl removes it.
        client.delete_subscription(subscription_id)
