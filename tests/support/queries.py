"""Queries over plain HTTP, and the plain scan that says what they should give."""

from pubsub_policy.access import delivery
from pubsub_schemas.evaluator import values
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filters import Source
from pubsub_schemas.paths import parse_key
from pubsub_schemas.times import parse_time
from pubsub_schemas.values import equality_key
from support.broker import wait_until


def index(caller, *paths):
    """Returns once the caller's proxy has built them."""
    for path in paths:
        caller.ok("PUT", route := f"/v1/indexes/{path}", {"path": path})
        wait_until(lambda: caller.ok("GET", route)["ready"])


def pages(caller, kind, **query):
    found = [caller.ok("POST", f"/v1/events:{kind}", query)]
    while found[-1]["next"] is not None:
        assert len(found[-1]["items"]) == query.get("limit", 100), "only the last page is short"
        found.append(caller.ok("POST", f"/v1/events:{kind}", {**query, "after": found[-1]["next"]}))
    return found


def items(caller, kind, **query):
    return [item for page in pages(caller, kind, **query) for item in page["items"]]


def data(caller, kind, **query):
    return [item["data"] for item in items(caller, kind, **query)]


def scanned(query, log, policies, subscriber, context):
    """`log` is (envelope, event) pairs. Returns the position and the view of each item."""
    by = query.get("by") and parse_key(query["by"])
    filters = {name: parse_filter(query.get(name, [])) for name in ("filter", "having")}

    def shown(name, envelope, event):
        return delivery(filters[name], policies, subscriber, envelope, event, by, context)

    start_ns, end_ns = (parse_time(query.get(name)) for name in ("from", "until"))
    hits = [
        (envelope, event, view)
        for envelope, event in log
        if (start_ns or 0) <= envelope.time_ns < (end_ns or 2**63)
        and (view := shown("filter", envelope, event)) is not None
    ]
    if by:
        last = {
            (envelope.sender.org, equality_key(value)): envelope.position
            for envelope, _, view in hits
            for value in values(Source(by), view, envelope.sender)
            if not isinstance(value, dict)
        }
        winners = [hit for hit in hits if hit[0].position in last.values()]
        hits = [hit for hit in winners if shown("having", *hit[:2]) is not None]
    found = [(envelope.position, view) for envelope, _, view in hits]
    return found[::-1] if query.get("order") == "newest" else found
