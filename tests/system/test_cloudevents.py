"""CloudEvents over HTTP: each mode gives the event's JSON form."""

import base64
import gzip
import json
import re
from datetime import datetime
from urllib.parse import quote, unquote

import pytest
import requests
from cloudevents.core.bindings.http import to_binary_event
from cloudevents.core.v1.event import CloudEvent
from cloudevents.v1 import conversion
from cloudevents.v1 import http as older_api

from support.broker import WAIT_S, problem
from support.cases import read_lines, rule, shared_file

ATTRIBUTES = {"specversion": "1.0", "id": "e-1", "source": "/trucks/7", "type": "com.acme.moved"}
HEADERS = {f"Ce-{name.title()}": value for name, value in ATTRIBUTES.items()}
PACKED = gzip.compress(b"{}", mtime=0)


@pytest.fixture
def desk(orgs):
    caller = orgs("desk", "acme")
    caller.subscribe([], "all")
    return caller


def post(desk, body=b"{}", **headers):
    more = {name.replace("_", "-"): value for name, value in headers.items()}
    return desk.http.post("/v1/events", content=body, headers={**HEADERS, **more})


def stored(desk):
    events = desk.stream(subscription="all").until(desk.publish({})["cursor"])
    return [event["data"] for event in events]


def encoded(data):
    return {"data_base64": base64.b64encode(data).decode()}


@pytest.mark.parametrize(
    ("content_type", "body", "data"),
    [
        ("application/json", b'{"n": 100000000000000000001}', {"data": {"n": 10**20 + 1}}),
        ("application/geo+JSON; charset=utf-8", b"[{}, {}]", {"data": [{}, {}]}),
        ("application/json", b"null", {"data": None}),
        ("application/json", b"", {}),
        ("text/plain", '{"é": 1}\n'.encode(), {"data": '{"é": 1}\n'}),
        ("application/xml", b"<a/>", {"data": "<a/>"}),
        ("text/plain; charset=latin-1", b"\xc3\xa9", encoded(b"\xc3\xa9")),
        ("text/plain", b"\xff", encoded(b"\xff")),
        ("application/gzip", PACKED, encoded(PACKED)),
    ],
    ids=lambda each: repr(each)[:24],
)
def test_the_body_becomes_the_data(desk, content_type, body, data):
    assert post(desk, body, content_type=content_type).json()["accepted"] == 1
    assert stored(desk) == [{**ATTRIBUTES, "datacontenttype": content_type, **data}]


def test_with_no_type_or_curls_the_body_is_json(desk):
    post(desk)
    post(desk, content_type="application/x-www-form-urlencoded")
    post(desk, PACKED, content_encoding="gzip")
    assert stored(desk) == [{**ATTRIBUTES, "data": {}}] * 3


@pytest.mark.parametrize(
    ("body", "data"),
    [
        ("Köln\n".encode(), {"data": "Köln\n"}),
        (b"42", {"data": 42}),
        (b"42 km", {"data": "42 km"}),
        ('{"a": "é"}'.encode("utf-16"), {"data": {"a": "é"}}),
        (b"\xff\x00", encoded(b"\xff\x00")),
        (b"{\xff\x00", encoded(b"{\xff\x00")),
        (PACKED, encoded(PACKED)),
    ],
    ids=lambda each: repr(each)[:24],
)
def test_with_no_type_other_bodies_are_text_or_bytes(desk, body, data):
    post(desk, body)
    assert stored(desk) == [{**ATTRIBUTES, **data}]


def test_data_that_is_wrongly_taken_for_json_is_refused_with_the_cause(desk):
    as_javascript_sends = {"content_type": "application/json; charset=utf-8"}
    for answer, cause in [
        (post(desk, b"hello", **as_javascript_sends), "Content-Type says"),
        (post(desk, b"\xff\x00", **as_javascript_sends), "Content-Type says"),
        (post(desk, b' {"temp": NaN}'), "no Content-Type.*NaN"),
        (post(desk, b'\xef\xbb\xbf[{"temp": 1}'), "no Content-Type"),
        (post(desk, '{"city": "Köln"}'.encode("latin-1")), "no Content-Type.*UTF-8"),
    ]:
        detail = problem(answer, 400, "invalid_json")["detail"]
        assert re.search(f"{cause}.*set datacontenttype", detail)
    assert stored(desk) == []


def test_a_header_that_is_not_percent_encoded_is_utf_8_or_latin_1(desk):
    for raw in ("Köln, 5%".encode(), "Köln, 5%".encode("latin-1"), b"K\xf6ln%2C 5%25"):
        post(desk, ce_subject=raw)
    assert [event["subject"] for event in stored(desk)] == ["Köln, 5%"] * 3


def test_both_apis_of_the_python_sdk(common, orgs):
    desk = orgs("desk", "acme", token=True)
    desk.subscribe([], "all")
    attributes = {**ATTRIBUTES, "subject": "Köln", "time": "2026-01-01T00:00:00Z"}
    expected = []
    with requests.Session() as session:
        session.trust_env, session.verify = False, common.ca
        session.headers.update(desk.headers)
        for data in ({"city": "Århus"}, "Århus", b"\xff\x00"):
            time = datetime.fromisoformat(attributes["time"])
            message = to_binary_event(CloudEvent({**attributes, "time": time}, data))
            older = conversion.to_binary(older_api.CloudEvent(attributes, data))
            for headers, body in [(message.headers, message.body), older]:
                session.post(f"{common.url}/v1/events", body, headers=headers, timeout=WAIT_S)
                expected.append(attributes | (encoded(data) if data == body else {"data": data}))
    assert stored(desk) == expected


def test_attributes_are_decoded_once_and_filters_see_them(desk):
    desk.subscribe([rule("type", "prefix", "com.acme."), rule("data.n", "eq", 1)], "some")
    post(desk, b'{"n":0}')
    post(desk, b'{"n":1}', ce_subject="5%20%e2%82%AC+%2541", ce_note='"a \\"b\\""', ce_size="7")
    more = {"subject": "5 €+%41", "note": 'a "b"', "size": "7", "data": {"n": 1}}
    assert desk.stream(subscription="some").data(1) == [{**ATTRIBUTES, **more}]


def test_an_idempotency_key_covers_the_attributes(desk):
    post(desk, idempotency_key="k", ce_a="1", ce_b="2")
    assert post(desk, idempotency_key="k", ce_b="2", ce_a="1").json()["duplicate"]
    problem(post(desk, idempotency_key="k", ce_a="1", ce_b="3"), 422)


def test_real_events_come_out_the_same_in_every_mode(desk):
    lines = read_lines(shared_file("data/events_cloudevents_google.jsonl"))
    events = [{name.lower(): value for name, value in line["event"].items()} for line in lines]
    for event in events:
        headers = {f"ce-{name}": quote(value) for name, value in event.items() if name != "data"}
        headers["Content-Type"] = unquote(headers.pop("ce-datacontenttype"))
        desk.publish(event["data"], headers=headers)
    for event in events:  # The structured mode may repeat attributes in headers.
        post(desk, json.dumps(event), content_type="application/cloudevents+json")
    post(desk, json.dumps(events), content_type="application/cloudevents-batch+json")
    assert stored(desk) == events * 3


def test_faults_are_named_and_nothing_is_stored(desk):
    def send(headers):
        return desk.http.post("/v1/events", json={}, headers=headers)

    pairs = list(HEADERS.items())
    for answer, status, field in [
        (send(pairs[1:]), 400, "ce-specversion"),
        (send(pairs[:1]), 400, "ce-id"),
        (send([*pairs, ("ce-id", "e-2")]), 400, "Ce-Id"),
        (post(desk, ce_data="1"), 400, "ce-data"),
        (send([*pairs, ("ce-data_base64", "AA==")]), 400, "ce-data_base64"),
        (post(desk, ce_subject="%C0%A0"), 400, "ce-subject"),
        (send([*pairs, ("ce-datacontenttype", "text/csv")]), 400, "ce-datacontenttype"),
        (post(desk, b'{}, "id": "forged"'), 400, "line 1, column 3"),
        (post(desk, b'{"a":1,"a":2}'), 400, "line 1, column 8"),
        (post(desk, b"[" * 64 + b"]" * 64), 400, "line 1, column 64"),
        (post(desk, bytes(400_000), content_type="image/png"), 413, "event 1"),
    ]:
        assert problem(answer, status)["field"] == field
    assert stored(desk) == []
