"""Reads the values that the index needs from an event.

A short path that meets no list is followed directly, for speed. Every other path goes through the
plain evaluator, once for each event, so the index and the evaluator cannot disagree on what a path
means.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pubsub_policy.access import Envelope
from pubsub_schemas import evaluator
from pubsub_schemas.filters import LatLon, Source
from pubsub_schemas.meter import Meter, metered
from pubsub_schemas.paths import Event, Meta, Path
from pubsub_schemas.values import equality_key, is_number

T = TypeVar("T")

ABSENT, SEVERAL = object(), object()
LON, LAT = 0, 1

_DIRECT_NAMES_MAX = 6
_NO_NUMBER = math.nan, math.nan


class Probe:
    """One event that is being looked up in an index."""

    # These are class defaults because few probes set them. PyPy keeps four attributes in the object
    # itself, and needs a second allocation for more.
    may_repeat = False  # Whether it went down several branches that can hold the same entry.
    memo: dict[object, Any] | None = None

    def __init__(self, event: Event, envelope: Envelope) -> None:
        self.event = event
        self.envelope = envelope


Probes = Sequence[Probe]
Found = list[tuple[Any, Any]]  # Search results: (probe, entry) pairs.


class _Direct:
    """Follows a short path. It recurses because PyPy's JIT unrolls recursion, but not a loop."""

    def __init__(self, path: Path) -> None:
        self._name = path[0]
        self._rest = _Direct(path[1:]) if len(path) > 1 else None

    def read(self, node: Event) -> Any:
        """Returns the value, ABSENT, or SEVERAL if it meets a list, which needs the evaluator."""
        value = node.get(self._name, ABSENT)
        if type(value) is list:
            return SEVERAL
        if self._rest is None:
            return value
        return self._rest.read(value) if type(value) is dict else ABSENT


class _Indirect:
    """Stands in for `_Direct` where every read needs the evaluator."""

    def read(self, node: Event) -> Any:
        return SEVERAL


class _AtPath:
    def __init__(self, source: Source, meter: Meter) -> None:
        self._source = source
        self.meter = meter
        self._path = _path_reader(source)
        self.is_direct = isinstance(self._path, _Direct)

    def _values(self, probe: Probe) -> list[Any]:
        return evaluator.values(self._source, probe.event, probe.envelope.sender, self.meter)


class Attribute(_AtPath):
    """The values at a path, as keys for hash tables."""

    def key(self, probe: Probe) -> Hashable:
        """Returns the only value, ABSENT if there is none, or SEVERAL: then call `keys`."""
        value = self._path.read(probe.event)
        if value is not SEVERAL:
            return equality_key(value)
        keys = self.keys(probe)
        if len(keys) == 1:
            return next(iter(keys))
        return SEVERAL if keys else ABSENT

    def keys(self, probe: Probe) -> set[Hashable]:
        memo = _memo_of(probe)
        if self not in memo:
            memo[self] = self._read_keys(probe)
        keys: set[Hashable] = memo[self]
        return keys

    def _read_keys(self, probe: Probe) -> set[Hashable]:
        keys = set()
        for value in self._values(probe):
            self.meter.spend(1)
            keys.add(equality_key(value))
        return keys


class Axis(_AtPath):
    """The numbers at a path."""

    def extent(self, probe: Probe) -> tuple[float, float]:
        """Returns the least and the greatest number, or NaNs, which fail every comparison.

        Some value is above a bound exactly when the greatest is, and below one exactly when the
        least is, so these two decide every range.
        """
        value = self._path.read(probe.event)
        if is_number(value):
            return float(value), float(value)
        return self._evaluated(probe) if value is SEVERAL else _NO_NUMBER

    def _evaluated(self, probe: Probe) -> tuple[float, float]:
        memo = _memo_of(probe)
        if self not in memo:
            numbers = self._numbers(probe)
            memo[self] = (float(min(numbers)), float(max(numbers))) if numbers else _NO_NUMBER
        extent: tuple[float, float] = memo[self]
        return extent

    def _numbers(self, probe: Probe) -> list[float]:
        return [value for value in metered(self._values(probe), self.meter) if is_number(value)]


class PointAxis(Axis):
    """The longitudes, or the latitudes, of the points that a `within` looks at.

    A point on the 180th meridian is read as 180, never as -180.
    """

    def __init__(self, where: Source | LatLon, coordinate: int, meter: Meter) -> None:
        self._where = where
        self.meter = meter
        self._coordinate = coordinate
        sources = (where.lon, where.lat) if isinstance(where, LatLon) else (None, None)
        self._lon, self._lat = map(_path_reader, sources)
        self.is_direct = isinstance(self._lon, _Direct) and isinstance(self._lat, _Direct)

    def extent(self, probe: Probe) -> tuple[float, float]:
        lon, lat = self._lon.read(probe.event), self._lat.read(probe.event)
        if is_number(lon) and is_number(lat) and -180 < lon < 180 and -90 <= lat <= 90:
            value = float(lon if self._coordinate == LON else lat)
            return value, value
        return _NO_NUMBER if lon is ABSENT or lat is ABSENT else self._evaluated(probe)

    def _numbers(self, probe: Probe) -> list[float]:
        points = evaluator.points(self._where, probe.event, probe.envelope.sender, self.meter)
        return [each[self._coordinate] for each in metered(points, self.meter) if each[LON] != -180]


class Catalog:
    """Interns attributes and axes, so that all filters on one path share one object.

    An object is forgotten when the last filter that uses it is.
    """

    def __init__(self, meter: Meter) -> None:
        self._meter = meter  # Charged for every read that goes through the evaluator.
        self._known: WeakValueDictionary[object, Any] = WeakValueDictionary()

    def __len__(self) -> int:
        return len(self._known)

    def attribute(self, source: Source) -> Attribute:
        return self._interned(Attribute, source)

    def axis(self, source: Source) -> Axis:
        return self._interned(Axis, source)

    def point_axis(self, where: Source | LatLon, coordinate: int) -> Axis:
        return self._interned(PointAxis, where, coordinate)

    def _interned(self, kind: Callable[..., T], *arguments: Any) -> T:
        found: T | None = self._known.get((kind, arguments))
        if found is None:
            found = self._known[kind, arguments] = kind(*arguments, self._meter)
        return found


def _path_reader(source: Source | None) -> _Direct | _Indirect:
    if source is None or source.conversion is not None or isinstance(source.key, Meta):
        return _Indirect()
    return _Direct(source.key) if len(source.key) <= _DIRECT_NAMES_MAX else _Indirect()


def _memo_of(probe: Probe) -> dict[object, Any]:
    """Returns the probe's cache of results, keyed by the object that computed each."""
    if probe.memo is None:
        probe.memo = {}
    return probe.memo
