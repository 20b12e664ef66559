"""Every limit, on a broker with little memory. The suite's timeouts are the cap on time."""

import gzip
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import pytest

from pubsub_proxy.app.settings import Settings
from pubsub_schemas.limits import KIB, MIB
from support.broker import problem, refused_stream, wait_until
from support.capped import Probe, capped_broker
from support.cases import rule

# Reaching these at their defaults would take minutes. All other limits are as shipped.
QUOTAS = {
    "max_subscriptions": 4,
    "max_streams": 3,
    "max_policies": 3,
    "max_partners": 3,
    "max_erasures": 3,
    "max_blocks": 3,
    "max_consumers": 3,
    "max_idempotency_keys": 100,
    "max_audit_entries": 5,
    "max_stored_bytes": 1 * MIB,
    "max_org_memory_bytes": 64 * MIB,
    "max_anonymous_subscriptions": 3,
    "max_anonymous_ttl_s": 100,
    "max_org_log_bytes": 8 * MIB,
    "max_org_events_per_s": 1000,
}
_orgs = (f"org{number}" for number in itertools.count())


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def subscription(*constraints):
    return "/v1/subscriptions", compact(constraints)


def negated(levels):
    return "/v1/subscriptions", '[{"not":' * (levels - 1) + "[]" + "}]" * (levels - 1)


def polygon(points):
    ring = [[0, 0], *([1, i % 2] for i in range(points - 2)), [0, 0]]
    return subscription(rule("at", "within", {"type": "Polygon", "coordinates": [ring]}))


def policy(**members):
    return "/v1/policies", compact({"group": "ops", **members})


def partner(**members):
    return "/v1/partners/shop", compact(members)


# For each limit: the status of its refusal, a size far past it, and a request of a given size.
SIZES = {
    "max_event_bytes": (413, 4 * MIB, lambda n: ("/v1/events", '{"a":"' + "x" * (n - 8) + '"}')),
    "max_request_bytes": (413, 32 * MIB, lambda n: ("/v1/events", "{}".ljust(n))),
    "max_nesting": (400, 600_000, lambda n: ("/v1/events", '{"a":' * n + "1" + "}" * n)),
    "max_constraints": (400, 100_000, lambda n: subscription(*[rule("a", "eq", 1)] * n)),
    "max_filter_levels": (400, 300_000, negated),
    "max_in_values": (400, 500_000, lambda n: subscription(rule("a", "in", list(range(n))))),
    "max_polygon_points": (400, 600_000, polygon),
    "max_path_chars": (400, 4_000_000, lambda n: subscription(rule("a" * n, "eq", 1))),
    "max_fields": (400, 300_000, lambda n: policy(fields=[f"f{i}" for i in range(n)])),
    "max_description_chars": (400, 4_000_000, lambda n: policy(description="x" * n)),
    "max_partner_tags": (400, 300_000, lambda n: partner(tags=[f"t{i}" for i in range(n)])),
    "max_partner_values": (400, 500_000, lambda n: partner(values={"a": list(range(n))})),
    "max_topic_bytes": (400, 50_000, lambda n: ("/v1/events?topic=" + "t" * n, "{}")),
    "max_groups": (400, 5000, lambda n: ("/v1/events?" + "&".join(["to=ops"] * n), "{}")),
}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    with capped_broker(folder, "--anonymous", **QUOTAS) as running:
        running.probe = Probe(running)
        yield running


@pytest.fixture
def desk(broker):
    caller = broker.caller("desk", next(_orgs))
    yield caller
    broker.probe.check()
    caller.close()


def items(caller, collection):
    return caller.ok("GET", f"/v1/{collection}")["items"]


def stored_events(desk):
    desk.subscribe([], "all", start="earliest")
    return desk.stream(subscription="all").until(desk.publish({})["cursor"])


def assert_nothing_stored(desk):
    assert items(desk, "subscriptions") == items(desk, "audit") == stored_events(desk) == []


def test_no_limit_is_left_out():
    limits = {each.name for each in fields(Settings) if each.name.startswith("max_")}
    in_test_budgets = {"max_connections", "max_org_streams"}
    in_test_audit = {"max_audit_to_entries", "max_access_audit_steps"}
    in_test_queries = {f"max_query_{each}" for each in ("s", "bytes", "items", "keys")}
    in_test_queries |= {"max_query_page_bytes", "max_org_queries", "max_indexes"}
    in_test_admission = {"max_queries"}
    in_test_throttling = {"max_throttle_bytes", "max_org_throttle_bytes"}
    in_test_publishing_by_id = {"max_ids", "max_id_windows", "max_org_ids"}
    elsewhere = in_test_budgets | in_test_audit | in_test_queries | in_test_admission
    elsewhere |= in_test_throttling | in_test_publishing_by_id
    elsewhere |= {each for each in limits if each.startswith("max_mqtt_")}  # In tests/mqtt.
    elsewhere |= {"max_blocked_orgs"}  # In test_org_blocks.
    elsewhere |= {"max_credentials", "max_revocations", "max_audit_renewals"}  # In test_enrolment,
    elsewhere |= {"max_csr_bytes", "max_enrolments_per_min"}  # as are these.
    elsewhere |= {"max_retained_topics"}  # In test_retained.
    elsewhere |= {"max_webhooks", "max_org_webhooks", "max_webhook_bytes"}  # In tests/webhooks,
    elsewhere |= {"max_webhook_pause_s"}  # as is this.
    no_effect = {"max_match_ms"}
    assert limits - {*SIZES, *QUOTAS} == elsewhere | no_effect


@pytest.mark.parametrize("name", SIZES)
def test_a_size_is_taken_at_its_limit_and_refused_past_it(desk, name):
    (status, enormous, build), limit = SIZES[name], getattr(Settings, name)

    def send(size):
        path, body = build(size)
        return desk.http.request("PUT" if "partners" in path else "POST", path, content=body)

    assert str(limit) in problem(send(limit + 1), status)["detail"]
    problem(send(enormous), status)
    assert_nothing_stored(desk)
    assert send(limit).is_success


@pytest.mark.parametrize("path", ["/v1/events", "/v1/subscriptions"])
def test_many_gzipped_bodies_that_each_expand_past_all_memory(desk, path):
    packed = gzip.compress(b" " * (16 * MIB)) * 64
    with ThreadPoolExecutor(40) as pool:
        for answer in pool.map(lambda _: desk.http.post(path, content=packed), range(80)):
            problem(answer, 413)
    assert_nothing_stored(desk)


@pytest.mark.parametrize("path", ["/v1/events", "/v1/subscriptions"])
def test_many_bodies_that_take_far_more_memory_once_parsed(desk, path):
    packed = gzip.compress(b"[" + b"{}," * (4 * MIB // 3 - 1) + b"1]")
    with ThreadPoolExecutor(8) as pool:
        for answer in pool.map(
            lambda _: desk.http.post(path, content=packed, timeout=120), range(8)
        ):
            assert answer.status_code in (400, 413, 429)
    assert_nothing_stored(desk)


def test_such_bodies_from_many_orgs_at_once(broker, desk):
    packed = gzip.compress(b'{"a":[' + b"{}," * (4 * MIB // 3 - 3) + b"1]}")
    callers = [broker.caller("desk", next(_orgs)) for _ in range(5)]
    with ThreadPoolExecutor(len(callers)) as pool:
        for answer in pool.map(lambda each: each.http.post("/v1/events", content=packed), callers):
            problem(answer, 413)


def test_a_request_of_as_many_events_as_fit(desk):
    count = 4 * MIB // 3
    assert desk.ok("POST", "/v1/events", content=b"{}\n" * count)["accepted"] == count


@pytest.mark.parametrize(
    ("collection", "body"),
    [("subscriptions", []), ("policies", {"group": "ops"}), ("partners", {}), ("blocks", None)],
)
def test_a_collection_stops_at_its_quota(desk, collection, body):
    quota = QUOTAS[f"max_{collection}"]
    for number in range(quota):
        desk.ok("PUT", f"/v1/{collection}/{number}", body)
    problem(desk.http.put(f"/v1/{collection}/more", json=body), 429, "over_quota")
    assert len(items(desk, collection)) == quota


def test_erasures(desk):
    desk.publish({})  # An erasure is kept only while an event that it could hide is.
    for _ in range(QUOTAS["max_erasures"]):
        desk.ok("POST", "/v1/erasures", {"filter": []})
    problem(desk.http.post("/v1/erasures", json={"filter": []}), 429, "over_quota")


def test_stored_bytes(desk):
    large = [rule("a", "eq", "x" * 600 * KIB)]
    desk.subscribe(large)
    problem(desk.http.post("/v1/subscriptions", json=large), 429, "over_quota")
    assert len(items(desk, "subscriptions")) == 1


def test_streams(desk):
    desk.subscribe()
    streams = [desk.stream() for _ in range(QUOTAS["max_streams"])]
    refused_stream(desk, 429, "too_many_streams")
    desk.publish({"n": 1})
    assert [stream.data(1) for stream in streams] == [[{"n": 1}]] * len(streams)


def test_consumers(desk):
    quota, cursor = QUOTAS["max_consumers"], desk.publish({})["cursor"]
    for number in range(quota):
        stream = desk.stream(consumer=f"c{number}")
        stream.websocket.send(compact({"type": "ack", "cursor": cursor}))
        wait_until(lambda number=number: len(items(desk, "consumers")) > number)
        stream.close()
    refused_stream(desk, 429, "over_quota", consumer="more")
    assert len(items(desk, "consumers")) == quota


def test_idempotency_keys(desk):
    quota = QUOTAS["max_idempotency_keys"]
    for number in range(quota):
        desk.publish({}, headers={"Idempotency-Key": str(number)})
    problem(desk.http.post("/v1/events", json={}, headers={"Idempotency-Key": "more"}), 429)
    assert len(stored_events(desk)) == quota


def test_the_audit_trail_keeps_its_latest_entries(desk):
    for number in range(8):
        desk.grant("p", group=f"g{number}")
    kept = [entry["policy"]["group"] for entry in items(desk, "audit")]
    assert kept == [f"g{number}" for number in range(8)][-QUOTAS["max_audit_entries"] :]


def test_anonymous_subscriptions(broker, desk):
    anonymous, body = broker.caller_with(None), {"filter": [], "ttl_s": 10**6}
    for _ in range(QUOTAS["max_anonymous_subscriptions"]):
        assert (
            anonymous.ok("POST", "/v1/subscriptions", body)["ttl_s"]
            == QUOTAS["max_anonymous_ttl_s"]
        )
    problem(anonymous.http.post("/v1/subscriptions", json=body), 429, "over_quota")
    assert desk.subscribe()


@pytest.mark.parametrize(
    ("code", "requests"),
    [
        ("over_rate", [[{}] * 100 * QUOTAS["max_org_events_per_s"]]),
        ("over_log_share", [[{"a": "x" * 400 * KIB}] * 7] * 3),
    ],
)
def test_an_orgs_budget(desk, code, requests):
    desk.subscribe([rule("late", "exists", True)])
    for events in requests:
        desk.publish(events)
    answer = desk.http.post("/v1/events", json={"late": True})
    problem(answer, 429, code)
    assert int(answer.headers["Retry-After"]) >= 1
