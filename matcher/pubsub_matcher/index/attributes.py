"""Reads from an event what the index asks about, once however many filters ask.

All filters on one path share one object, which remembers its reading of the current event. A
top-level key with one value is read directly; everything else goes through the plain evaluator,
so the two cannot disagree on what a path means.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

from pubsub_schemas import evaluator
from pubsub_schemas.filters import LatLon, Source
from pubsub_schemas.identity import Owner
from pubsub_schemas.paths import Event, Meta
from pubsub_schemas.values import equality_key, is_number

ABSENT, SEVERAL = object(), object()
LON, LAT = 0, 1


class Probe:
    """One event on its way through the indexes of one catalog."""

    __slots__ = ("event", "sender", "serial")

    def __init__(self, event: Event, sender: Owner, serial: int) -> None:
        self.event = event
        self.sender = sender
        self.serial = serial


class Attribute:
    """The values at a path, as keys for hash tables."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._name = _top_level_name(source)
        self._serial = 0
        self._keys: list[Hashable] = []

    def key(self, probe: Probe) -> Hashable:
        """The one value. If ABSENT there is none; if SEVERAL, ask `keys`."""
        if self._name is not None:
            value = probe.event.get(self._name, ABSENT)
            if type(value) is not list:
                return equality_key(value)
        keys = self.keys(probe)
        if len(keys) == 1:
            return keys[0]
        return SEVERAL if keys else ABSENT

    def keys(self, probe: Probe) -> list[Hashable]:
        if self._serial != probe.serial:
            self._serial = probe.serial
            values = evaluator.values(self._source, probe.event, probe.sender)
            self._keys = [equality_key(value) for value in values]
        return self._keys


class Axis:
    """The least and greatest number at a path.

    Some value is above a bound exactly when `high` is, and below one exactly when `low` is, so
    these two decide every range. With no number both are NaN, which fails every comparison.
    """

    def __init__(self, where: Source | LatLon, coordinate: int | None) -> None:
        self._where = where
        self._coordinate = coordinate
        self._name = _top_level_name(where) if coordinate is None else None
        self._serial = 0
        self.low = self.high = math.nan

    def load(self, probe: Probe) -> None:
        if self._serial == probe.serial:
            return
        self._serial = probe.serial
        if self._name is not None:
            value: Any = probe.event.get(self._name)
            if type(value) is not list:
                self.low = self.high = float(value) if is_number(value) else math.nan
                return
        numbers = self._numbers(probe)
        self.low = float(min(numbers)) if numbers else math.nan
        self.high = float(max(numbers)) if numbers else math.nan

    def _numbers(self, probe: Probe) -> list[float]:
        if self._coordinate is not None:
            points = evaluator.points(self._where, probe.event, probe.sender)
            return [point[self._coordinate] for point in points]
        assert isinstance(self._where, Source)
        values = evaluator.values(self._where, probe.event, probe.sender)
        return [value for value in values if is_number(value)]


class Catalog:
    """The attributes and axes in use. Each is forgotten along with the last filter that uses it."""

    def __init__(self) -> None:
        self._attributes: WeakValueDictionary[Source, Attribute] = WeakValueDictionary()
        self._axes: WeakValueDictionary[object, Axis] = WeakValueDictionary()
        self._probes = 0

    def __len__(self) -> int:
        return len(self._attributes) + len(self._axes)

    def probe(self, event: Event, sender: Owner) -> Probe:
        self._probes += 1
        return Probe(event, sender, self._probes)

    def attribute(self, source: Source) -> Attribute:
        found = self._attributes.get(source)
        if found is None:
            found = self._attributes[source] = Attribute(source)
        return found

    def axis(self, where: Source | LatLon, coordinate: int | None = None) -> Axis:
        """The numbers at a path or, given LON or LAT, that coordinate of its points."""
        found = self._axes.get((where, coordinate))
        if found is None:
            found = self._axes[where, coordinate] = Axis(where, coordinate)
        return found


def _top_level_name(source: Source | LatLon) -> str | None:
    if isinstance(source, LatLon) or isinstance(source.key, Meta):
        return None
    if source.conversion is None and len(source.key) == 1:
        return source.key[0]
    return None
