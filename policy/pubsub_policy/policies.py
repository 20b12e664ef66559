"""A policy, and reading one from its JSON form."""

from __future__ import annotations

from typing import Any, NamedTuple

from pubsub_policy.audience import Audience, parse_audience
from pubsub_policy.views import WHOLE, View
from pubsub_schemas.documents import check_object, member
from pubsub_schemas.errors import InvalidPolicy
from pubsub_schemas.filter_parser import check_key, parse_filter
from pubsub_schemas.filters import EqualsRef, Filter, leaves
from pubsub_schemas.limits import Limits
from pubsub_schemas.meter import UNMETERED, Meter
from pubsub_schemas.paths import Meta
from pubsub_schemas.times import parse_time


class Policy(NamedTuple):
    org: str  # The org whose events it shares.
    audience: Audience
    filter: Filter
    view: View
    since_ns: int | None  # included
    until_ns: int | None  # not included
    has_ref: bool  # Whether the filter compares a field with the subscriber's org or id.


def normalize(document: Any, org: str, limits: Limits, place: str = "") -> dict[str, Any]:
    """Checks a policy, and returns it as an object with `group`, `filter` and `until`.

    `document` is such an object, or the paper's form: a list of constraints, one of which names the
    group. `since` stays absent if it was, for whoever installs the policy to fill in.
    """
    return read_policy(document, org, limits, place)[0]


def read_policy(
    document: Any, org: str, limits: Limits, place: str = "", meter: Meter = UNMETERED
) -> tuple[dict[str, Any], Policy]:
    """Returns what `normalize` does, and also the parsed policy."""
    if isinstance(document, list):
        document = _from_paper_form(document, limits, place or "policy")
    optional = ["filter", "fields", "since", "until"]
    check_object(document, place, ["group"], optional, InvalidPolicy)
    normal = {"group": document["group"], "filter": [], "until": None, **document}
    return normal, parse_policy(normal, org, limits, place, meter)


def parse_policy(
    normal: dict[str, Any], org: str, limits: Limits, place: str = "", meter: Meter = UNMETERED
) -> Policy:
    """Parses a document that `normalize` has returned."""
    audience = parse_audience(normal["group"], org, member(place, "group"))
    constraints = parse_filter(
        normal["filter"], limits, member(place, "filter"), refs=True, meter=meter
    )
    view = WHOLE
    if "fields" in normal:
        view = _view(normal["fields"], limits, member(place, "fields"), meter)
    since_ns, until_ns = (_time(normal.get(n), member(place, n)) for n in ("since", "until"))
    has_ref = any(isinstance(leaf, EqualsRef) for _, leaf in leaves(constraints))
    return Policy(org, audience, constraints, view, since_ns, until_ns, has_ref)


def _from_paper_form(constraints: list[Any], limits: Limits, place: str) -> dict[str, Any]:
    parse_filter(constraints, limits, place, refs=True)
    groups = [constraint for constraint in constraints if constraint.get("key") == "group"]
    plain = len(groups) == 1 and set(groups[0]) == {"key", "op", "val"}
    if not plain or groups[0]["op"].lower() != "eq":
        raise InvalidPolicy(
            place,
            "a policy names exactly one group",
            'give {"group": G, "filter": [...]}, or one {"key": "group", "op": "eq", "val": G}',
        )
    return {"group": groups[0]["val"], "filter": [c for c in constraints if c is not groups[0]]}


def _view(fields: Any, limits: Limits, place: str, meter: Meter) -> View:
    if not isinstance(fields, list):
        raise InvalidPolicy(
            place, "not a list", "give a list of paths, or leave it out to show all"
        )
    if len(fields) > limits.max_fields:
        raise InvalidPolicy(place, f"over {limits.max_fields} paths", "name their parents instead")
    paths = []
    for i, text in enumerate(fields):
        key = check_key(text, f"{place}[{i}]", limits, InvalidPolicy)
        if isinstance(key, Meta):
            raise InvalidPolicy(f"{place}[{i}]", "this is not a field of the event", "leave it out")
        meter.spend(8 + len(text))
        paths.append(key)
    return View(paths, meter)


def _time(text: Any, place: str) -> int | None:
    time_ns = parse_time(text)
    if time_ns is None and text is not None:
        raise InvalidPolicy(place, "this is not a time", 'give "2026-03-01T12:00:00Z", or null')
    return time_ns
