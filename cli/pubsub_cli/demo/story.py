"""The parties, what the forwarder publishes and grants, and what each party ought to get."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pubsub_schemas.identity import Identity

Json = dict[str, Any]

_WEST, _SOUTH, _EAST, _NORTH = 3.9, 51.85, 4.6, 52.0
_CUSTOMER_FIELDS = ["truck", "lat", "lon"]
_PORT_FIELDS = ["truck", "lat", "lon", "cargo"]
_REPORTS_A_TRUCK = 4


def _identity(org: str, name: str, *groups: str) -> Identity:
    return Identity(org, name, frozenset(groups), frozenset({"publish", "subscribe"}))


FORWARDER = Identity("forwarder", "fleet", roles=frozenset({"publish", "grant"}))
OPERATOR = Identity("cloud", "operator", roles=frozenset({"operator"}))

POLICIES: dict[str, Json] = {
    "dispatch": {"group": "dispatch"},
    "customers": {
        "group": "*/customers",
        "filter": [{"key": "customer", "op": "eq", "ref": "subscriber.org"}],
        "fields": _CUSTOMER_FIELDS,
    },
    "port": {
        "group": "org:port",
        "filter": [
            {
                "key": {"lat": "lat", "lon": "lon"},
                "op": "within",
                "val": {"bbox": [_WEST, _SOUTH, _EAST, _NORTH]},
            }
        ],
        "fields": _PORT_FIELDS,
    },
}


def _drive(
    start: tuple[float, float], end: tuple[float, float], truck: str, **load: object
) -> list[Json]:
    shares = [step / (_REPORTS_A_TRUCK - 1) for step in range(_REPORTS_A_TRUCK)]
    return [
        {
            "truck": truck,
            "lat": round(start[0] + (end[0] - start[0]) * share, 2),
            "lon": round(start[1] + (end[1] - start[1]) * share, 2),
            **load,
        }
        for share in shares
    ]


_ANTWERP, _BREDA, _UTRECHT, _ARNHEM = (51.22, 4.40), (51.59, 4.78), (52.09, 5.12), (51.98, 5.91)
_QUAY = (51.95, 4.05)
_DRIVES = [
    _drive(_ANTWERP, _BREDA, "truck-abc", customer="bakery", cargo="flour", price=640),
    _drive(_UTRECHT, _QUAY, "truck-bcd", customer="brewery", cargo="beer", price=910),
    _drive(_QUAY, _ARNHEM, "truck-cde", customer="roastery", cargo="coffee", price=1180),
]
EVENTS = [event for moment in zip(*_DRIVES, strict=True) for event in moment]


@dataclass(frozen=True)
class Party:
    """A subscriber who asks for everything.

    `may_see` and `fields` restate the policies in plain Python, to check the broker against.
    """

    title: str
    identity: Identity
    granted: str
    may_see: Callable[[Json], bool]
    fields: list[str] | None = None

    def due(self) -> list[Json]:
        return [
            {field: event[field] for field in self.fields or event}
            for event in EVENTS
            if self.may_see(event)
        ]


PARTIES = [
    Party(
        "Dispatcher",
        _identity("forwarder", "dispatcher", "dispatch"),
        "everything",
        lambda event: True,
    ),
    Party(
        "Customer",
        _identity("bakery", "buyer", "customers"),
        "the position of its own goods",
        lambda event: event["customer"] == "bakery",
        _CUSTOMER_FIELDS,
    ),
    Party(
        "Port",
        _identity("port", "gate"),
        "trucks and cargo inside its geofence",
        lambda event: _WEST <= event["lon"] <= _EAST and _SOUTH <= event["lat"] <= _NORTH,
        _PORT_FIELDS,
    ),
    # Naming its own groups like those in the policies must gain it nothing.
    Party(
        "Rival",
        _identity("rival", "analyst", "dispatch", "customers"),
        "nothing",
        lambda event: False,
    ),
]


def wrongly_served(received: Mapping[str, list[Json]]) -> list[str]:
    """The parties who got more or less than the policies allow, or got it out of order."""
    return [party.title for party in PARTIES if received[party.title] != party.due()]
