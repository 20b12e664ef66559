"""Decides which PUBLISH packets a client is due for an event that its stream has matched.

Subscriptions that overlap share one packet, with the highest QoS and all their identifiers. A
stored subscription has a topic of its own, and so gets a packet of its own.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from pubsub_proxy.adapters.mqtt.outbound.topic_names import topic_name
from pubsub_proxy.service.mqtt_sessions.session import SessionSubscription
from pubsub_proxy.service.streams import Delivery
from pubsub_schemas.topics import topic_matches


class Route(NamedTuple):
    """What a client's subscriptions decide about one packet."""

    stored_id: str  # Empty unless it is for a stored subscription.
    qos: int  # The most that it may have.
    keeps_retain: bool
    identifiers: tuple[int, ...]


# Most clients have equal routes. One object for all of them stays in the processor's cache.
_shared_route = lru_cache(maxsize=1024)(Route)


def route_of(subscriptions: list[SessionSubscription]) -> Route:
    """They must all give an event the same topic."""
    return _shared_route(
        _stored_id(subscriptions[0]),
        max(each.qos for each in subscriptions),
        any(each.retain_as_published for each in subscriptions),
        tuple(sorted(each.identifier for each in subscriptions if each.identifier)),
    )


class Routes:
    """`origin` stands for this client, in the messages that it has published."""

    def __init__(self, subscriptions: Iterable[SessionSubscription], org: str, origin: int) -> None:
        self._org, self._origin = org, origin
        self._by_id: dict[bytes, list[SessionSubscription]] = {}
        for each in subscriptions:
            self._by_id.setdefault(each.matched_as.encode(), []).append(each)
        # By a delivery's ids: its routes, if they need no look at the event but at its position.
        self._fixed: dict[bytes, tuple[int, list[Route]]] = {}

    def of(self, delivery: Delivery) -> list[Route]:
        ids = delivery[4]
        if (fixed := self._fixed.get(ids)) is not None and delivery[0] > fixed[0]:
            return fixed[1]
        matched = [each for one in ids.split() for each in self._by_id.get(one, ())]
        by_topic: dict[str, list[SessionSubscription]] = {}
        for each in matched:
            if delivery[0] > each.start and self.takes(each, delivery):
                by_topic.setdefault(_stored_id(each), []).append(each)
        if ids in self._by_id and all(each.is_exact and not each.no_local for each in matched):
            self._fixed[ids] = max(each.start for each in matched), [route_of(matched)]
        return [route_of(by_topic[each]) for each in sorted(by_topic)]

    def takes(self, subscription: SessionSubscription, delivery: Delivery) -> bool:
        """Tests what the matchers could not."""
        org, topical = delivery[2], delivery[6]
        if subscription.no_local and topical is not None and topical.origin == self._origin:
            return False
        if subscription.is_exact:
            return True
        topic = topical.topic if topical else None
        name = topic_name("", org, org == self._org, topic)
        return topic_matches(subscription.id, name)


def _stored_id(subscription: SessionSubscription) -> str:
    return "" if subscription.filter else subscription.matched_as
