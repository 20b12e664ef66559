"""A policy, and reading one from its JSON form."""

from __future__ import annotations

from typing import Any, NamedTuple

from pubsub_policy.audience import Audience, parse_audience
from pubsub_policy.fields import parse_fields, refs_of
from pubsub_policy.views import WHOLE, View, view_of_entries
from pubsub_schemas.documents import check_object, member
from pubsub_schemas.errors import Invalid, InvalidPolicy
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filters import Filter, refs_in
from pubsub_schemas.limits import Limits
from pubsub_schemas.meter import UNMETERED, Meter
from pubsub_schemas.times import parse_time


class Policy(NamedTuple):
    org: str  # The org whose events it shares.
    audience: Audience
    filter: Filter
    view: View
    since_ns: int | None  # included
    until_ns: int | None  # not included
    refs: frozenset[str]  # Those in its filter, and in any `where` of its fields.
    expires_ns: int | None  # By the time of delivery, where `until` goes by that of publishing.
    delay_s: float

    @property
    def has_ref(self) -> bool:
        return bool(self.refs)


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
    optional = ["filter", "fields", "since", "until", "expires", "delay_s", "description"]
    check_object(document, place, ["group"], optional, InvalidPolicy)
    normal = {"group": document["group"], "filter": [], "until": None, **document}
    return normal, parse_policy(normal, org, limits, place, meter)


def parse_policy(
    normal: dict[str, Any],
    org: str,
    limits: Limits,
    place: str = "",
    meter: Meter = UNMETERED,
    pseudonym_key: bytes | None = None,
) -> Policy:
    """Parses a document that `normalize` has returned.

    Without the org's `pseudonym_key`, a view that has pseudonyms cannot project an event.
    """
    audience = parse_audience(normal["group"], org, member(place, "group"))
    constraints = parse_filter(
        normal["filter"], limits, member(place, "filter"), refs=True, meter=meter
    )
    view = WHOLE
    if "fields" in normal:
        fields_place = member(place, "fields")
        entries = parse_fields(normal["fields"], limits, fields_place, meter, pseudonym_key)
        view = view_of_entries(entries, meter)
    since_ns, until_ns, expires_ns = (
        parse_time_field(normal.get(name), member(place, name))
        for name in ("since", "until", "expires")
    )
    delay_s = 0 if normal.get("delay_s") is None else normal["delay_s"]
    check_delay(delay_s, member(place, "delay_s"), limits.retention_s)
    _check_description(normal.get("description"), limits, member(place, "description"))
    refs = refs_in(constraints) | refs_of(view.entries())
    return Policy(org, audience, constraints, view, since_ns, until_ns, refs, expires_ns, delay_s)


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


def parse_time_field(text: Any, place: str, error: type[Invalid] = InvalidPolicy) -> int | None:
    time_ns = parse_time(text)
    if time_ns is None and text is not None:
        raise error(place, "this is not a time", 'give "2026-03-01T12:00:00Z", or null')
    return time_ns


def check_delay(
    delay_s: object, place: str, longest_s: float, error: type[Invalid] = InvalidPolicy
) -> float:
    """`longest_s` is the broker's retention. Events would be gone before a longer delay ended."""
    if not isinstance(delay_s, (int, float)) or isinstance(delay_s, bool) or not delay_s >= 0:
        raise error(place, "this is not a delay", "give a number of seconds, 0 or more")
    if delay_s > longest_s:
        problem = f"the broker keeps events for only {longest_s} s"
        raise error(place, problem, "give a shorter delay, or have `retention_s` raised")
    return delay_s


def _check_description(text: object, limits: Limits, place: str) -> None:
    if text is not None and not isinstance(text, str):
        raise InvalidPolicy(place, "this is not text", "give a string, or leave it out")
    if text and len(text) > limits.max_description_chars:
        raise InvalidPolicy(place, f"over {limits.max_description_chars} characters", "shorten it")
