"""The frames of a stream, put together from pieces of JSON that are serialised already."""

from __future__ import annotations

from typing import NamedTuple

import orjson

from pubsub_schemas.limits import KIB

# A frame is larger only if it has one event. The contract allows 1 MiB, and server-sent events
# escape Unicode's line breaks, which can triple a frame's size.
FRAME_BYTES = 340 * KIB
STANDBY_FRAME = '{"type":"standby"}'

_EVENT = b'{"cursor":"%b","subscriptions":["%b"],%b,"data":%b}'
_EVENT_BYTES = len(_EVENT) + 32

# Position, cursor, origin (JSON members), ids (joined by spaces), data. A plain tuple, because
# one is made for every event that a stream gets.
Delivery = tuple[int, bytes, bytes, bytes, bytes]


class Parcel(NamedTuple):
    """Deliveries that fit one frame."""

    deliveries: list[Delivery]
    size: int


def origin_start(org: str) -> bytes:
    """How the origin of each of that org's events starts."""
    return b'"publisher":%b,' % orjson.dumps(org)


def pack(deliveries: list[Delivery]) -> list[Parcel]:
    parcels = []
    start = size = 0
    for i, (_, _, origin, ids, data) in enumerate(deliveries):
        more = _EVENT_BYTES + len(origin) + len(ids) + 2 * ids.count(b" ") + len(data)
        if size and size + more > FRAME_BYTES:
            parcels.append(Parcel(deliveries[start:i], size))
            start, size = i, 0
        size += more
    return [*parcels, Parcel(deliveries[start:], size)] if size else parcels


def events_frame(deliveries: list[Delivery]) -> str:
    events = [
        _EVENT % (cursor, ids.replace(b" ", b'","'), origin, data)
        for _, cursor, origin, ids, data in deliveries
    ]
    frame = b'{"type":"events","cursor":"%b","events":[%b]}' % (
        deliveries[-1][1],
        b",".join(events),
    )
    return frame.decode()


def cursor_frame(kind: str, cursor: str) -> str:
    return f'{{"type":"{kind}","cursor":"{cursor}"}}'


def gap_frame(cursor: str, reason: str) -> str:
    return f'{{"type":"gap","cursor":"{cursor}","reason":"{reason}"}}'
