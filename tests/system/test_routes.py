import gzip
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.broker import problem, refused_stream
from support.cases import rule

MIB = 1024 * 1024
NEEDS = [
    ("POST", "/v1/events", "publish"),
    ("POST", "/v1/subscriptions", "subscribe"),
    ("POST", "/v1/subscriptions:batch", "subscribe"),
    ("GET", "/v1/subscriptions", "subscribe"),
    *((method, "/v1/subscriptions/x", "subscribe") for method in ("PUT", "GET", "DELETE")),
    ("POST", "/v1/tickets", "subscribe"),
    *((method, "/v1/policies", "grant") for method in ("POST", "GET")),
    *((method, "/v1/policies/x", "grant") for method in ("PUT", "GET", "DELETE")),
    *((method, "/v1/blocks/x", "admin") for method in ("PUT", "DELETE")),
    ("GET", "/v1/blocks", "admin"),
    ("GET", "/v1/id-windows", "admin"),
    ("DELETE", "/v1/id-windows/x", "admin"),
    ("GET", "/v1/audit", "admin"),
    ("GET", "/v1/cluster", "operator"),
    ("POST", "/v1/cluster/level:raise", "operator"),
    ("GET", "/metrics", "operator"),
]
ROLES = ["publish", "subscribe", "grant", "admin", "operator"]


def test_each_route_needs_its_role_and_no_other(common, orgs):
    nobody = common.caller_with(None)
    having = {role: orgs("a", "acme", roles=[role]) for role in ROLES}
    lacking = {role: orgs("a", "acme", roles=set(ROLES) - {role}) for role in ROLES}
    for method, path, role in NEEDS:
        assert having[role].http.request(method, path).status_code not in (401, 403)
        problem(lacking[role].http.request(method, path), 403, "missing_role")
        answer = nobody.http.request(method, path)
        problem(answer, 401, "unauthenticated")
        assert answer.headers["WWW-Authenticate"] == "Bearer"
    problem(having["publish"].http.post("/v1/events?to=*", json={}), 403, "missing_role")
    problem(orgs("a", "acme", roles=[]).http.post("/v1/explain", json={}), 403, "missing_role")


def test_public_routes(common):
    nobody = common.caller_with(None)
    assert nobody.ok("GET", "/v1/attestation") == {"enclave": False}
    assert nobody.ok("GET", "/healthz") == {"status": "ok"}
    assert nobody.ok("GET", "/readyz") == {"status": "ready"}
    assert "not in an enclave" in common.ready_line


@pytest.mark.parametrize("token", [False, True])
def test_whoami(orgs, token):
    who = orgs("Zoë", "acme", ["b", "a"], ["publish"], token=token).ok("GET", "/v1/whoami")
    assert len(who.pop("credential")) == 48
    assert who == {
        "org": orgs.name("acme"),
        "name": "Zoë",
        "groups": ["a", "b"],
        "roles": ["publish"],
    }


def test_a_bad_token_does_not_fall_back_on_the_certificate(orgs):
    answer = orgs("a", "acme").http.get("/v1/whoami", headers={"Authorization": "Bearer x.y.z"})
    problem(answer, 401, "invalid_credential")


def test_subscriptions_belong_to_their_owner(orgs):
    desk, renewed = orgs("desk", "acme"), orgs("desk", "acme", token=True)
    constraints = [rule("n", "eq", 10**30 + 1)]
    created = desk.http.post("/v1/subscriptions", json=constraints)
    made, path = created.json(), created.headers["Location"]
    assert (created.status_code, made["filter"]) == (201, constraints)
    assert made["stream"] == f"/v1/stream?subscription={made['id']}"
    assert renewed.ok("GET", path) == made
    for other in (orgs("other", "acme"), orgs("desk", "shop")):
        problem(other.http.get(path), 404)
        problem(other.http.delete(path), 404)
        assert other.http.put(path, json=[]).status_code == 201
    assert desk.http.put(path, json=constraints).status_code == 200
    assert desk.http.delete(path).status_code == 204
    problem(desk.http.get(path), 404)


def test_a_batch_is_all_or_nothing_and_lists_page(orgs):
    desk, path = orgs("desk", "acme"), "/v1/subscriptions:batch"
    good = [{"id": f"s{i:02}", "filter": []} for i in range(25)]
    refusal = problem(desk.http.post(path, json={"subscriptions": [*good, {"filter": [1]}]}), 400)
    assert refusal["field"] == "subscriptions[25].filter[0]"
    problem(desk.http.post(path, json={"subscriptions": [*good, good[0]]}), 400)
    assert desk.ok("GET", "/v1/subscriptions") == {"items": [], "next": None}

    ids = desk.ok("POST", path, {"subscriptions": good[::-1]})["ids"]
    listed, page = [], {"next": ""}
    while page["next"] is not None:
        page = desk.ok("GET", "/v1/subscriptions", params={"limit": 10, "after": page["next"]})
        listed.append([each["id"] for each in page["items"]])
    assert listed == [ids[::-1][start : start + 10] for start in (0, 10, 20)]
    assert len(desk.ok("GET", "/v1/subscriptions", params={"limit": "9" * 5000})["items"]) == 25


def test_policies_belong_to_their_org_and_leave_a_trail(orgs):
    ann, bob, rival = orgs("ann", "acme"), orgs("bob", "acme"), orgs("ann", "rival")
    one = ann.grant("p", group="ops", filter=[rule("open", "eq", 1)])
    two = bob.grant("p", group="ops", filter=[rule("open", "eq", True)])
    assert ann.ok("GET", "/v1/policies")["items"] == [two]
    assert two["filter"][0]["val"] is True
    problem(rival.http.get("/v1/policies/p"), 404)
    problem(rival.http.delete("/v1/policies/p"), 404)
    bob.grant("p", filter=[rule("open", "eq", True)], group="ops")
    ann.ok("DELETE", "/v1/policies/p")
    ann.ok("PUT", "/v1/blocks/bob")

    trail = ann.ok("GET", "/v1/audit")["items"]
    assert [(each["by"], each["action"], each["target"]) for each in trail] == [
        ("ann", "policy.put", "p"),
        ("bob", "policy.put", "p"),
        ("ann", "policy.delete", "p"),
        ("ann", "block.put", "bob"),
    ]
    assert ({"id": "p", **trail[0]["policy"]}, trail[0]["time"]) == (one, one["since"])
    assert rival.ok("GET", "/v1/audit")["items"] == []


@pytest.mark.parametrize("token", [False, True])
def test_a_block_shuts_out_and_lifting_admits_only_newer_credentials(common, orgs, token):
    admin, stolen = orgs("admin", "acme"), orgs("truck", "acme", token=token)
    namesake = orgs("truck", "shop")
    stolen.subscribe([], "s")
    stream, ticket = stolen.stream(), stolen.ok("POST", "/v1/tickets")["ticket"]
    admin.ok("PUT", "/v1/blocks/truck")
    renewed = orgs("truck", "acme", token=token)
    assert stream.close_code() == 4401
    assert [each["name"] for each in admin.ok("GET", "/v1/blocks")["items"]] == ["truck"]
    problem(renewed.http.post("/v1/events", json={}), 401, "blocked")
    assert namesake.publish({})["accepted"] == 1

    admin.ok("DELETE", "/v1/blocks/truck")
    assert admin.ok("GET", "/v1/blocks")["items"] == []
    problem(stolen.http.post("/v1/events", json={}), 401, "blocked")
    refused_stream(common.caller_with(None), 401, "blocked", ticket=ticket)
    assert renewed.ok("GET", "/v1/subscriptions/s")["id"] == "s"


def test_idempotency_keys(orgs):
    truck, other, key = orgs("truck", "acme"), orgs("other", "acme"), {"Idempotency-Key": "k"}
    truck.subscribe()
    first = truck.publish([{"n": 1}, {"n": 2}], headers=key)
    assert truck.publish([{"n": 1}, {"n": 2}], headers=key) == {**first, "duplicate": True}
    problem(truck.http.post("/v1/events", json={"n": 3}, headers=key), 422)
    problem(truck.http.post("/v1/events?to=ops", json=[{"n": 1}, {"n": 2}], headers=key), 422)
    assert not other.publish({"n": 3}, headers=key)["duplicate"]
    assert len(truck.stream().until(truck.publish({})["cursor"])) == 2


def test_bodies_are_json_whatever_they_claim(orgs):
    desk = orgs("desk", "acme")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    desk.ok("POST", "/v1/subscriptions", content=b"\xef\xbb\xbf[]", headers=form)
    packed = gzip.compress(b'{"n":1}\n') + gzip.compress(b'{"n":100000000000000000001}\n')
    desk.ok("POST", "/v1/events", content=packed, headers={**form, "Content-Encoding": "gzip"})
    assert desk.publish([])["accepted"] == 0
    assert desk.stream().data(2) == [{"n": 1}, {"n": 10**20 + 1}]


def test_many_small_gzipped_requests_at_once(orgs):
    desk, packed = orgs("desk", "acme"), gzip.compress(b"{}")
    with ThreadPoolExecutor(100) as pool:
        answers = pool.map(lambda _: desk.http.post("/v1/events", content=packed), range(300))
    assert {answer.status_code for answer in answers} == {200}


def test_an_expired_certificate_is_told_so(orgs):
    expired = orgs("desk", "acme", valid_for_s=-1)
    problem(expired.http.get("/v1/whoami"), 401, "credential_expired")
    refused_stream(expired, 401, "credential_expired")


def test_a_token_with_the_most_groups_opens_a_stream(common, orgs):
    desk = orgs("desk", "acme", [f"{i:040}" for i in range(256)], token=True)
    ticket = desk.ok("POST", "/v1/tickets")["ticket"]
    assert desk.stream().ready
    assert common.caller_with(None).stream(ticket=ticket).ready


def test_explain(orgs):
    desk = orgs("desk", "acme")
    desk.grant("position", group="*/explained", fields=["lat"])
    desk.grant("cold", group="*/explained", filter=[rule("temp", "lt", 0)])
    body = {
        "filter": [rule("lat", "gt", 50), rule("temp", "gt", 1)],
        "event": {"lat": 51, "temp": 4},
    }
    plain = desk.ok("POST", "/v1/explain", body)
    assert (plain["matches"], [each["holds"] for each in plain["constraints"]]) == (
        True,
        [True] * 2,
    )

    body["subscriber"] = {"org": "shop", "groups": ["explained"]}
    full = desk.ok("POST", "/v1/explain", body)
    assert (full["policies"], full["view"], full["delivered"]) == (["position"], {"lat": 51}, False)
    assert "outside the view" in full["reason"]
    assert orgs("desk", "rival").ok("POST", "/v1/explain", body)["view"] is None
    problem(orgs("a", "acme", roles=["subscribe"]).http.post("/v1/explain", json=body), 403)


@pytest.mark.parametrize(
    ("request_line", "options", "status", "field"),
    [
        ("POST /v1/events", {"content": b""}, 400, "body"),
        ("POST /v1/events", {"content": b'{"a":1}\n{"a":1,"a":2}'}, 400, "line 2, column 8"),
        ("POST /v1/events", {"content": b"[" * MIB}, 400, "line 1, column 66"),
        ("POST /v1/events", {"content": b" " * (4 * MIB + 1)}, 413, "body"),
        ("POST /v1/events", {"content": [b" " * MIB] * 5}, 413, "body"),
        ("POST /v1/events", {"content": gzip.compress(bytes(MIB), mtime=0) * 2000}, 413, "body"),
        ("POST /v1/events", {"content": gzip.compress(b"{}", mtime=0)[:-3]}, 400, "body"),
        ("POST /v1/events", {"json": [{}, {"a": "x" * MIB}]}, 413, "event 2"),
        (
            "POST /v1/events",
            {"json": {}, "headers": {"Content-Encoding": "br"}},
            400,
            "Content-Encoding",
        ),
        (
            "POST /v1/events",
            {"json": {}, "headers": {"Idempotency-Key": ""}},
            400,
            "Idempotency-Key",
        ),
        ("POST /v1/events?too=ops", {"json": {}}, 400, "too"),
        ("POST /v1/events?to=", {"json": {}}, 400, "to"),
        ("POST /v1/events?to=%ff", {"json": {}}, 400, "query"),
        ("GET /v1/events", {}, 405, None),
        ("GET /v1/nothing", {}, 404, None),
        ("POST /v1/subscriptions", {"content": b"[" * MIB}, 400, "line 1, column 257"),
        ("POST /v1/subscriptions", {"json": "all"}, 400, "body"),
        ("POST /v1/subscriptions", {"json": {"filter": [], "start": []}}, 400, "start"),
        ("POST /v1/subscriptions", {"json": {"filter": [], "ttl_s": True}}, 400, "ttl_s"),
        ("PUT /v1/subscriptions/a%20b", {"json": []}, 400, "id"),
        ("PUT /v1/subscriptions/a%0A", {"json": []}, 404, None),
        ("PUT /v1/subscriptions/a/b", {"json": []}, 400, "id"),
        ("GET /v1/subscriptions?limit=0", {}, 400, "limit"),
        ("POST /v1/policies", {"json": {"filter": []}}, 400, "group"),
        ("POST /v1/policies", {"json": {"group": "a", "feilds": []}}, 400, "feilds"),
        (
            "POST /v1/explain",
            {"json": {"filter": [rule("a", "eq", 1)] * 256, "event": {"a": [0] * 100_000}}},
            413,
            "filter",
        ),
        (
            "GET /v1/stream",
            {"headers": {"Connection": "Upgrade", "Upgrade": "websocket"}},
            400,
            "request",
        ),
        (
            "POST /v1/events",
            {"json": {}, "headers": {"Connection": "Upgrade", "Upgrade": "h2c"}},
            400,
            "Upgrade",
        ),
        ("PUT /v1/blocks/a:b", {}, 400, "name"),
        ("PUT /v1/blocks/Zo%EB", {}, 400, "path"),
        ("POST /v1/explain", {"json": {"filter": [], "event": 1}}, 400, "event"),
    ],
    ids=lambda each: str(each)[:40],
)
def test_bad_input_is_named_and_nothing_is_stored(orgs, request_line, options, status, field):
    desk = orgs("desk", "acme")
    desk.subscribe()
    refusal = problem(desk.http.request(*request_line.split(), **options), status)
    assert refusal.get("field") == field
    assert desk.stream().until(desk.publish({})["cursor"]) == []
    assert len(desk.ok("GET", "/v1/subscriptions")["items"]) == 1
    assert desk.ok("GET", "/v1/audit")["items"] == []


@pytest.mark.parametrize(
    ("sent", "status"),
    [(b"\x00nonsense\r\n\r\n", b"400"), (b"GET / HTTP/1.1\r\nA: " + b"a" * 70_000, b"413")],
    ids=["garbage", "endless header"],
)
def test_what_is_not_http_gets_a_problem_too(common, sent, status):
    plain = socket.create_connection(("127.0.0.1", common.port), timeout=30)
    with common.caller_with(None).tls.wrap_socket(plain, server_hostname="localhost") as tls:
        tls.sendall(sent)
        answer = tls.recv(4096)
    assert answer.split()[1] == status
    assert b"application/problem+json" in answer


def test_a_trailer_is_not_a_header(common):
    plain = socket.create_connection(("127.0.0.1", common.port), timeout=30)
    trailer = f"Authorization: Bearer {common.issue('truck', 'trailing', token=True)}"
    with common.caller_with(None).tls.wrap_socket(plain, server_hostname="localhost") as tls:
        head = "POST /v1/events HTTP/1.1\r\nTransfer-Encoding: chunked"
        tls.sendall(f"{head}\r\n\r\n2\r\n{{}}\r\n0\r\n{trailer}\r\n\r\n".encode())
        assert tls.recv(4096).startswith(b"HTTP/1.1 401")


def test_answers_with_no_body_and_interim_ones_are_sent(common):
    plain = socket.create_connection(("127.0.0.1", common.port), timeout=30)
    token = common.issue("truck", "interim", token=True)
    with common.caller_with(None).tls.wrap_socket(plain, server_hostname="localhost") as tls:
        tls.sendall(b"HEAD /healthz HTTP/1.1\r\n\r\n")
        assert tls.recv(4096).startswith(b"HTTP/1.1 200")
        head = f"POST /v1/events HTTP/1.1\r\nAuthorization: Bearer {token}\r\nConnection: close"
        tls.sendall(f"{head}\r\nExpect: 100-continue\r\nContent-Length: {2:05000}\r\n\r\n".encode())
        assert tls.recv(4096).startswith(b"HTTP/1.1 100")
        tls.sendall(b"{}")
        assert b'"accepted":1' in tls.recv(4096)


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
def test_tls_before_1_2_is_refused(common):
    def handshake(version):
        context = ssl.create_default_context(cafile=common.ca)
        context.set_ciphers("ALL:@SECLEVEL=0")
        context.minimum_version = context.maximum_version = version
        plain = socket.create_connection(("127.0.0.1", common.port), timeout=30)
        with context.wrap_socket(plain, server_hostname="127.0.0.1") as tls:
            return tls.version()

    assert handshake(ssl.TLSVersion.TLSv1_2) == "TLSv1.2"
    with pytest.raises((ssl.SSLError, ConnectionError)):
        handshake(ssl.TLSVersion.TLSv1_1)
