"""Reads the bodies of `events:search` and `events:latest`."""

from __future__ import annotations

from typing import Any, NamedTuple

from pubsub_policy.policies import check_delay, parse_time_field
from pubsub_proxy.queries.settings import QuerySettings
from pubsub_schemas import strict_json
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import Invalid
from pubsub_schemas.filter_parser import check_key, parse_filter
from pubsub_schemas.filter_warnings import DocumentWarning, filter_warnings, path_warnings
from pubsub_schemas.meter import Meter

ORDERS = ("oldest", "newest")
DEFAULT_LIMIT = 100

_COMMON = ["filter", "limit", "delay_s", "after"]


class QueryRequest(NamedTuple):
    filter: str  # JSON
    limit: int
    delay_s: float
    after: str | None  # The `next` of the page before.
    warnings: list[DocumentWarning]
    # For `search`:
    from_ns: int | None = None
    until_ns: int | None = None
    is_newest_first: bool = False
    # For `latest`, which always has a `by`:
    by: str | None = None
    having: str = "[]"
    with_erased: bool = False  # An erased event still hides the earlier ones of its key.


def parse_search(body: bytes, settings: QuerySettings, meter: Meter) -> QueryRequest:
    document = strict_json.loads(body, meter=meter)
    check_object(document, "", [], [*_COMMON, "from", "until", "order"])
    from_ns, until_ns = (parse_time_field(document.get(n), n, Invalid) for n in ("from", "until"))
    if from_ns is not None and until_ns is not None and until_ns < from_ns:
        raise Invalid("until", "it is earlier than `from`", "move either, or leave it out")
    if (order := document.get("order", "oldest")) not in ORDERS:
        raise Invalid("order", "unknown order", 'use "oldest" or "newest"')
    request = _common(document, settings, meter)
    return request._replace(from_ns=from_ns, until_ns=until_ns, is_newest_first=order == "newest")


def parse_latest(body: bytes, settings: QuerySettings, meter: Meter) -> QueryRequest:
    document = strict_json.loads(body, meter=meter)
    check_object(document, "", ["by"], [*_COMMON, "having"])
    check_key(by := document["by"], "by", settings, Invalid)
    request = _common(document, settings, meter)
    having, warnings = _filter(document, "having", settings, meter)
    warnings = [*request.warnings, *path_warnings(by, "by"), *warnings]
    return request._replace(by=by, having=having, warnings=warnings)


def _common(document: dict[str, Any], settings: QuerySettings, meter: Meter) -> QueryRequest:
    limit = document.get("limit", min(DEFAULT_LIMIT, settings.max_query_items))
    if type(limit) is not int or not 1 <= limit <= settings.max_query_items:
        raise Invalid("limit", "this is out of range", f"give 1 to {settings.max_query_items}")
    delay_s = check_delay(document.get("delay_s", 0), "delay_s", settings.retention_s, Invalid)
    if not isinstance(after := document.get("after"), str | None):
        raise Invalid("after", "this is not text", "give the `next` of the page before")
    text, warnings = _filter(document, "filter", settings, meter)
    return QueryRequest(text, limit, delay_s, after, warnings)


def _filter(
    document: dict[str, Any], name: str, settings: QuerySettings, meter: Meter
) -> tuple[str, list[DocumentWarning]]:
    written = document.get(name, [])
    constraints = parse_filter(written, settings, name, meter=meter)
    return strict_json.dumps(written, meter=meter), list(
        filter_warnings(written, constraints, name)
    )
