"""`POST /v1/events?id=PATH`, against real brokers."""

import pytest

from support.broker import Broker, problem, wait_until
from support.in_process import run

BY_N = {"id": "n"}
NOTHING = {"accepted": 0, "cursor": None, "duplicate": False}


def numbered(*values):
    return [{"n": each} for each in values]


def counts(caller, events, **query):
    answer = caller.publish(events, params=BY_N | query)
    return answer["accepted"], answer["skipped"]


def test_only_the_first_event_with_an_id_is_delivered(orgs):
    ann = orgs("ann", "acme")
    ann.subscribe()
    stream = ann.stream()
    assert counts(ann, [{"n": 1, "first": True}, *numbered(2, 1.0)]) == (2, 1)
    assert ann.publish(numbered(2, 1), params=BY_N) == NOTHING | {"skipped": 2}
    assert ann.publish([], params=BY_N) == NOTHING | {"skipped": 0}
    cursor = ann.publish(numbered(2, "2", 3, 1), params=BY_N)["cursor"]
    plain = ann.publish({"n": 3})
    assert list(plain) == ["accepted", "cursor", "duplicate"]
    events = stream.until(plain["cursor"])
    assert [each["data"] for each in events] == [{"n": 1, "first": True}, *numbered(2, "2", 3)]
    assert events[-1]["cursor"] == cursor


def test_ids_are_compared_within_one_identity_path_and_to(orgs):
    ann, event = orgs("ann", "acme"), {"n": 1, "m": 1, "a": {"b": 1}, "a.b": 1}
    ann.publish(event)  # Without `id`, nothing is remembered.
    scopes = [{}, {"id": "m"}, {"id": "a.b"}, {"id": r"a\.b"}, {"to": "x"}, {"to": ["x", "y"]}]
    for expected in (1, 0), (0, 1):
        assert [counts(ann, event, **query) for query in scopes] == [expected] * len(scopes)
        assert counts(orgs("bob", "acme"), event) == expected
        assert counts(orgs("ann", "shop"), event) == expected
    assert counts(orgs("ann", "acme", token=True), event, to=["y", "x", "y"]) == (0, 1)


def test_a_refused_request_leaves_no_id(orgs):
    ann = orgs("ann", "acme")
    refusal = problem(ann.http.post("/v1/events?id=n", json=[{"n": 1}, {}]), 400, "invalid_event")
    assert refusal["field"] == "event 2"
    assert counts(ann, numbered(1)) == (1, 0)


@pytest.mark.parametrize("query", ["id=", "id=a..b", "id=$sender", "id=n&id=n", "id=" + "n" * 1025])
def test_a_bad_path_is_refused(orgs, query):
    answer = orgs("ann", "acme").http.post(f"/v1/events?{query}", json={"n": 1})
    assert problem(answer, 400, "invalid_request")["field"] == "id"


def test_an_idempotency_key_gives_the_first_result_and_covers_the_path(orgs):
    ann, events = orgs("ann", "acme"), [{"n": 1, "m": 1}, {"n": 1, "m": 2}]
    for key, accepted in ("some", 1), ("none", 0):
        headers = {"Idempotency-Key": key}
        first = ann.publish(events, params=BY_N, headers=headers)
        assert (first["accepted"], first["cursor"] is None) == (accepted, not accepted)
        assert ann.publish(events, params=BY_N, headers=headers) == first | {"duplicate": True}
        for query in "", "?id=m", "?id=n&to=x":
            problem(ann.http.post(f"/v1/events{query}", json=events, headers=headers), 422)
    assert counts(ann, events, id="m") == (2, 0)


def test_a_cloudevent_has_one_id_in_every_mode(orgs):
    ann = orgs("ann", "acme")
    attributes = {"specversion": "1.0", "id": "e1", "source": "/truck", "type": "seen"}
    headers = {f"ce-{name}": value for name, value in attributes.items()}
    assert ann.publish({"temp": 4}, params={"id": "id"}, headers=headers)["accepted"] == 1
    assert counts(ann, [attributes, attributes | {"id": "e2"}], id="id") == (1, 1)


def test_the_default_window_holds_exactly_100_000_ids(orgs):
    ann = orgs("ann", "acme")
    assert counts(ann, numbered(*range(100_001))) == (100_001, 0)
    assert ann.ok("GET", "/v1/id-windows")["items"] == [{"name": "ann", "ids": 100_000}]
    assert counts(ann, numbered(1)) == (0, 1)
    assert counts(ann, numbered(0)) == (1, 0)
    assert counts(ann, numbered(1, 2, 3)) == (1, 2)


def test_an_admin_makes_room_in_an_org_that_is_at_its_limit(tmp_path):
    with Broker(tmp_path, "--max-ids", "3", "--max-org-ids", "4") as broker:
        ann, bob = (broker.caller(name, "acme") for name in ("ann", "bob"))
        assert counts(ann, numbered(1, 2, 3)) == (3, 0)
        refusal = problem(bob.http.post("/v1/events?id=n", json=numbered(1, 2)), 429, "over_quota")
        assert "id-window list" in refusal["detail"]
        assert bob.publish(numbered(1, 2))["accepted"] == 2
        stranger = broker.caller("ann", "shop")
        assert stranger.ok("GET", "/v1/id-windows")["items"] == []
        problem(stranger.http.delete("/v1/id-windows/ann"), 404)
        assert bob.ok("GET", "/v1/id-windows")["items"] == [{"name": "ann", "ids": 3}]
        bob.ok("DELETE", "/v1/id-windows/ann")
        assert counts(bob, numbered(1, 2)) == (2, 0)
        assert counts(ann, numbered(1)) == (1, 0)


def test_ids_outlast_a_kill_their_own_records_and_a_restore(tmp_path):
    keyed = {"params": BY_N, "headers": {"Idempotency-Key": "k"}}
    with Broker(tmp_path, "--retention-s", "1", "--min-retention-s", "1") as broker:
        token = broker.issue("ann", "acme", token=True)
        ann, operator = broker.caller_with(token), broker.caller("me", "ops", roles=["operator"])
        assert counts(ann, numbered(1, 2)) == (2, 0)
        first = ann.publish(numbered(1, 2), **keyed)
        ann.publish({})
        params = {"first": operator.ok("GET", "/v1/log")["last"]}
        wait_until(lambda: operator.http.get("/v1/log/records", params=params).status_code == 404)
        assert counts(ann, numbered(3)) == (1, 0)
        broker.kill()
        broker.flags = []
        ann = broker.start().caller_with(token)
        assert ann.publish(numbered(1, 2), **keyed) == first | {"duplicate": True}
        assert counts(ann, numbered(1, 2, 3, 4)) == (1, 3)
        run("backup", tmp_path / "backup", "--dir", broker.dir, "--url", broker.url)
        assert counts(ann, numbered(5)) == (1, 0)
    run("restore", tmp_path / "backup", "--dir", tmp_path / "new/broker")
    with Broker(tmp_path / "new") as restored:
        ann = restored.caller_with(token)
        assert counts(ann, numbered(1, 2, 3, 4)) == (0, 4)
        assert counts(ann, numbered(5)) == (1, 0)  # The restore undid its event, and so its id.
