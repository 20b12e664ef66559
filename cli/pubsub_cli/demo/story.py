"""The parties, what the forwarder publishes and grants, and what each party ought to get."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pubsub_schemas.identity import Identity

Json = dict[str, Any]

_WEST, _SOUTH, _EAST, _NORTH = 3.9, 51.85, 4.6, 52.0
_REPORTS_A_TRUCK = 4
_PSEUDONYM = re.compile("[0-9a-f]{32}")


def _identity(org: str, name: str, *groups: str) -> Identity:
    return Identity(org, name, frozenset(groups), frozenset({"publish", "subscribe"}))


FORWARDER = Identity("forwarder", "fleet", roles=frozenset({"publish", "grant"}))
OPERATOR = Identity("cloud", "operator", roles=frozenset({"operator"}))

PARTNER_TAGS = {"bakery": ["customer"], "brewery": ["customer"], "port": ["port"]}

POLICIES: dict[str, Json] = {
    "dispatch": {"group": "dispatch"},
    "customers": {
        "group": "partner:customer",
        "description": "Where your consignments are",
        "filter": [{"key": "consignments.customer", "op": "eq", "ref": "subscriber.org"}],
        "fields": [
            "truck",
            "lat",
            "lon",
            {
                "path": "consignments",
                "where": [{"key": "customer", "op": "eq", "ref": "subscriber.org"}],
                "fields": ["cargo"],
            },
        ],
    },
    "port": {
        "group": "partner:port",
        "description": "Trucks near the port, to a kilometre",
        "filter": [
            {
                "key": {"lat": "lat", "lon": "lon"},
                "op": "within",
                "val": {"bbox": [_WEST, _SOUTH, _EAST, _NORTH]},
            }
        ],
        "fields": [
            {"path": "truck", "pseudonym": "trucks"},
            {"path": "lat", "round": 2},
            {"path": "lon", "round": 2},
        ],
    },
}

_GOODS = {
    "flour": ("bakery", 640),
    "sugar": ("bakery", 720),
    "yeast": ("bakery", 390),
    "beer": ("brewery", 910),
    "hops": ("brewery", 560),
    "malt": ("brewery", 670),
    "coffee": ("roastery", 1180),
    "cocoa": ("roastery", 1020),
    "cheese": ("dairy", 830),
    "milk": ("dairy", 480),
    "tulips": ("florist", 1340),
    "roses": ("florist", 1260),
}


def position_report(truck: str, lat: float, lon: float, cargoes: list[str]) -> Json:
    consignments = [
        {"customer": _GOODS[cargo][0], "cargo": cargo, "price": _GOODS[cargo][1]}
        for cargo in cargoes
    ]
    return {
        "truck": truck,
        "lat": round(lat, 4),
        "lon": round(lon, 4),
        "consignments": consignments,
    }


def _drive(
    start: tuple[float, float], end: tuple[float, float], truck: str, cargoes: list[str]
) -> list[Json]:
    north, east = end[0] - start[0], end[1] - start[1]
    shares = [step / (_REPORTS_A_TRUCK - 1) for step in range(_REPORTS_A_TRUCK)]
    return [
        position_report(truck, start[0] + north * share, start[1] + east * share, cargoes)
        for share in shares
    ]


_ANTWERP, _BREDA, _QUAY = (51.2194, 4.4025), (51.5719, 4.7683), (51.9537, 4.0518)
_UTRECHT, _ARNHEM = (52.0907, 5.1214), (51.9851, 5.8987)
_DRIVES = [
    _drive(_QUAY, _ARNHEM, "truck-abc", ["coffee", "hops"]),
    _drive(_ANTWERP, _BREDA, "truck-bcd", ["cheese", "tulips"]),
    _drive(_UTRECHT, _QUAY, "truck-cde", ["flour", "beer", "cocoa"]),
]
EVENTS = [event for moment in zip(*_DRIVES, strict=True) for event in moment]


@dataclass(frozen=True)
class Party:
    """A subscriber who asks for everything.

    `view` restates the policies in plain Python, to check the broker against. It gives what the
    party may see of an event, or None.
    """

    title: str
    identity: Identity
    granted: str
    view: Callable[[Json], Json | None]

    def due(self) -> list[Json]:
        return [shown for shown in map(self.view, EVENTS) if shown is not None]


def _customers_view(org: str, event: Json) -> Json | None:
    own = [{"cargo": each["cargo"]} for each in event["consignments"] if each["customer"] == org]
    return {**event, "consignments": own} if own else None


def _ports_view(event: Json) -> Json | None:
    lat, lon = event["lat"], event["lon"]
    if not (_WEST <= lon <= _EAST and _SOUTH <= lat <= _NORTH):
        return None
    # Only the broker can compute the real pseudonym, so any other that is unique stands in for it.
    stand_in = event["truck"].encode().hex().zfill(32)
    return {"truck": stand_in, "lat": round(lat, 2), "lon": round(lon, 2)}


def _customer(org: str) -> Party:
    view = partial(_customers_view, org)
    return Party(org.title(), _identity(org, "buyer"), "its own consignments", view)


PARTIES = [
    Party(
        "Dispatcher",
        _identity("forwarder", "dispatcher", "dispatch"),
        "everything",
        lambda event: event,
    ),
    _customer("bakery"),
    _customer("brewery"),
    Party(
        "Port",
        _identity("port", "gate"),
        "trucks near it, to 1 km, under pseudonyms",
        _ports_view,
    ),
    # Naming its own groups like the policies' groups and tags must gain it nothing.
    Party(
        "Rival",
        _identity("rival", "analyst", "dispatch", "customer", "port"),
        "nothing",
        lambda event: None,
    ),
]


def wrongly_served(received: Mapping[str, list[Json]]) -> list[str]:
    """The parties who got more or less than the policies allow, or got it out of order."""
    return [
        party.title
        for party in PARTIES
        if _number_pseudonyms(received[party.title]) != _number_pseudonyms(party.due())
    ]


def _number_pseudonyms(events: list[Json]) -> list[Json]:
    """Replaces each truck's pseudonym by its rank of first appearance, which no key affects."""
    ranks: dict[str, int] = {}
    return [
        {**event, "truck": ranks.setdefault(event["truck"], len(ranks))}
        if _PSEUDONYM.fullmatch(str(event.get("truck")))
        else event
        for event in events
    ]
