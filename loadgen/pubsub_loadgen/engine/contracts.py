"""Cases in which partners get views that select elements, round numbers or give pseudonyms."""

from __future__ import annotations

import json
from random import Random
from typing import Any

from pubsub_loadgen import dataset
from pubsub_loadgen.engine.case import PSEUDONYM_KEY, Case
from pubsub_policy.pseudonyms import pseudonym
from pubsub_schemas.identity import Identity
from pubsub_schemas.meter import UNMETERED

CONSIGNMENTS = 5  # On each truck, and each of another customer.
ROUNDED = [{"path": "lat", "round": 2}, {"path": "lon", "round": 2}]

_SHIPMENTS = 10  # On each partner's list.
_PORT = Identity("port", "gate")
_PSEUDONYM_NAME = "trucks"
_BY_ORG = {"key": "customer", "op": "eq", "ref": "subscriber.org"}
_BY_LIST = {"key": "id", "op": "eq", "ref": "partner.shipments"}


def loads(customers: int, events: int, *, where: bool, by_list: bool, indexed: bool) -> Case:
    """One policy gives each customer the trucks that carry its goods.

    With `where` it sees only its own consignments, and otherwise the same fields of all. They are
    told by its org's name or, `by_list`, by the shipments in its entry of the register. Every
    customer has the same filter, which all events match: `[]`, or one that is `indexed`.
    """
    own = _BY_LIST if by_list else _BY_ORG
    shown: list[Any] = ["consignments.id", "consignments.kg"]
    if where:
        shown = [{"path": "consignments", "where": [own], "fields": ["id", "kg"]}]
    policy = {
        "group": "partner:customer",
        "filter": [{**own, "key": f"consignments.{own['key']}"}],
        "fields": ["type", "eta", "lat", "lon", *shown],
    }
    document = [{"key": "type", "op": "eq", "val": "position"}] if indexed else []
    readers = {Identity(_customer(n), "app"): [dataset.compact(document)] for n in range(customers)}
    partners = {
        _customer(n): {
            "tags": ["customer"],
            "values": {"shipments": [_shipment(n, i) for i in range(_SHIPMENTS)]},
        }
        for n in range(customers)
    }
    random = Random(1)
    trucks = [dataset.compact(_load(random, customers)) for _ in range(events)]
    return Case(trucks, readers, [policy], partners=partners)


def for_a_port(data: dataset.Dataset, fields: list[Any]) -> Case:
    return Case(data.events, {_PORT: data.filters}, [{"group": "org:port", "fields": fields}])


def by_pseudonym(tracking: dataset.Dataset, other_fields: list[str]) -> Case:
    """The port follows the same trucks as in `tracking`, but knows them only by pseudonym."""
    filters = []
    for document in map(json.loads, tracking.filters):
        for each in document:
            if each["key"] == "id":
                arguments = PSEUDONYM_KEY, _PORT.org, _PSEUDONYM_NAME, each["val"]
                each["val"] = pseudonym(*arguments, UNMETERED)
        filters.append(dataset.compact(document))
    fields = [*other_fields, {"path": "id", "pseudonym": _PSEUDONYM_NAME}]
    return for_a_port(dataset.Dataset(filters, tracking.events), fields)


def _load(random: Random, customers: int) -> dict[str, Any]:
    consignments = [
        {
            "id": _shipment(n, random.randrange(_SHIPMENTS)),
            "customer": _customer(n),
            "kg": random.randrange(1, 2000),
            "value": random.randrange(100_000),
        }
        for n in random.sample(range(customers), min(customers, CONSIGNMENTS))
    ]
    return {
        "type": "position",
        "truck": f"truck-{random.randrange(1000)}",
        "lat": round(random.uniform(36, 60), 5),
        "lon": round(random.uniform(-10, 30), 5),
        "eta": f"{random.randrange(24):02}:{random.randrange(60):02}",
        "consignments": consignments,
    }


def _customer(number: int) -> str:
    return f"customer-{number:05}"


def _shipment(customer: int, number: int) -> str:
    return f"P{customer:05}-{number}"
