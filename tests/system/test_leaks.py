"""Marked data goes through a broker, and all that its host can see is searched for the marks."""

import base64
import json
import secrets
import sys
from contextlib import ExitStack

import psutil
import pytest
from mqtt5 import Will

from pubsub_proxy.indexes.indexer import RECENT_MAX
from pubsub_proxy.keys.folder import Folder
from support.broker import Broker, lone_matcher, wait_until
from support.cases import rule
from support.enrolment import ask, id_of, invite
from support.mqtt import Client, framed
from support.nats import Nats
from support.taps import Tap
from support.webhooks import HOSTS, Receiver, acknowledged, once
from support.witnesses import Middleman, Witnesses, flags_for

KINDS = (
    "org name group reader key value hidden filter policy subscription consumer request bad "
    "partner tag list listed where scheme description erased id invited index path indexed topic "
    "client mqtt webhook url"
)
# Each replaces a guard with a mistake that somebody could make.
PLANTED = {
    "log": "from pubsub_proxy.log import sealing as s\n"
    "class Clear:\n"
    "    def __init__(self, key): pass\n"
    "    encrypt = lambda self, nonce, data, more: bytes(data) + bytes(s.TAG_BYTES)\n"
    "    decrypt = lambda self, nonce, data, more: bytes(data[: -s.TAG_BYTES])\n"
    "s.AESGCM = Clear",
    "output": "import logging, pubsub_proxy.net.http.application as a\n"
    "told = a.problem\n"
    "a.problem = lambda e: logging.info('%s', str(e).encode().hex()) or told(e)",
    "key": "import logging, pubsub_proxy.log.keys as k\n"
    "derive = k.LogKeys.pseudonym_key\n"
    "k.LogKeys.pseudonym_key = lambda *a: logging.info('%s', derive(*a).hex()) or derive(*a)",
    "link": "import ssl, pubsub_proxy.net.http.server as s\n"
    "made = s.tls_context\n"
    "def older(*given):\n"
    "    context = made(*given)\n"
    "    context.maximum_version = ssl.TLSVersion.TLSv1_2\n"
    "    return context\n"
    "s.tls_context = older",
}
LAUNCH = "import runpy, sys; del sys.argv[1:4]; runpy.run_module('pubsub_cli', run_name='__main__')"


def spellings(mark):
    """A mark that is bytes is a key."""
    if isinstance(raw := mark, str):
        raw = mark.encode()
        yield mark.encode("utf-16-le")
    yield from (raw, raw.hex().encode(), raw.hex().upper().encode())
    for shift in range(3):  # Text has three Base64 forms, depending on its offset.
        yield base64.b64encode(raw[shift:])[:-4]


def use(broker, place, marks):
    """Puts every mark through it, by ways that succeed and ways that fail. Gives the tokens."""
    org, (key, value) = marks["org"], (marks["key"], marks["value"])
    issuer = Broker(place / "issuer")  # On the owner's own machine.
    token = issuer.issue(marks["reader"], org, [marks["group"]], token=True)
    owner = broker.caller_with(
        issuer.issue(marks["name"], org, roles=["publish", "grant", "admin"])
    )
    reader = broker.caller_with(token)
    wanted = [rule(key, "in", [value, marks["filter"]])]
    owner.grant(marks["policy"], group=marks["group"], filter=wanted, fields=[key])
    reader.subscribe(wanted, marks["subscription"])
    ticket = reader.ok("POST", "/v1/tickets")["ticket"]
    stream = reader.stream(consumer=marks["consumer"], ticket=ticket)
    events = [{key: value, marks["hidden"]: marks["hidden"]}] * 2000
    owner.publish(events, headers={"Idempotency-Key": marks["request"]})
    assert stream.data(1999) == [{key: value}] * 1999
    stream.ack(stream.take(1)[0]["cursor"])
    assert reader.stream(every_s=1, by=key).data(1) == [{key: value}]
    twice = [{marks["id"]: marks["id"]}] * 2
    assert owner.publish(twice, params={"id": marks["id"]})["skipped"] == 1
    topic = {"topic": marks["topic"]}
    owner.publish({}, params=topic)
    owner.ok("POST", "/v1/explain", {"filter": wanted, "event": events[0], **topic})
    for kind, query in ("search", {}), ("latest", {"by": key, "having": wanted}):
        page = reader.ok("POST", f"/v1/events:{kind}", {"filter": wanted, **query})
        assert page["items"][0]["data"] == {key: value}
        refused = {"filter": wanted, "after": marks["bad"], **query}
        assert reader.http.post(f"/v1/events:{kind}", json=refused).status_code == 400

    bad = marks["bad"]
    assert reader.ok("POST", "/v1/subscriptions", [rule(f"{bad}[0]", "eq", bad)])["warnings"]
    stale = owner.http.delete(f"/v1/policies/{marks['policy']}", headers={"If-Match": f'"{bad}"'})
    assert stale.status_code == 412
    assert owner.http.post("/v1/events", content=f'{{"{bad}": 1, "{bad}": 2}}').status_code == 400
    assert owner.http.post(f"/v1/events?id={bad}", json={bad: [bad, bad]}).status_code == 400
    assert owner.http.post(f"/v1/events?topic=${bad}", json={}).status_code == 400
    assert owner.http.post(f"/v1/events?{bad}=1", json={}).status_code == 400
    assert reader.http.post("/v1/subscriptions", json=[{bad: bad}]).status_code == 400
    assert reader.http.get(f"/v1/subscriptions/{bad}").status_code == 404
    assert broker.caller_with(bad).http.get(f"/{bad}").status_code == 401
    code, nobody = invite(owner, marks["invited"], roles=["publish"]), broker.caller_with(None)
    assert [ask(nobody, each).status_code for each in (code, code, bad)] == [201, 401, 401]
    assert ask(owner).status_code == 201
    owner.ok("PUT", f"/v1/blocks/{marks['reader']}")
    assert stream.close_code() == 4401
    owner.ok("DELETE", f"/v1/credentials/{(revoked := id_of(owner))}")
    return {"token": token, "ticket": ticket, "code": code[-22:], "credential": revoked}


def share(broker, place, marks):
    """Puts a contract through it. Gives the pseudonym, and the key that it was made with."""
    org, key, listed = marks["org"], marks["key"], marks["listed"]
    issuer, roles = Broker(place / "issuer"), ["publish", "subscribe", "grant", "admin"]
    owner = broker.caller_with(issuer.issue(marks["name"], org, roles=roles))
    partner = broker.caller_with(issuer.issue(marks["reader"], marks["partner"], roles=roles))
    entry = {"tags": [marks["tag"]], "values": {marks["list"]: [listed]}}
    owner.ok("PUT", path := f"/v1/partners/{marks['partner']}", entry)
    fields = [
        {"path": key, "pseudonym": marks["scheme"]},
        {"path": "loads", "where": [rule("for", "eq", marks["where"])]},
    ]
    assigned = [{"key": key, "op": "eq", "ref": f"partner.{marks['list']}"}]
    terms = {"filter": assigned, "fields": fields, "description": marks["description"]}
    owner.grant("contract", group=f"partner:{marks['tag']}", **terms)
    partner.subscribe()
    owner.publish([{key: listed, "driver": marks["erased"]}, {key: listed}])
    owner.ok("POST", "/v1/erasures", {"filter": [rule("driver", "eq", marks["erased"])]})
    [event] = partner.stream().until(partner.publish({})["cursor"])

    pseudonym_key = Folder(broker.dir).log_keys().pseudonym_key(org)
    asked = {"filter": [], "event": {key: listed}, "subscriber": {"org": marks["partner"]}}
    to_partner = json.dumps([event, partner.ok("GET", "/v1/grants")])
    to_owner = json.dumps(
        [owner.ok("GET", f"/v1/{each}") for each in ("policies", "partners", "audit?all=true")]
        + [owner.ok("POST", "/v1/explain", asked)]
    )
    assert marks["description"] in to_partner
    assert not any(marks[kind] in to_partner for kind in ("listed", "list", "where", "erased"))
    assert marks["erased"] not in to_owner
    assert not any(each in (to_partner + to_owner).encode() for each in spellings(pseudonym_key))

    bad = marks["bad"]
    assert owner.http.put(path, json={"values": {bad: bad}}).status_code == 400
    assert owner.http.post("/v1/erasures", json={"filter": [{bad: bad}]}).status_code == 400
    owner.ok("PUT", path, {**entry, "suspended": True})
    return {"pseudonym": event["data"][key], "pseudonyms' key": pseudonym_key}


def index(broker, place, marks):
    """Has an index written to a file, and looks values up in it. Gives the key of its hashes."""
    org, path, value, bad = marks["org"], marks["path"], marks["indexed"], marks["bad"]
    roles = ["publish", "subscribe", "grant"]
    owner = broker.caller_with(Broker(place / "issuer").issue(marks["name"], org, roles=roles))
    owner.ok("PUT", route := f"/v1/indexes/{marks['index']}", {"path": path})
    owner.publish(events := [{path: f"{value}-{n}"} for n in range(RECENT_MAX + 1)])
    written = wait_until(lambda: owner.ok("GET", route)["ready"] and closed_segments(broker))
    wanted = {"filter": [rule(path, "in", [f"{value}-7", bad])]}
    for kind, query in ("search", wanted), ("latest", {**wanted, "by": path}):
        page = owner.ok("POST", f"/v1/events:{kind}", query)
        assert [each["data"] for each in page["items"]] == [events[7]]
    assert closed_segments(broker) == written, "a lookup found the file damaged"
    assert owner.http.put(f"/v1/indexes/{bad}", json={"path": f"${bad}"}).status_code == 400
    assert owner.http.delete(f"/v1/indexes/{bad}").status_code == 404
    return {"index's key": Folder(broker.dir).log_keys().index_key(org, path)}


def speak_mqtt(broker, place, marks):
    """Has a persistent session publish, subscribe, come back and leave a will. Gives its token."""
    topic, mark, bad = marks["topic"], marks["mqtt"], marks["bad"]
    token = Broker(place / "issuer").issue(marks["name"], marks["org"], token=True)
    options = {"websocket": True, "clean_start": False, "session_expiry_interval": 3600}
    properties = {"user_properties": [(mark, mark)], "response_topic": mark, "content_type": mark}
    wanted = [("filter", json.dumps([rule("payload", "in", [mark, marks["filter"]])]))]
    with Client(broker, token, marks["client"], **options) as client:
        assert client.publish(f"{topic}/1", mark.encode(), retain=True, **properties).packet_id
        assert client.subscribe(f"$subscription/{bad}/#").reason_codes == [0x8F]
        assert client.subscribe(bad, user_properties=[("filter", bad)]).reason_codes == [0x83]
        assert client.subscribe(f"{topic}/+", user_properties=wanted).reason_codes == [1]
        assert client.receive().payload == mark.encode()
    will = Will(f"{topic}/will/1", payload=mark.encode())
    with Client(broker, token, marks["client"], will=will, **options) as client:
        assert client.receive().user_properties == [(mark, mark)]
        assert client.publish(topic, mark.encode(), qos=2).reason_code == 0
        assert client.publish(f"${bad}", bad.encode()).reason_code == 0x90
        client.send(framed(0x30, bad.encode()))
        assert client.reasons() == [0x81]
    with Client(broker, bad, bad, websocket=True) as client:
        assert client.connack.reason_code == 0x86
    return {"MQTT token": token}


def call_back(broker, place, marks):
    """Has a webhook fail, and then succeed. Gives its secret, and the traffic to its receiver."""
    owner = broker.caller_with(Broker(place / "issuer").issue(marks["name"], marks["org"]))
    with Receiver(broker, status=None) as receiver, Tap(receiver.socket.getsockname()[1]) as tap:
        url, name = f"https://127.0.0.1:{tap.own_port}/{marks['url']}", marks["webhook"]
        owner.subscribe([], marks["subscription"])
        secret = receiver.put(owner, name, url=url)["secret"].removeprefix("whsec_")
        cursor = owner.publish({marks["key"]: marks["value"]})["cursor"]
        receiver.next().answer([f"HTTP/1.1 500 {marks['bad']}\r\n\r\n".encode()])
        assert marks["bad"] not in once(owner, name, state="retrying")["last_error"]
        receiver.next().answer(204)
        acknowledged(owner, cursor)
        refused = owner.http.put(f"/v1/webhooks/{name}", json={"url": marks["bad"]})
        assert refused.status_code == 400
        owner.ok("DELETE", f"/v1/webhooks/{name}")
    return {"secret": secret, "signing key": base64.b64decode(secret)}, b"".join(tap.recorded)


def closed_segments(broker):
    """The files of indexes that the proxy has finished writing."""
    files = {str(each.resolve()) for each in broker.dir.glob("indexes/*/*")}
    return files - {each.path for each in psutil.Process(broker.process.pid).open_files()}


def found_by_the_host(place, *, on_nats, planted=""):
    """The places in which any mark shows."""
    marks = {kind: f"m{secrets.token_hex(10)}" for kind in KINDS.split()}
    folder = Folder(place / "broker")
    folder.fill()
    (place / "issuer/broker").mkdir(parents=True)
    for name in ("keys", "ca.pem"):
        (place / "issuer/broker" / name).symlink_to(folder.path / name)
    with ExitStack() as stack:
        matcher, address = stack.enter_context(
            lone_matcher(folder.path, stderr=place / "matcher.log")
        )
        taps = {"matcher link": stack.enter_context(Tap(int(address.rpartition(":")[2])))}
        flags = ["--matcher-addresses", f"127.0.0.1:{taps['matcher link'].own_port}"]
        flags += ["--checkpoint-bytes", "50000", "--mqtt-port", "0", *HOSTS]
        if on_nats:  # Without TLS, so that only our own sealing protects it.
            nats = stack.enter_context(Nats(place))
            taps["NATS link"] = stack.enter_context(Tap(nats.nodes[0].port))
            flags += ["--log", nats.url_at(taps["NATS link"].own_port)]
        (witnesses := stack.enter_context(Witnesses(place, 1))).enrol(folder.path)
        middleman = stack.enter_context(Middleman(witnesses[0]))
        flags += flags_for([middleman.entry])
        under = [sys.executable, "-c", f"{planted}\n{LAUNCH}"]
        broker = stack.enter_context(Broker(place, *flags, command="proxy", under=under))
        taps["client link"] = stack.enter_context(Tap(broker.port))
        broker.port = taps["client link"].own_port

        marks |= use(broker, place, marks) | share(broker, place, marks)
        webhooks_marks, to_receiver = call_back(broker, place, marks)
        marks |= index(broker, place, marks) | speak_mqtt(broker, place, marks) | webhooks_marks
        operator = broker.caller("operator", "cloud", roles=["operator"])
        operator.ok("PUT", f"/v1/cluster/blocks/{marks['partner']}")
        totals = operator.http.get("/v1/usage").text
        assert {kind for kind in KINDS.split() if marks[kind] in totals} == {"org", "partner"}
        pages = "/metrics", "/v1/cluster", "/v1/attestation", "/readyz"
        seen = {page: operator.http.get(page).content for page in pages}
        for process in map(psutil.Process, (broker.process.pid, matcher.pid)):
            seen[f"process {process.pid}"] = json.dumps(
                [process.cmdline(), process.environ()]
            ).encode()
        files = [path for path in place.rglob("*") if path.is_file() and "issuer" not in path.parts]
        for path in files:
            seen[str(path.relative_to(place))] = bytes(path) + path.read_bytes()
    seen["witness link"] = b"".join(request + answer for request, answer in middleman.traffic)
    seen["webhook link"] = to_receiver
    assert all([seen["witness link"], to_receiver])
    seen |= {name: b"".join(tap.recorded) for name, tap in taps.items()}

    stored = [name for name in seen if name.endswith(".blk" if on_nats else "log.sqlite-wal")]
    assert sum(len(seen[name]) for name in stored) > 100_000, "the events were stored elsewhere"
    segments = [name for name in seen if name.startswith("broker/indexes/")]
    assert sum(len(seen[name]) for name in segments) > 100_000, "the index was stored elsewhere"
    assert all(len(seen[name]) > 100_000 for name in taps), "the events took another way"
    needles = [each for mark in marks.values() for each in spellings(mark)]
    return {name for name, content in seen.items() if any(each in content for each in needles)}


@pytest.mark.parametrize("store", ["sqlite", "nats"])
def test_the_host_sees_no_mark(tmp_path, store):
    assert found_by_the_host(tmp_path, on_nats=store == "nats") == set()


def test_a_log_that_is_not_encrypted_is_found_on_disk_and_on_the_wire(tmp_path):
    found = found_by_the_host(tmp_path, on_nats=True, planted=PLANTED["log"])
    assert "NATS link" in found
    assert any(name.endswith(".blk") for name in found)
    assert any(name.startswith("broker/indexes/") for name in found)


@pytest.mark.parametrize("mistake", ["output", "key"])
def test_a_logged_refusal_or_key_is_found_though_it_is_in_hex(tmp_path, mistake):
    assert found_by_the_host(tmp_path, on_nats=False, planted=PLANTED[mistake]) == {"broker.stderr"}


def test_under_tls_1_2_a_clients_certificate_is_found(tmp_path):
    assert found_by_the_host(tmp_path, on_nats=False, planted=PLANTED["link"]) == {"client link"}
