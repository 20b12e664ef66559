"""Events that are costly to parse, match or project."""

from __future__ import annotations

from random import Random

from pubsub_loadgen.broker.isolation.shapes.shape import LIMITS, Shape, word, words
from pubsub_loadgen.broker.probe import MARK
from pubsub_loadgen.workloads import Event

_BYTES = LIMITS.max_event_bytes - 64  # Leaves room for the keys and the event's number.

TAGS = range(100_000)  # Events and queries both draw from these, so that lookups find much.
_TAGS_MAX = 1000  # Of an event with more values at its path, an index keeps none.


def _position(random: Random, _: int) -> Event:
    lat, lon = round(random.uniform(36, 59), 4), round(random.uniform(-9, 29), 4)
    return {"id": word(random, 11), "lat": lat, "lon": lon}


def _spans(random: Random, count: int) -> Event:
    """Lists with values at both ends of Europe, which meet every range in between."""
    more = [round(random.uniform(36, 59), 2) for _ in range(count - 2)]
    return {"lat": [36, *more, 59], "lon": [-9, 29]}


def _points(random: Random, count: int) -> Event:
    places = (_position(random, 1) for _ in range(count))
    return {"at": [{"type": "Point", "coordinates": [p["lon"], p["lat"]]} for p in places]}


def _times(random: Random, count: int) -> Event:
    return {"eta": [f"{random.randint(2041, 9000)}-03-02T10:30:00+01:00" for _ in range(count)]}


def _deep(_: Random, levels: int) -> Event:
    event: Event = {"goods": "a"}
    for _level in range(1, levels):
        event = {"in": event}
    return event


EVENTS: dict[str, Shape[Event]] = {
    "position": Shape(_position),
    "spans": Shape(_spans, _BYTES // 7),
    "repeated_goods": Shape(lambda r, n: {"goods": ["a"] * n}, _BYTES // 4),
    "ids": Shape(lambda r, n: {"id": words(r, n, 11)}, _BYTES // 14),
    "tags": Shape(lambda r, n: {"tags": r.sample(TAGS, n)}, _TAGS_MAX),
    "digits": Shape(lambda r, n: {"id": [str(r.random()) for _ in range(n)]}, _BYTES // 26),
    "text": Shape(lambda r, n: {"text": word(r, n)}, _BYTES),
    "repeated_text": Shape(lambda r, n: {"text": "a" * n}, _BYTES),
    "unicode_text": Shape(lambda r, n: {"text": "İ\u2028" * n}, _BYTES // 5),
    "fields": Shape(lambda r, n: {f"f{i}": i for i in range(n)}, _BYTES // 15),
    "items": Shape(lambda r, n: {"items": [{"sku": s} for s in words(r, n, 6)]}, _BYTES // 17),
    "points": Shape(_points, _BYTES // 50),
    "times": Shape(_times, _BYTES // 28),
    "deep": Shape(_deep, LIMITS.max_nesting),
    # The quiet org's filter matches this one, so it goes on that org's stream if it is granted.
    "for_quiet_org": Shape(lambda r, n: {MARK: True, "text": word(r, n)}, _BYTES),
}
