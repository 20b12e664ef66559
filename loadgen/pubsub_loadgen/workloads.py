"""The benchmark workloads: seeded generators of filters and events.

| Name       | Each filter                                                                  |
|------------|------------------------------------------------------------------------------|
| `wide`     | A threshold on every one of 40 numbers, as in the PubSub-SGX paper           |
| `tracking` | One truck, and half of the time one status                                   |
| `geofence` | A box on the map of Europe                                                   |
| `fleet`    | 55% tracking, 25% geofences, 15% temperature alarms, 5% container prefixes   |

The more filters there are, the narrower each is. An event therefore has few matches at any size,
and a benchmark times the search for them rather than their delivery.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random
from typing import Any

Event = dict[str, Any]
Filter = list[dict[str, Any]]

USUAL_SUBSCRIPTIONS = {"wide": 256, "tracking": 100_000, "geofence": 100_000, "fleet": 100_000}
NAMES = tuple(USUAL_SUBSCRIPTIONS)

_READINGS = tuple(f"a{number:02}" for number in range(40))
_READING_MAX = 1000
_WIDE_MATCHES = 4

_STATUSES = ("moving", "idle", "loading", "customs", "delivered")
_SOUTH, _NORTH, _WEST, _EAST = 36, 60, -10, 30
_BOX_DEGREES_MIN = 1e-4  # So that rounding cannot give a box a width of zero.
_TRUCKS_PER_CARRIER = 10
_OWNER_CODE, _SERIAL_DIGITS = "MSKU", 7
_FIRST_TIME_MS = 1_790_000_000_000


def generate(
    name: str, subscriptions: int | None = None, events: int = 20_000, seed: int = 1
) -> tuple[list[Filter], list[Event]]:
    """The same arguments give the same workload, on CPython and on PyPy."""
    size = USUAL_SUBSCRIPTIONS[name] if subscriptions is None else subscriptions
    draw_filter, draw_event = sources(name, size, seed)
    return [draw_filter() for _ in range(size)], [draw_event() for _ in range(events)]


def sources(name: str, size: int, seed: int) -> tuple[Callable[[], Filter], Callable[[], Event]]:
    """Functions that draw one filter and one event, for callers that cannot hold a whole workload.

    `size` is the intended number of subscriptions, which decides how narrow each filter is.
    """
    if size < 1:
        raise ValueError("a workload needs at least one subscription")
    sensors, trucks = _Sensors(Random(seed), size), _Trucks(Random(seed), size)
    return {
        "wide": (sensors.thresholds, sensors.readings),
        "tracking": (trucks.one_truck, trucks.position),
        "geofence": (trucks.box, trucks.position),
        "fleet": (trucks.mixed_filter, trucks.position),
    }[name]


def _where(*constraints: tuple[str, str, object]) -> Filter:
    return [{"key": key, "op": op, "val": value} for key, op, value in constraints]


class _Sensors:
    def __init__(self, random: Random, size: int) -> None:
        self._random = random
        # Each threshold holds for nearly every event, so an engine gains little by abandoning a
        # filter at its first failed constraint.
        chance_to_hold = min(1, _WIDE_MATCHES / size) ** (1 / len(_READINGS))
        self._margin_max = 2 * _READING_MAX * (1 - chance_to_hold)

    def readings(self) -> Event:
        return {key: round(self._random.uniform(0, _READING_MAX), 2) for key in _READINGS}

    def thresholds(self) -> Filter:
        margins = {key: self._random.uniform(0, self._margin_max) for key in _READINGS}
        return _where(*(self._threshold(key, margin) for key, margin in margins.items()))

    def _threshold(self, key: str, margin: float) -> tuple[str, str, float]:
        if self._random.random() < 0.5:
            return key, "gt", round(margin, 2)
        return key, "lt", round(_READING_MAX - margin, 2)


class _Trucks:
    def __init__(self, random: Random, size: int) -> None:
        self._random = random
        self._size = size

    def position(self) -> Event:
        random = self._random
        return {
            "type": "position",
            "id": self._truck(),
            "carrier": self._carrier(),
            "container": self._container(),
            "status": random.choice(_STATUSES),
            "lat": round(random.uniform(_SOUTH, _NORTH), 5),
            "lon": round(random.uniform(_WEST, _EAST), 5),
            "speed": random.randrange(110),
            "temp": round(random.uniform(-25, 15), 1),
            "ts": _FIRST_TIME_MS + random.randrange(10**9),
        }

    def one_truck(self) -> Filter:
        wanted = _where(("type", "eq", "position"), ("id", "eq", self._truck()))
        if self._random.random() < 0.5:
            wanted += _where(("status", "eq", self._random.choice(_STATUSES)))
        return wanted

    def box(self) -> Filter:
        share = math.sqrt(1 / self._size) * self._random.lognormvariate(0, 0.6)
        return self._span("lat", _SOUTH, _NORTH, share) + self._span("lon", _WEST, _EAST, share)

    def mixed_filter(self) -> Filter:
        draw = self._random.random()
        if draw < 0.55:
            return self.one_truck()
        if draw < 0.80:
            return _where(("type", "eq", "position")) + self.box()
        if draw < 0.95:
            carrier = self._carrier()
            return _where(
                ("carrier", "eq", carrier), ("temp", "gt", self._random.randrange(-5, 10))
            )
        digits = len(str(self._size)) - 1
        return _where(("container", "prefix", self._container()[: len(_OWNER_CODE) + digits]))

    def _span(self, key: str, least: int, most: int, share: float) -> Filter:
        start = self._random.uniform(least, most)
        end = start + (most - least) * share + _BOX_DEGREES_MIN
        return _where((key, "ge", round(start, 5)), (key, "le", round(end, 5)))

    def _truck(self) -> str:
        return f"truck-{self._random.randrange(self._size):07}"

    def _carrier(self) -> str:
        return f"carrier-{self._random.randrange(max(1, self._size // _TRUCKS_PER_CARRIER))}"

    def _container(self) -> str:
        return f"{_OWNER_CODE}{self._random.randrange(10**_SERIAL_DIGITS):0{_SERIAL_DIGITS}}"
