"""Single requests to every route that an org may call, both valid and not.

None publishes an event with a number, or erases or grants one, so the checker ignores them.
"""

from __future__ import annotations

import gzip
from random import Random
from typing import Any, NamedTuple

import orjson

from pubsub_loadgen.broker.isolation.checker import ALL_FILTER, NUMBER
from pubsub_loadgen.broker.isolation.shapes.events import EVENTS, TAGS
from pubsub_loadgen.broker.isolation.shapes.filters import FILTERS, rule
from pubsub_loadgen.broker.isolation.shapes.shape import LIMITS, Shape, word, words
from pubsub_loadgen.broker.probe import QUIET_ORG
from pubsub_schemas.limits import KIB, MIB

_BYTES = LIMITS.max_request_bytes - KIB
_PUBLISH = "POST /v1/events"
_CLOUD_EVENT = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "here", "ce-type": "test"}


class Request(NamedTuple):
    route: str
    body: bytes = b""
    headers: dict[str, str] | None = None
    anonymous: bool = False
    selis: bool = False  # It goes to the SELIS REST port, and TOKEN in its body is filled in.


TOKEN = "<token>"


def with_json(route: str, body: Any, **options: Any) -> Request:
    return Request(route, orjson.dumps(body), **options)


def _get(path: str) -> Shape[Request]:
    return Shape(lambda r, n: Request(f"GET {path}"))


def _gzipped(body: bytes) -> Request:
    return Request(_PUBLISH, gzip.compress(body, 1, mtime=0), {"Content-Encoding": "gzip"})


def _some_filter(random: Random, size: int) -> Any:
    shape = FILTERS[random.choice(list(FILTERS))]
    return shape.make(random, min(size, shape.size_max))


def _explain(random: Random, size: int, **more: Any) -> Request:
    shape = EVENTS[random.choice(list(EVENTS))]
    event = shape.make(random, min(size, shape.size_max))
    body = {"filter": _some_filter(random, size), "event": event, **more}
    return with_json("POST /v1/explain", body)


def _search(random: Random, size: int) -> Request:
    """Most filters match nothing, so it scans the whole log."""
    body = {"filter": _some_filter(random, size), "order": random.choice(["oldest", "newest"])}
    return with_json("POST /v1/events:search", body)


def _latest(random: Random, size: int) -> Request:
    """Its keys are the values of one field of some shape of event, which may be a long list."""
    by = random.choice([*EVENTS[random.choice(list(EVENTS))].make(random, 1), "$sender"])
    return with_json("POST /v1/events:latest", {"by": by, "having": _some_filter(random, size)})


def _by_tags(random: Random, count: int, kind: str, **more: str) -> Request:
    """With an index on `tags`, it looks each of its values up."""
    body = {"filter": rule("tags", "in", random.sample(TAGS, count)), **more}
    return with_json(f"POST /v1/events:{kind}", body)


def _empty_filters(_: Random, count: int) -> Request:
    return with_json("POST /v1/subscriptions:batch", {"subscriptions": [{"filter": []}] * count})


def _expiring(_: Random, count: int) -> Request:
    items = [{"filter": [], "ttl_s": 1}] * count
    return with_json("POST /v1/subscriptions:batch", {"subscriptions": items})


def _to_groups(random: Random, count: int) -> Request:
    query = "&".join(f"to=org:{org}" for org in words(random, count, 8))
    return Request(f"{_PUBLISH}?{query}", b"{}")


def _with_ids(random: Random, count: int) -> Request:
    start = random.randrange(count)  # So that some of the ids are those of the last request.
    lines = (b'{"i":%d}\n' % each for each in range(start, start + count))
    return Request(f"{_PUBLISH}?id=i", b"".join(lines))


def _partner(random: Random, count: int, org: str) -> Request:
    return with_json(f"PUT /v1/partners/{org}", {"values": {"ids": words(random, count, 36)}})


def _suspension(random: Random, _: int) -> Request:
    return with_json(f"PUT /v1/partners/{QUIET_ORG}", {"suspended": random.random() < 0.5})


def _erasure(random: Random, size: int) -> Request:
    """Every earlier event that is read again is tested against it, and none with a number fits."""
    constraints = [*_some_filter(random, size), {"not": ALL_FILTER}]
    return with_json("POST /v1/erasures", {"filter": constraints})


def _selis_publish(_: Random, count: int) -> Request:
    entries = [{"key": f"f{i}", "val": str(i), "type": "int"} for i in range(count)]
    return with_json("POST /publish", {"publication": entries}, selis=True)


def _selis_subscribe(random: Random, count: int) -> Request:
    rules = [{"key": key, "val": "1", "type": "int", "op": "ne"} for key in words(random, count, 6)]
    return with_json("POST /subscribe", {"authHash": TOKEN, "data": rules}, selis=True)


REQUESTS: dict[str, Shape[Request]] = {
    "empty_events": Shape(lambda r, n: Request(_PUBLISH, b"{}\n" * n), _BYTES // 3),
    "events_with_ids": Shape(_with_ids, _BYTES // 13),
    "junk_after_events": Shape(lambda r, n: Request(_PUBLISH, b"{}\n" * n + b"x"), _BYTES // 3),
    "gzipped_events": Shape(lambda r, n: _gzipped(b"{}\n" * n), _BYTES // 3),
    "gzip_bomb": Shape(lambda r, n: _gzipped(b" " * n * MIB), 64),
    "too_deep": Shape(lambda r, n: Request(_PUBLISH, b'{"a":' + b"[" * n), _BYTES),
    "long_number": Shape(lambda r, n: Request(_PUBLISH, b'{"a":%b}' % (b"9" * n)), 500_000),
    "utf_16": Shape(lambda r, n: Request(_PUBLISH, ("{}\n" * n).encode("utf-16")), _BYTES // 6),
    "cloud_event": Shape(lambda r, n: Request(_PUBLISH, r.randbytes(n), _CLOUD_EVENT), 380_000),
    "idempotent": Shape(
        lambda r, n: Request(_PUBLISH, b"{}", {"Idempotency-Key": word(r, n)}), 255
    ),
    "to_groups": Shape(_to_groups, LIMITS.max_groups),
    "empty_filters": Shape(_empty_filters, _BYTES // 14),
    "expiring_filters": Shape(_expiring, _BYTES // 24),
    "new_filter": Shape(
        lambda r, n: with_json("POST /v1/subscriptions", _some_filter(r, n)), 100_000
    ),
    "replace_filter": Shape(
        lambda r, n: with_json("PUT /v1/subscriptions/0", _some_filter(r, n)), 100_000
    ),
    "anonymous_filter": Shape(
        lambda r, n: with_json("POST /v1/subscriptions", _some_filter(r, n), anonymous=True),
        100_000,
    ),
    "delete_filter": Shape(
        lambda r, n: Request(f"DELETE /v1/subscriptions/{r.randrange(n)}"), 100_000
    ),
    "stale_etag": Shape(
        lambda r, n: Request("PUT /v1/subscriptions/0", b"[]", {"If-Match": '"0",' * n + '"1"'}),
        15_000,
    ),
    "get_filter": _get("/v1/subscriptions/0?with_etag=true"),
    "new_policy": Shape(
        lambda r, n: with_json("POST /v1/policies", {"group": "ops", "filter": _some_filter(r, n)}),
        100_000,
    ),
    "new_partner": Shape(lambda r, n: _partner(r, n, word(r, 8)), LIMITS.max_partner_values),
    "replace_partner": Shape(lambda r, n: _partner(r, n, QUIET_ORG), LIMITS.max_partner_values),
    "suspension": Shape(_suspension),
    "erasure": Shape(_erasure, 100_000),
    "access_audit": Shape(
        lambda r, n: with_json("POST /v1/audit:access", {"filter": _some_filter(r, n)}), 100_000
    ),
    "explain": Shape(_explain, 100_000),
    "explain_policies": Shape(
        lambda r, n: _explain(r, n, subscriber={"org": "partner-0", "groups": ["partners"]}),
        100_000,
    ),
    "search": Shape(_search, 100_000),
    "search_page": Shape(lambda r, n: with_json("POST /v1/events:search", {"limit": n}), 1000),
    "latest": Shape(_latest, 100_000),
    "latest_of_every_event": Shape(
        lambda r, n: with_json("POST /v1/events:latest", {"by": NUMBER, "limit": n}), 1000
    ),
    "search_by_tags": Shape(lambda r, n: _by_tags(r, n, "search"), LIMITS.max_in_values),
    "latest_by_tags": Shape(lambda r, n: _by_tags(r, n, "latest", by="tags"), LIMITS.max_in_values),
    "block": Shape(lambda r, n: Request(f"PUT /v1/blocks/gone-{r.randrange(n)}"), 100_000),
    "unblock": Shape(lambda r, n: Request(f"DELETE /v1/blocks/gone-{r.randrange(n)}"), 100_000),
    "forget_consumer": Shape(lambda r, n: Request(f"DELETE /v1/consumers/{word(r, 8)}")),
    "ticket": Shape(lambda r, n: Request("POST /v1/tickets")),
    "bad_token": Shape(
        lambda r, n: Request(
            "GET /v1/whoami", b"", {"Authorization": f"Bearer {word(r, n)}"}, anonymous=True
        ),
        60_000,
    ),
    "whoami": _get("/v1/whoami"),
    "metrics": _get("/metrics"),
    "readyz": _get("/readyz"),
    "attestation": _get("/v1/attestation"),
    "openapi": _get("/openapi.json"),
    "asyncapi": _get("/asyncapi.json"),
    "console": _get("/console/"),
    "selis_publish": Shape(_selis_publish, 8000),
    "selis_subscribe": Shape(_selis_subscribe, LIMITS.max_constraints),
    "selis_unsubscribe": Shape(
        lambda r, n: with_json("POST /unsubscribe", {"authHash": TOKEN}, selis=True)
    ),
}

LISTS = [
    *("subscriptions", "policies", "partners", "grants", "indexes"),
    *("audit", "blocks", "consumers"),
]
