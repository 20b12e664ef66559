"""A stream's items as JSON frames, and how many events fit in one.

A frame is joined from pieces that are JSON already, so no event is parsed or encoded again.
"""

from __future__ import annotations

from typing import NamedTuple

import orjson

from pubsub_proxy.delivery.sink import Delivery, Events, Notice
from pubsub_schemas.limits import KIB

# A frame is larger only if it has one event. The contract allows 1 MiB, and server-sent events
# escape Unicode's line breaks, which can triple a frame's size.
FRAME_BYTES = 340 * KIB

_EVENTS = b'{"type":"events","cursor":"%b","events":[%b]}'
_EVENT = b'{"cursor":"%b","subscriptions":["%b"],%b,"data":%b}'
_EVENT_BYTES = len(_EVENT) + 32  # With its cursor.


class DeliveryBatch(NamedTuple):
    """Deliveries that fit in one frame, and about how many bytes they take there."""

    deliveries: list[Delivery]
    size: int


def size_of(delivery: Delivery) -> int:
    _, _, _, envelope, ids, data = delivery
    return _EVENT_BYTES + len(envelope) + len(ids) + 2 * ids.count(b" ") + len(data)


def split_by_frame(deliveries: list[Delivery]) -> list[DeliveryBatch]:
    batches = []
    start = size = 0
    sizes = list(map(size_of, deliveries))
    if 0 < (total := sum(sizes)) <= FRAME_BYTES:
        return [DeliveryBatch(deliveries, total)]
    for i, more in enumerate(sizes):
        if size and size + more > FRAME_BYTES:
            batches.append(DeliveryBatch(deliveries[start:i], size))
            start, size = i, 0
        size += more
    return [*batches, DeliveryBatch(deliveries[start:], size)] if size else batches


def render(item: Events | Notice) -> bytes:
    if isinstance(item, Notice):
        members = {"type": item.kind, "cursor": item.cursor, "reason": item.reason}
        return orjson.dumps({name: value for name, value in members.items() if value})
    events = [
        _EVENT % (cursor, ids.replace(b" ", b'","'), envelope, data)
        for _, cursor, _, envelope, ids, data in item.deliveries
    ]
    return _EVENTS % (item.deliveries[-1][1], b",".join(events))
