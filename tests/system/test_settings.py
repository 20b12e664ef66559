"""Settings, through brokers that have them."""

import socket

import httpx
import pytest

from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.identity import Identity
from pubsub_sgx import Client, RefusedError
from support.broker import Broker, problem, refused_stream
from support.cases import rule

CONFIG = """
anonymous = true
max_anonymous_subscriptions = 3
max_subscriptions = 2
max_streams = 1
max_policies = 1
request_timeout_s = 3
origins = ["https://app.example"]
server_names = ["broker.example"]

[[policies]]
org = "acme"
group = "*"
fields = ["n"]
"""


def configured(folder, text):
    broker = Broker(folder)
    broker.dir.mkdir()
    (broker.dir / "config.toml").write_text(text)
    return broker


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with configured(tmp_path_factory.mktemp("settings"), CONFIG) as running:
        yield running


def test_anonymous_callers_have_only_their_subscriptions_id(broker):
    anonymous, truck = broker.caller_with(None), broker.caller("truck", "acme")
    made = anonymous.ok("POST", "/v1/subscriptions", {"filter": [], "ttl_s": 10**6})
    assert (made["ttl_s"], len(made["id"])) == (300, 32)
    other = anonymous.subscribe([rule("n", "eq", 2)])
    streams = [anonymous.stream(subscription=each) for each in (made["id"], other)]
    broker.caller("truck", "shop").publish({"n": 0})
    truck.publish([{"n": 1, "hidden": 1}, {"n": 2}])
    got = [(event["data"], event["subscriptions"]) for event in streams[0].take(2)]
    assert got == [({"n": 1}, [made["id"]]), ({"n": 2}, [made["id"]])]

    for request_line in (
        "GET /v1/subscriptions",
        "PUT /v1/subscriptions/x",
        "POST /v1/subscriptions:batch",
        "POST /v1/events",
        "POST /v1/tickets",
        "POST /v1/explain",
        "GET /v1/whoami",
    ):
        problem(anonymous.http.request(*request_line.split()), 401)
    refused_stream(anonymous, 401)
    problem(truck.http.get(f"/v1/subscriptions/{other}"), 404)
    problem(broker.caller_with("bad").http.post("/v1/subscriptions", json=[]), 401)
    anonymous.subscribe()
    problem(anonymous.http.post("/v1/subscriptions", json=[]), 429)
    anonymous.ok("DELETE", f"/v1/subscriptions/{other}")
    assert streams[1].close_code() == 4404


def test_quotas(broker):
    desk = broker.caller("desk", "port")
    desk.subscribe([], "a")
    batch = {"subscriptions": [{"filter": []}] * 2}
    answer = desk.http.post("/v1/subscriptions:batch", json=batch)
    problem(answer, 429, "over_quota")
    assert answer.headers["Retry-After"] == "1"
    desk.subscribe([], "b")
    desk.subscribe([rule("n", "eq", 1)], "b")
    client = Client(broker.url, ca=broker.ca, cert=broker.issue("desk", "port"))
    with client, pytest.raises(RefusedError, match="over 2 subscriptions"):
        client.create_subscription([])
    desk.grant("p", group="a")
    problem(desk.http.post("/v1/policies", json={"group": "b"}), 429)
    desk.stream()
    refused_stream(desk, 429)


def test_origins(broker):
    desk, allowed = broker.caller("desk", "web"), {"Origin": "https://app.example"}
    preflight = broker.caller_with(None).http.options("/v1/events", headers=allowed)
    assert "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
    for answer in (preflight, *(desk.http.get(p, headers=allowed) for p in ("/v1/whoami", "/x"))):
        assert answer.headers["Access-Control-Allow-Origin"] == "https://app.example"
    assert desk.stream(headers=allowed).ready
    assert desk.publish({}, headers={"Origin": broker.url})["accepted"] == 1
    for origin in ("https://app.example.evil", "http://app.example", "null", "https://localhost"):
        answer = desk.http.post("/v1/events", json={}, headers={"Origin": origin})
        problem(answer, 403, "foreign_origin")
        assert "Access-Control-Allow-Origin" not in answer.headers


@pytest.mark.parametrize(
    "sent", [b"", b"POST /v1/subscriptions HTTP/1.1\r\nContent-Length: 9\r\n\r\n["]
)
def test_a_request_that_never_finishes_is_cut_off(broker, sent):
    plain = socket.create_connection(("127.0.0.1", broker.port), timeout=30)
    with broker.caller_with(None).tls.wrap_socket(plain, server_hostname="broker.example") as tls:
        tls.sendall(sent)
        assert tls.recv(1) == b""


def test_credentials_of_another_broker_are_refused(broker, tmp_path):
    other, who = Folder(tmp_path), Identity("acme", "truck", roles=frozenset({"publish"}))
    other.fill()
    problem(broker.caller_with(other.issue_token(who, 60)).http.get("/v1/whoami"), 401)
    for certificate in (other.issue_certificate(who, 60), Folder(broker.dir).link_proxy):
        with pytest.raises(httpx.TransportError):
            broker.caller_with(certificate).http.get("/v1/whoami")


def test_a_listed_policy_keeps_its_since_and_goes_with_its_setting(tmp_path):
    with configured(tmp_path, CONFIG) as broker:
        truck, shop = broker.caller("truck", "acme"), broker.caller("app", "shop")
        [listed] = truck.ok("GET", "/v1/policies")["items"]
        problem(truck.http.delete(f"/v1/policies/{listed['id']}"), 403)
        shop.subscribe()
        truck.publish({"n": 1})
        broker.stop()
        broker.start()
        assert truck.ok("GET", "/v1/policies")["items"] == [listed]
        assert shop.stream().data(1) == [{"n": 1}]
        broker.stop()
        (broker.dir / "config.toml").write_text("")
        broker.start()
        assert shop.stream().until(shop.publish({})["cursor"]) == []
