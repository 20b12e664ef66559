"""Reads the bodies of subscription requests."""

from __future__ import annotations

import re
from itertools import islice
from typing import Any, NamedTuple

from pubsub_schemas import strict_json
from pubsub_schemas.documents import check_object, member, take_answer_fields
from pubsub_schemas.errors import Invalid, OverQuota
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filter_warnings import WARNINGS_MAX, DocumentWarning, filter_warnings
from pubsub_schemas.limits import Limits
from pubsub_schemas.meter import UNMETERED, Meter

ID_GRAMMAR = r"[A-Za-z0-9._~-]{1,128}"
STARTS = ("now", "earliest")
TTL_MAX_S = 10**9
# Responses have these. Requests ignore them.
INFORMATIVE_FIELDS = ("stream", "partition", "matcher")

_SUBSCRIPTION_STEPS = 64
_ID = re.compile(ID_GRAMMAR)


class SubscriptionRequest(NamedTuple):
    id: str | None
    filter: str  # valid, as compact JSON
    earliest: bool
    ttl_s: float | None
    etag: object = None  # As the body gave it, unchecked.
    warnings: tuple[DocumentWarning, ...] = ()


def check_id(value: object, place: str) -> str:
    if not isinstance(value, str) or not _ID.fullmatch(value):
        raise Invalid(place, "this is not an id", "use 1 to 128 letters, digits, or . _ ~ -")
    return value


def parse_subscription(
    document: Any, limits: Limits, meter: Meter = UNMETERED
) -> SubscriptionRequest:
    """Parses a bare filter, or an object with `filter` and options."""
    if isinstance(document, list):
        document = {"filter": document}
    return _subscription(document, limits, "", ["start", "ttl_s"], meter)


def parse_subscription_batch(
    document: Any, limits: Limits, meter: Meter = UNMETERED
) -> list[SubscriptionRequest]:
    items = check_object(document, "", ["subscriptions"])["subscriptions"]
    if not isinstance(items, list):
        raise Invalid("subscriptions", "this is not a list", 'give [{"filter": ...}, ...]')
    if len(items) > limits.max_subscriptions:  # Refused now, since parsing them takes seconds.
        problem = f"this would make over {limits.max_subscriptions} subscriptions"
        raise OverQuota(problem, "send fewer")
    requests, ids, optional = [], set(), ["id", "start", "ttl_s"]
    for i, item in enumerate(items):
        request = _subscription(item, limits, f"subscriptions[{i}]", optional, meter)
        if request.id is not None and request.id in ids:
            raise Invalid(f"subscriptions[{i}].id", "this id is repeated", "give each id once")
        ids.add(request.id)
        requests.append(request)
    return requests


def _subscription(
    document: Any, limits: Limits, place: str, optional: list[str], meter: Meter
) -> SubscriptionRequest:
    meter.spend(_SUBSCRIPTION_STEPS)
    etag = take_answer_fields(document, INFORMATIVE_FIELDS)
    check_object(document, place, ["filter"], optional)
    filter_place = member(place, "filter")
    constraints = parse_filter(document["filter"], limits, filter_place, meter=meter)
    start, ttl_s = document.get("start", "now"), document.get("ttl_s")
    if start not in STARTS:
        raise Invalid(member(place, "start"), "unknown start", 'use "now" or "earliest"')
    if ttl_s is not None and not (type(ttl_s) in (int, float) and 0 < ttl_s <= TTL_MAX_S):
        raise Invalid(
            member(place, "ttl_s"),
            "this is not a duration",
            f"give a number of seconds above 0 and up to {TTL_MAX_S}",
        )
    return SubscriptionRequest(
        check_id(document["id"], member(place, "id")) if "id" in document else None,
        strict_json.dumps(document["filter"], meter=meter),
        start == "earliest",
        ttl_s,
        etag,
        tuple(islice(filter_warnings(document["filter"], constraints, filter_place), WARNINGS_MAX)),
    )
