"""Partners, erasures and delayed streams, through both clients."""

import json
import math
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from client.script import CONNECTED, LOST, UNSENT, Script, frame, problem
from pubsub_schemas.times import parse_time
from pubsub_sgx import InputError, RefusedError, UnavailableError
from pubsub_sgx._core.steps import Answer, Connect, Request
from support.broker import WAIT_S, Broker
from support.cases import rule
from support.tenant import Tenant

ENTRY = {"tags": ["customer"], "values": {"gln": ["007", 2**70]}}
OWN = {"key": "customer", "op": "eq", "ref": "subscriber.org"}
ASSIGNED = [{"key": "shipment", "op": "eq", "ref": "partner.shipments"}]


@pytest.fixture
def carrier(broker):
    with Tenant(broker) as made:
        yield made


def refused(call, *args, **options):
    with pytest.raises(RefusedError) as refusal:
        call(*args, **options)
    return refusal.value.code


def losing_the_answer(client, relay, call, *args, **options):
    client.whoami()  # With a connection open, the next bytes to come are an answer.
    relay.lose_next_answer = True
    return call(*args, **options)


def stored(etag, *tags):
    entry = {"org": "shop", "tags": tags, "values": {}, "suspended": False, "etag": etag}
    return Answer(200, json.dumps(entry).encode())


@pytest.mark.processes
def test_a_partner_that_was_read_with_its_etag_is_put_back_safely(connect):
    client, org = connect(), "Müller & Söhne?"
    made = client.put_partner(org, ENTRY, if_none_match="*")
    assert made == {"org": org, **ENTRY, "suspended": False}
    assert [client.get_partner(org)] == list(client.list_partners()) == [made]
    read = client.get_partner(org, with_etag=True)
    assert list(client.list_partners(with_etag=True)) == [read]

    edited = client.put_partner(org, read | {"tags": []})
    assert {
        refused(client.put_partner, org, read),
        refused(client.put_partner, org, made, if_match=read["etag"]),
        refused(client.put_partner, org, made, if_none_match="*"),
        refused(client.delete_partner, org, if_match=read["etag"]),
    } == {"precondition_failed"}
    client.delete_partner(org, if_match=edited["etag"])
    assert list(client.list_partners()) == []


@pytest.mark.processes
def test_an_edit_changes_one_thing_and_keeps_the_rest(connect):
    client, shipment = connect(), uuid.uuid4()
    client.put_partner("shop", ENTRY)
    assert client.suspend_partner("shop").items() >= (ENTRY | {"suspended": True}).items()
    more = {"gln": [7, "007"], "flags": [1, True, 1.0], "shipments": shipment}
    added = client.add_to_partner("shop", tags="premium", values=more)
    assert (added["tags"], added["suspended"]) == (["customer", "premium"], True)
    assert json.dumps(list(added["values"].values())) == json.dumps(
        [["007", 2**70, 7], [1, True], [str(shipment)]]
    )
    unwanted = {"gln": [7.0, "absent"], "flags": [True], "shipments": [shipment], "absent": [1]}
    client.remove_from_partner("shop", tags=["premium", "absent"], values=unwanted)
    resumed = client.resume_partner("shop")
    assert (resumed["tags"], resumed["suspended"]) == (["customer"], False)
    assert json.dumps(resumed["values"]) == json.dumps({**ENTRY["values"], "flags": [1]})


@pytest.mark.processes
def test_only_adding_and_suspending_register_an_org(connect):
    client = connect()
    assert refused(client.resume_partner, "a") == "not_found"
    assert refused(client.remove_from_partner, "a", tags="t") == "not_found"
    client.add_to_partner("b")
    client.suspend_partner("c")
    assert {p["org"]: p["suspended"] for p in client.list_partners()} == {"b": False, "c": True}


@pytest.mark.processes
def test_an_edit_opens_history_only_for_what_it_adds_and_only_if_asked(connect, carrier):
    client, org = connect(), carrier.org
    client.put_policy("p", {"group": "partner:*", "filter": ASSIGNED})
    client.add_to_partner(org)
    old = [{"shipment": name} for name in ("P7", "P8", "P9")]
    client.publish(old)
    client.add_to_partner(org, values={"shipments": "P7"})
    client.add_to_partner(org, values={"shipments": "P8"}, since="earliest")
    client.add_to_partner(org, values={"shipments": ["P7", "P9"]}, since="2000-01-01T00:00:00Z")
    assert carrier.visible() == old[1:]
    client.suspend_partner(org)
    assert [each for each in carrier.visible() if "shipment" in each] == []
    client.resume_partner(org)
    assert [each for each in carrier.visible() if "shipment" in each] == old[1:]


@pytest.mark.processes
def test_concurrent_edits_are_all_kept(connect):
    client = connect()
    with ThreadPoolExecutor(6) as pool:
        edits = [pool.submit(client.add_to_partner, "shop", values={"n": n}) for n in range(11)]
        edits.append(pool.submit(client.suspend_partner, "shop"))
    assert all(edit.result()["org"] == "shop" for edit in edits)
    entry = client.get_partner("shop")
    assert (sorted(entry["values"]["n"]), entry["suspended"]) == (list(range(11)), True)


@pytest.mark.processes
def test_a_partner_whose_answer_was_lost_does_not_fail_its_own_precondition(connect, relay):
    client = connect(url=relay.url)
    entry = {"tags": ["a", "a"], "since": None}
    made = losing_the_answer(client, relay, client.put_partner, "shop", entry, if_none_match="*")
    assert (made, relay.cuts) == (client.get_partner("shop"), 1)


def test_an_edit_whose_answer_was_lost_counts_if_its_change_is_there():
    script = Script(stored('"1"'), LOST, problem(412), stored('"3"', "b", "a"))
    assert script.run(script.api.add_to_partner("shop", tags="a"))["tags"] == ["b", "a"]


def test_it_is_not_made_again_since_someone_may_have_undone_it():
    script = Script(stored('"1"'), LOST, problem(412), stored('"3"', "b"))
    with pytest.raises(UnavailableError, match="may or may not") as failed:
        script.run(script.api.add_to_partner("shop", tags="a"))
    assert failed.value.code == "outcome_unknown"
    assert [step.method for step in script.steps(Request)] == ["GET", "PUT", "PUT", "GET"]


def test_an_edit_that_always_loses_gives_up_in_time():
    script = Script(then=[stored('"1"'), problem(412, code="precondition_failed")])
    assert refused(script.run, script.api.suspend_partner("shop")) == "precondition_failed"
    assert 30 <= script.now_s < 34


@pytest.mark.parametrize(
    "options", [{"values": ["P7"]}, {"values": {"a": [[1]]}}, {"tags": {"a": 1}}, {"tags": b"a"}]
)
def test_what_is_no_tag_or_value_is_not_sent(options):
    with pytest.raises(InputError):
        Script().api.add_to_partner("shop", **options)


@pytest.mark.processes
def test_an_erasure_whose_answer_was_lost_is_not_repeated(connect, relay, tenant):
    client, ann = connect(url=relay.url), [rule("driver", "eq", "Ann")]
    client.publish([{"driver": "Ann"}, {"driver": "Bob"}, {"driver": "Cem"}])
    assert client.erase([rule("driver", "eq", "Cem")])["by"] == "ann"
    with pytest.raises(UnavailableError, match="may or may not") as failed:
        losing_the_answer(client, relay, client.erase, ann)
    assert failed.value.code == "outcome_unknown"
    assert tenant.visible() == [{"driver": "Bob"}]
    assert list(client.audit()) == []
    assert [each["action"] for each in client.audit(all_actions=True)].count("erasure.create") == 2


def test_an_erasure_is_retried_only_while_it_cannot_have_been_made():
    script = Script(UNSENT, problem(429), problem(503))
    with pytest.raises(UnavailableError) as failed:
        script.run(script.api.erase([]))
    assert (failed.value.code, len(script.steps(Request))) == ("outcome_unknown", 3)
    script = Script(UNSENT, problem(403, code="missing_role"))
    assert refused(script.run, script.api.erase([])) == "missing_role"


@pytest.mark.processes
def test_a_delayed_consumer_of_a_shard_stays_delayed_when_it_reconnects(connect, relay, carrier):
    publisher, client = carrier.client(), connect(url=relay.url)
    publisher.put_policy("p", {"group": f"org:{client.whoami()['org']}", "delay_s": 0.5})
    client.put_subscription("s")
    with client.stream("s", consumer="c", shard=(0, 1), by="n", delay_s=0.5) as stream:
        for n in range(2):
            relay.lose_next_answer = n == 1
            publisher.publish({"n": n})
            (event,) = stream.receive(WAIT_S)
            assert event.data == {"n": n}
            assert time.time_ns() - parse_time(event.time) >= 0.5e9
            stream.ack()
    assert relay.cuts == 1


def test_a_stream_from_now_reconnects_from_its_cursor_with_its_delay():
    script = Script(CONNECTED, frame("ready", "c1"), LOST, CONNECTED, then=[None])
    script.read(script.open("now", delay_s=60), timeout_s=1)
    assert [step.target for step in script.steps(Connect)] == [
        "/v1/stream?after=now&delay_s=60",
        "/v1/stream?after=c1&delay_s=60",
    ]


@pytest.mark.parametrize("delay_s", [-1, math.nan, math.inf, "1h", True, None])
def test_what_is_no_delay_is_not_sent(delay_s):
    with pytest.raises(InputError, match="delay_s"):
        Script().open(delay_s=delay_s)


@pytest.mark.processes
def test_grants_drafts_and_the_access_audit(connect, tenant, carrier):
    client, org = connect(), carrier.org
    client.add_to_partner(org, tags="carrier")
    terms = {"description": "Loads", "delay_s": 60, "fields": [{"path": "lat", "round": 1}]}
    client.put_policy("p", {"group": "partner:carrier", **terms})
    client.put_policy("q", {"group": "org:other"})
    (grant,) = carrier.client().list_grants()
    assert (grant["publisher"], grant["delay_s"]) == (tenant.org, 60)
    assert grant["fields"] == [{"path": "lat", "kind": "round", "round": 1}]
    assert list(client.list_policies(org=org, with_etag=True)) == [
        client.get_policy("p", with_etag=True)
    ]

    def view(**options):
        return client.explain([], {"id": 7, "lat": 1.26}, subscriber={"org": org}, **options)[
            "view"
        ]

    assert (view(), view(delay_s=60)) == (None, {"lat": 1.3})
    draft = {"id": "p", "group": "partner:*", "fields": ["id"]}
    assert view(policy=draft, delay_s=60) == {"id": 7}

    client.publish({"id": 7})
    seven = [rule("id", "eq", 7)]
    assert org in json.dumps(client.audit_access(seven, since="2000-01-01", until="2999-01-01"))
    for narrower in ({"since": "2999-01-01"}, {"until": datetime(2000, 1, 1, tzinfo=UTC)}):
        assert org not in json.dumps(client.audit_access(seven, **narrower))
    assert org not in json.dumps(client.audit_access([rule("id", "eq", 8)]))


@pytest.mark.processes
def test_an_access_audit_unites_its_pages(tmp_path):
    orgs = [f"shop-{n:02}" for n in range(40)]
    flags = "--max-access-audit-steps", "1500"
    with Broker(tmp_path, *flags) as broker, Tenant(broker) as tenant:
        client = tenant.client()
        client.put_policy("p", {"group": "*", "filter": [OWN]})
        client.publish({}, to="org:port")
        client.publish({"customer": org, "pad": "x" * 2000} for org in orgs)
        client.publish({}, to="org:port")
        first_page = broker.caller("ann", tenant.org).ok("POST", "/v1/audit:access", {"filter": []})
        report = client.audit_access()
    assert len(first_page["policies"][0]["partners"]) < len(orgs)
    assert [(each["id"], each["partners"]) for each in report["policies"]] == [("p", orgs)]
    (addressed,) = report["to"]
    assert first_page["to"][0]["first"] == addressed["first"] < addressed["last"]
    assert report["complete"]
