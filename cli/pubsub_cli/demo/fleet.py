"""Endless position reports for `demo --web`, from trucks that drive their routes to and fro."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from pubsub_cli.demo.story import Json, position_report

_Point = tuple[float, float]

_QUAY, _ROTTERDAM, _HAGUE, _LEIDEN = (51.95, 4.05), (51.89, 4.46), (52.07, 4.33), (52.16, 4.50)
_HAARLEM, _AMSTERDAM, _ALMERE, _GOUDA = (52.38, 4.65), (52.34, 4.91), (52.36, 5.22), (52.03, 4.71)
_UTRECHT, _AMERSFOORT, _APELDOORN = (52.07, 5.10), (52.17, 5.40), (52.19, 5.97)
_EDE, _ARNHEM, _NIJMEGEN, _TIEL = (52.02, 5.65), (51.99, 5.93), (51.83, 5.83), (51.90, 5.42)
_DORDRECHT, _GORINCHEM, _DEN_BOSCH = (51.79, 4.66), (51.84, 4.97), (51.70, 5.33)
_BREDA, _TILBURG, _EINDHOVEN, _VENLO = (51.60, 4.76), (51.55, 5.08), (51.46, 5.47), (51.39, 6.15)
_BERGEN, _GOES, _VLISSINGEN, _ZWOLLE = (51.49, 4.30), (51.49, 3.89), (51.46, 3.60), (52.50, 6.07)
_ZIERIKZEE, _HENGELO, _HARDERWIJK = (51.66, 3.92), (52.27, 6.78), (52.34, 5.63)

_KM_A_DEGREE = 111.2
_KM_A_STEP = 1.5


class _Truck(NamedTuple):
    name: str
    cargoes: list[str]
    route: list[_Point]


_TRUCKS = [
    _Truck("truck-abc", ["flour", "beer"], [_VLISSINGEN, _GOES, _BERGEN, _BREDA, _TILBURG]),
    _Truck("truck-bcd", ["beer", "cheese"], [_UTRECHT, _GOUDA, _ROTTERDAM, _QUAY]),
    _Truck("truck-cde", ["coffee", "hops"], [_QUAY, _ROTTERDAM, _GORINCHEM, _TIEL]),
    _Truck(
        "truck-def", ["sugar", "tulips", "malt"], [_AMSTERDAM, _HAARLEM, _LEIDEN, _HAGUE, _QUAY]
    ),
    _Truck("truck-efg", ["cheese", "cocoa"], [_HENGELO, _APELDOORN, _AMERSFOORT, _AMSTERDAM]),
    _Truck("truck-fgh", ["hops", "milk"], [_VENLO, _EINDHOVEN, _TILBURG, _BREDA]),
    _Truck("truck-ghi", ["tulips", "coffee"], [_ARNHEM, _EDE, _UTRECHT, _AMSTERDAM]),
    _Truck("truck-hij", ["milk", "roses"], [_ZWOLLE, _HARDERWIJK, _ALMERE, _AMSTERDAM]),
    _Truck("truck-ijk", ["yeast", "cheese"], [_GOES, _ZIERIKZEE, _QUAY, _HAGUE]),
    _Truck("truck-jkl", ["cocoa", "malt"], [_NIJMEGEN, _DEN_BOSCH, _GORINCHEM, _UTRECHT]),
    _Truck("truck-klm", ["roses", "beer"], [_BREDA, _DORDRECHT, _ROTTERDAM, _HAGUE]),
    _Truck("truck-lmn", ["malt", "coffee"], [_VENLO, _NIJMEGEN, _ARNHEM, _APELDOORN]),
]


def rounds() -> Iterator[list[Json]]:
    """One report from every truck, without end."""
    return map(list, zip(*map(_reports, _TRUCKS), strict=True))


def _reports(truck: _Truck) -> Iterator[Json]:
    there_and_back = itertools.pairwise([*truck.route, *truck.route[-2::-1]])
    for (lat, lon), (next_lat, next_lon) in itertools.cycle(there_and_back):
        north, east = next_lat - lat, next_lon - lon
        km = _KM_A_DEGREE * math.hypot(north, east * math.cos(math.radians(lat)))
        steps = math.ceil(km / _KM_A_STEP)
        for step in range(steps):
            at = lat + north * step / steps, lon + east * step / steps
            yield position_report(truck.name, *at, truck.cargoes)
