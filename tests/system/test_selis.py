"""The SELIS ports of a running broker."""

import itertools
import json
from contextlib import suppress

import pytest
from websockets.exceptions import InvalidStatus

from support.broker import Broker, problem, wait_until
from support.companies import Issuer
from support.selis import PUBLISHER, Selis, rule

_numbers = itertools.count()
both_sockets = pytest.mark.parametrize("kind", ["lines", "frames"])


@pytest.fixture(scope="module")
def sso(tmp_path_factory):
    with Issuer(tmp_path_factory.mktemp("sso")) as running:
        yield running


@pytest.fixture(scope="module")
def broker(tmp_path_factory, sso):
    flags = *PUBLISHER, "--issuers", json.dumps([sso.entry()])
    with Broker(tmp_path_factory.mktemp("selis"), *flags) as running:
        running.desk = running.caller("desk", "acme")
        running.desk.grant("staff", group="staff")
        yield running


@pytest.fixture
def selis(broker):
    with Selis(broker) as client:
        yield client


@pytest.fixture
def name():
    return f"reader{next(_numbers)}"


@pytest.fixture
def token(broker, name):
    return broker.issue(name, "acme", ["staff"], token=True)


def listed(broker, token):
    return broker.caller_with(token).ok("GET", "/v1/subscriptions")["items"]


def connected(selis, token, name="", kind="lines"):
    """Subscribes to everything, and returns once publications arrive."""
    selis.subscribe(token, name=name)
    opened = selis.connect(token, name, kind)
    selis.publish({"hello": 1})
    assert opened.take(1) == [{"hello": 1}]
    return opened


@both_sockets
def test_a_subscriber_gets_what_matches_in_the_form_it_was_published(selis, token, kind):
    rules = [rule("lat", "gt", "9", "int"), rule("ok", "eq", "false", "boolean")]
    answer = selis.post("/subscribe", {"authHash": token, "data": rules})
    made = answer.pop("subscriptionId")
    assert answer == {"host": "localhost", "port": selis.port, "wsport": selis.wsport}
    java, go = {"lat": 10, "ok": False, "to": "Zürich\n🚚"}, {"lat": "10.5", "ok": "false"}
    typed = [
        {"key": "lat", "val": "20", "type": "int"},
        {"key": "ok", "val": False, "type": "boolean"},
    ]
    selis.publish(java)  # The Java client connects only after its `subscribe` has returned.
    opened = selis.connect(token, made, kind)
    selis.publish({"lat": 9, "ok": False}, {"lat": "10", "ok": "true"}, go, {"publication": typed})
    assert opened.take(3) == [java, go, typed]


def test_the_port_greets_and_takes_the_go_clients_null(selis, token):
    assert selis.http.get("/").text.count("\n") == 1
    selis.post("/subscribe", {"authHash": token, "subscriptionId": "my id/é", "data": None})
    opened = selis.connect(token, "my id/é")
    selis.publish({"publication": "Nature"})
    assert opened.take(1) == [{"publication": "Nature"}]


def test_both_ports_share_events_and_issuers(broker, selis, sso, name):
    old, new = (
        connected(selis, sso.token(name, groups=["/staff"])),
        broker.caller("new", "acme", ["staff"]),
    )
    new.subscribe([{"key": "n", "op": "gt", "val": 1}])
    broker.desk.publish([{"n": 0}, {"n": 1}])
    assert old.take(2) == [{"n": 0}, {"n": 1}]
    selis.publish({"publication": [{"key": "n", "val": "2", "type": "int"}]})
    [event] = new.stream().take(1)
    assert (event["publisher"], event["sender"], event["data"]["n"]) == ("acme", "gateway", 2)


def test_the_publishers_policies_decide_what_is_seen(broker, selis, name):
    partner = broker.issue(name, "shop", token=True)
    opened = selis.connect(partner, selis.subscribe(partner))
    prober = selis.connect(partner, selis.subscribe(partner, [rule("price", "eq", "*")]))
    selis.publish({"n": 0})
    broker.desk.grant(name, group=f"user:shop/{name}", fields=["n"])
    typed = [{"key": "n", "val": 2, "type": "int"}, {"key": "price", "val": 9, "type": "int"}]
    selis.publish({"n": 1, "price": 9}, {"publication": typed})
    assert opened.take(2) == [{"n": 1}, {"n": 2}]
    broker.desk.grant(name, group=f"user:shop/{name}")
    selis.publish({"price": 3})
    assert prober.take(1) == [{"price": 3}]


def test_no_id_means_all_of_the_callers_but_none_from_the_main_port(broker, selis, token):
    native = broker.caller_with(token).subscribe([], "durable")
    selis.subscribe(token, [rule("n", "ge", "2", "int")])
    selis.publish({"n": 1}, {"n": 2})
    selis.subscribe(token, [rule("n", "ge", "1", "int")])
    opened = selis.connect(token)
    selis.publish({"n": 0}, {"n": 3}, {"n": 1})
    assert opened.take(3) == [{"n": 2}, {"n": 3}, {"n": 1}]
    assert selis.post("/unsubscribe", {"authHash": token}) == {}
    assert [each["id"] for each in listed(broker, token)] == [native]


@both_sockets
def test_unsubscribing_ends_only_the_callers_own(broker, selis, token, kind):
    opened = connected(selis, token, "mine", kind)
    other = broker.issue("other", "acme", token=True)
    assert selis.post("/unsubscribe", {"authHash": other, "subscriptionId": "mine"}) == {}
    selis.connect(other, "mine", kind).ends(4404)
    selis.publish({"n": 1})
    assert opened.take(1) == [{"n": 1}]
    selis.post("/unsubscribe", {"authHash": token, "subscriptionId": "mine"})
    opened.ends(4404)


@pytest.mark.parametrize("subscription", ["mine", ""])
def test_a_subscription_ends_with_its_last_connection(broker, selis, token, subscription):
    first = connected(selis, token, subscription)
    second = connected(selis, token, subscription)  # It is given nothing from before.
    first.close()
    selis.publish({"n": 1})
    assert second.take(1) == [{"n": 1}]
    assert listed(broker, token)
    second.close()
    wait_until(lambda: not listed(broker, token))


@both_sockets
def test_a_block_or_an_expiry_ends_the_connection(broker, selis, name, token, kind):
    brief = broker.issue("brief", "acme", ["staff"], token=True, valid_for_s=2)
    expiring = selis.connect(brief, kind=kind)
    opened = connected(selis, token, "mine", kind)
    broker.desk.ok("PUT", f"/v1/blocks/{name}")
    opened.ends(4401)
    problem(selis.http.post("/subscribe", json={"authHash": token, "data": []}), 401, "blocked")
    expiring.ends(4401)


def test_the_publisher_can_be_blocked(broker, selis):
    broker.desk.ok("PUT", "/v1/blocks/gateway")
    problem(selis.http.post("/publish", json={}), 401, "blocked")
    broker.desk.ok("DELETE", "/v1/blocks/gateway")
    selis.publish({})


def test_a_bad_request_is_refused(broker, selis, token):
    post, writer = selis.http.post, broker.issue("writer", "acme", roles=["publish"], token=True)
    for path in ("/subscribe", "/unsubscribe"):
        for bad in ("nonsense", "", None, 5):
            problem(post(path, json={"authHash": bad}), 401)
        problem(post(path, json={"authHash": writer}), 403, "missing_role")
        problem(post(path, json={"authHash": token, "subscriptionID": "typo"}), 400)
        problem(post(path, json={"authHash": token, "subscriptionId": 5}), 400)
        problem(post(path, content=" " * 70_000), 413)
    problem(post("/subscribe", json={"authHash": token, "data": [rule("a", "like", "b")]}), 400)
    problem(post("/publish", content="{"), 400, "invalid_json")
    problem(post("/publish", json={"a": "x" * 600_000}), 413)
    problem(post("/publish?to=*", json={}), 400)
    problem(post("/publish", json={}, headers={"Origin": "https://other.example"}), 403)
    problem(post("/v1/events", json={}), 404)
    with pytest.raises(InvalidStatus, match="403"):
        selis.open("frames", origin="https://other.example")
    assert listed(broker, token) == []


@both_sockets
def test_a_bad_first_message_gets_nothing_that_could_pass_for_a_publication(selis, token, kind):
    too_long = "x" * 66_000, None, 1009
    for text, *codes in [("{\n", 4400), ('{"authHash": "x"}\n', 4401), too_long]:
        opened = selis.open(kind)
        with suppress(OSError):
            opened.send(text)
        opened.ends(*codes)
    opened = connected(selis, token, "mine", kind)
    opened.send("{}\n")
    opened.ends(4400)


@pytest.mark.parametrize("early", [b"", b"\xff" * 9, b"\x88\x80\0\0\0\0", b"\x81\x81\0\0\0\0x"])
def test_a_broken_websocket_handshake_is_closed(selis, early):
    upgrade = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    key = f"Sec-WebSocket-Key: {'A' * 22}==\r\n" if early else ""
    raw = selis.open(port=selis.wsport)
    raw.socket.sendall(f"GET / HTTP/1.1\r\nHost: x\r\n{upgrade}{key}\r\n".encode() + early)
    while raw.socket.recv(4096):
        pass


def test_callers_that_stall_before_their_token_shut_nobody_out(selis, token):
    head = "POST /subscribe HTTP/1.1\r\nHost: localhost\r\nContent-Length: 65536\r\n\r\n"
    for _ in range(530):  # Over half of what publications may hold together.
        selis.open(port=selis.rest_port).send(head + " " * 65_000)
    assert selis.subscribe(token, [rule("k", "eq", "x" * 64_700)])


def test_a_first_message_may_come_in_pieces(selis, token):
    hello = json.dumps({"authHash": token, "subscriptionId": selis.subscribe(token)})
    lines = selis.open()
    for piece in (hello[:9], hello[9:], "\r\n", "\n"):
        lines.send(piece)
    selis.publish({"n": 1})
    assert lines.take(1) == [{"n": 1}]
    frames = selis.open("frames")
    frames.send(
        [hello[:9], hello[9:].replace(json.loads(hello)["subscriptionId"], selis.subscribe(token))]
    )
    assert frames.socket.ping().wait(30)
    selis.publish({"n": 2})
    assert frames.take(1) == [{"n": 2}]


def test_its_connections_are_bounded_and_a_restart_leaves_nothing(tmp_path):
    flags = "--selis-port", "0", "--max-connections", "8", "--request-timeout-s", "3"
    with Broker(tmp_path, *flags) as broker:
        token = broker.issue("reader", "acme", token=True)
        with Selis(broker) as selis:
            problem(selis.http.post("/publish", json={}), 403, "no_selis_publisher")
            member = selis.connect(token, selis.subscribe(token))
            broker.caller_with(token).publish({"n": 1})
            assert member.take(1) == [{"n": 1}]
            silent = [selis.open("frames") for _ in range(8)]
            silent[0].ends(None)  # Evicted to make room, before its timeout.
            silent[-1].ends(4408)
            broker.caller_with(token).publish({"n": 2})
            assert member.take(1) == [{"n": 2}]
            broker.kill()
        broker.start()
        with Selis(broker) as selis:
            last = selis.connect(token, selis.subscribe(token), "frames")
            assert len(listed(broker, token)) == 1
            broker.caller_with(token).publish({"n": 3})
            assert last.take(1) == [{"n": 3}]
            broker.stop()
            last.ends(1012)
