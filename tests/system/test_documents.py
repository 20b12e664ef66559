"""/openapi.json and /asyncapi.json, held to their standards and to the live broker."""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import tomli_w
from jsonschema import Draft7Validator, Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

from pubsub_proxy.adapters.http import control, stream
from pubsub_proxy.identity.authority import new_key
from support.broker import Broker, wait_until
from support.cases import rule, shared_file
from support.enrolment import csr_of
from support.manual import manual
from support.sse import EventStream

ROLES = ["publish", "subscribe", "grant", "admin", "operator"]
IS_LONG = bool(os.environ.get("FUZZ_API"))
# The name resolves to an address that is not listed, so no webhook ever connects.
WEBHOOKS = "--webhook-hosts", "localhost"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """Of its own, since the fuzzer grants things to everyone."""
    with Broker(tmp_path_factory.mktemp("documents"), *WEBHOOKS) as running:
        yield running


@pytest.fixture
def forgetful(tmp_path):
    with Broker(tmp_path, "--retention-bytes", "262144") as running:
        yield running


@pytest.fixture(scope="module")
def openapi(broker):
    return broker.caller_with(None).ok("GET", "/openapi.json")


@pytest.fixture(scope="module")
def asyncapi(broker):
    return broker.caller_with(None).ok("GET", "/asyncapi.json")


def operations(openapi):
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            yield method.upper(), path, operation


def closed(schema):
    """The documents leave room for later fields. Today's must all be in them."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    is_record = schema.get("type") == "object" and "properties" in schema
    more = {"additionalProperties": False} if is_record else {}
    return {name: closed(each) for name, each in schema.items()} | more


def test_openapi_is_valid(openapi):
    OpenAPIV31SpecValidator(openapi).validate()


def test_openapi_has_every_route_and_no_other(openapi):
    served = {
        (method, re.sub(r"<.*?>", "{}", route.rule))
        for route in control.create_app().url_map.iter_rules()
        for method in route.methods - {"HEAD", "OPTIONS"}
        if not route.endpoint.startswith("console.")
    }
    assert {(m, re.sub(r"\{.*?\}", "{}", path)) for m, path, _ in operations(openapi)} == served


def test_each_operation_needs_the_role_that_it_names(broker, openapi):
    nobody = broker.caller_with(None)
    lacking = {role: broker.caller("ann", "roles", roles=set(ROLES) - {role}) for role in ROLES}
    neither = broker.caller("ann", "roles", roles=set(ROLES) - {"admin", "operator"})
    for method, path, operation in operations(openapi):
        path = re.sub(r"\{.*?\}", "x", path)
        assert nobody.http.request(method, path).status_code == (
            401 if operation["security"] else 200
        )
        for role in re.findall(r"role `(\w+)`", operation["description"]):
            caller = neither if "` or `" in operation["description"] else lacking[role]
            assert caller.http.request(method, path).json()["code"] == "missing_role"


def test_every_operation_answers_with_just_the_fields_described(broker, openapi):
    ann, left = broker.caller("ann", "fields", roles=ROLES), {}
    for method, path, operation in operations(openapi):
        left[operation["operationId"]] = method, path, operation["responses"]

    def call(name, body=None, at="x", **query):
        method, path, responses = left.pop(name)
        answer = ann.http.request(method, re.sub(r"\{.*?\}", at, path), json=body, params=query)
        assert answer.is_success, answer.text
        content = responses[str(answer.status_code)].get("content", {})
        assert bool(content) == bool(answer.content)
        if "application/json" not in content:
            return None
        schema = {**content["application/json"]["schema"], "components": openapi["components"]}
        Draft202012Validator(closed(schema)).validate(answer.json())
        return answer.json()

    # The path `n[0]` draws a warning, so the answers have their optional `warnings`.
    nested = [{"or": [[rule("n", "eq", 1)]]}, {"not": [rule("n[0]", "eq", 2)]}]
    fields = ["n", {"path": "a", "where": nested, "fields": [{"path": "b", "round": 1}]}]
    policy = {"group": "org:fields", "fields": fields, "filter": nested, "description": "All"}
    policy |= {"expires": "2999-01-01", "delay_s": 0}
    call("putSubscription", {"filter": nested, "ttl_s": 60})
    call("createSubscription", [])
    call("putSubscriptions", {"subscriptions": [{"filter": nested}]})
    call("putPolicy", policy, with_etag=True)
    call("createPolicy", policy)
    call("putPartner", {"tags": ["a"], "values": {"b": [1, "c"]}}, with_etag=True)
    assert call("putIndex", {"path": "n[0]"}, with_etag=True)["warnings"]
    webhook = {"url": "https://localhost/", "after": "now", "every_s": 60, "by": "n[0]"}
    assert call("putWebhook", webhook, with_etag=True)["warnings"]
    call("erase", {"filter": nested})
    subscriber = {"org": "fields", "groups": ["ops"]}
    call("explain", {"filter": nested, "event": {"n": 1}, "subscriber": subscriber})
    ann.stream(consumer="x").ack(call("publish", {"n": 1}, id="n")["cursor"])
    wait_until(lambda: ann.ok("GET", "/v1/consumers")["items"])
    ann.publish({}, params={"to": "partner:a"})
    assert call("search", {"filter": nested})["items"]
    assert call("latest", {"by": "n", "having": nested})["items"]
    audited = call("auditAccess", {"filter": nested})
    assert all([audited["policies"], audited["to"], call("listGrants")["items"]])
    assert len({each["action"] for each in call("listAudit", all=True)["items"]}) == 4
    call("readRecords", first=ann.ok("GET", "/v1/log")["last"])
    call("raiseLevel", {"level": 2})
    call("rewindTime", {"now": datetime.now(UTC).isoformat()})
    assert call("listIdWindows")["items"]
    call("deleteIdWindow", at="ann")
    invited = call("invite", {"name": "truck"})
    call("requestCertificate", {"csr": csr_of(new_key()), "invitation": invited["code"]})
    call("revokeCredential", at=invited["credential"])
    assert call("listCredentials")["items"]
    call("block")
    call("blockOrg")
    assert call("listOrgBlocks")["items"]
    usage = left["getUsage"]
    assert call("getUsage")["consumers"]
    left["getUsage"] = usage
    assert call("getUsage", all=True)["items"]
    added = call("addMatcher", {})["name"]
    call("drainMatcher", at=added)
    call("removeMatcher", at=added)
    del left["openStream"]
    for name in sorted(left, key=lambda each: left[each][0] == "DELETE"):
        call(name)


@pytest.mark.timeout(1800 if IS_LONG else 400)
def test_schemathesis_finds_no_fault(broker, tmp_path):
    """FUZZ_API=1 runs all of its phases, which takes minutes."""
    fuzzer, blocker = (broker.caller("f", org, roles=ROLES, token=True) for org in ("f", "b"))
    config = {
        "seed": 1,
        "tls-verify": str(broker.ca),
        "headers": fuzzer.headers,
        "generation": {"max-examples": 20 if IS_LONG else 3, "database": "none"},
        # A schema cannot say all that the parsers ask, such as that a ring be closed.
        "checks": {"positive_data_acceptance": {"enabled": False}},
        "operations": [
            # It learns its own name from answers, and would shut itself out.
            {"include-operation-id": "block", "headers": blocker.headers},
            {"include-operation-id": "revokeCredential", "headers": blocker.headers},
            {"include-operation-id": "blockOrg", "parameters": {"path.tenant": "shut-out"}},
        ],
    }
    (tmp_path / "schemathesis.toml").write_text(tomli_w.dumps(config))
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{broker.url}/openapi.json"]
    # A stream never ends, and an invented matcher's address would be dialled.
    command += ["--exclude-operation-id", "openStream", "--exclude-operation-id", "addMatcher"]
    command += ["--suppress-health-check", "too_slow"]  # That would judge the machine.
    command += [] if IS_LONG else ["--phases", "examples,fuzzing"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert fuzzer.ok("GET", "/v1/audit")["items"], "it was let in, to the end"


def test_the_manual_has_every_route(openapi):
    page = manual("api")
    starts = {path.partition("/{")[0] for path in openapi["paths"]}
    assert [start for start in starts if start not in page] == []


def test_asyncapi_is_valid(broker, asyncapi):
    assert asyncapi["servers"]["wss"]["host"] == f"localhost:{broker.port}"
    query = asyncapi["channels"]["websocket"]["bindings"]["ws"]["query"]
    assert tuple(query["properties"]) == stream.PARAMETERS
    standard = json.loads(shared_file("data/asyncapi-3.0.0.json").read_text())
    Draft7Validator(standard).validate(asyncapi)


def test_real_frames_are_just_the_messages_of_asyncapi(forgetful, asyncapi):
    def resolved(node):
        while "$ref" in node:
            path, node = node["$ref"].split("/")[1:], asyncapi
            for name in path:
                node = node[name]
        return node

    desk = forgetful.caller("desk", "acme")
    desk.subscribe([rule("n", "eq", 1)], "s")
    desk.publish({"n": 1})
    for _ in range(8):  # Past retention, so that streams from the beginning meet a gap.
        desk.publish({"bulk": "x" * 100_000})
    wait_until(lambda: meets_a_gap(desk))
    cursor = desk.publish({"n": 1})["cursor"]
    active = desk.stream(consumer="c", notify_live=True)
    events = EventStream(desk, subscription="s", notify_live=True)
    standby = desk.stream(consumer="c", standby=True)
    seen = {"sendFrames": [active.ready, standby.frame()], "sendServerSentEvents": [events.ready]}
    for name, source in zip(seen, (active, events), strict=True):
        while not {"position", "live"} <= {frame["type"] for frame in seen[name]}:
            seen[name].append(source.frame())
    seen["receiveAcks"] = [{"type": "ack", "cursor": cursor}]
    active.websocket.send(json.dumps(seen["receiveAcks"][0]))
    wait_until(lambda: desk.ok("GET", "/v1/consumers")["items"])
    desk.ok("DELETE", "/v1/subscriptions/s")
    while seen["sendServerSentEvents"][-1]["type"] != "close":
        seen["sendServerSentEvents"].append(events.frame())

    for name, operation in asyncapi["operations"].items():
        messages = map(resolved, operation["messages"])
        payloads = {message["name"]: closed(message["payload"]) for message in messages}
        assert {frame["type"] for frame in seen[name]} == set(payloads)
        for frame in seen[name]:
            Draft7Validator(payloads[frame["type"]]).validate(frame)


def meets_a_gap(desk):
    stream = desk.stream()
    kind = stream.frame()["type"]
    stream.close()
    return kind == "gap"
