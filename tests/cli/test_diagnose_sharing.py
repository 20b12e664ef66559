"""`diagnose` through a broker, where partners, views that transform, and delays are at work."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from pubsub_cli.diagnose import as_subscriber
from pubsub_cli.diagnose.probe import probe
from pubsub_cli.typed_filters import parse_typed_filter
from pubsub_schemas.identity import Identity
from support.in_process import run

pytestmark = pytest.mark.processes

OWN = [{"key": "customer", "op": "eq", "ref": "subscriber.org"}]
CONTRACT = {
    "group": "partner:customer",
    "description": "Your goods",
    "fields": [
        {"path": "truck", "pseudonym": "trucks"},
        {"path": "lat", "round": 1},
        {"path": "goods", "where": OWN, "fields": ["kg"]},
    ],
}


def load(org, lat=51.24, others=({"customer": "rival", "kg": 900},), **more):
    return {"truck": "truck-7", "lat": lat, "goods": [*others, {"customer": org, "kg": 5}], **more}


@pytest.fixture
def forwarder(publisher, tenant):
    client = publisher.client()
    client.put_partner(tenant.org, {"tags": ["customer"]})
    client.put_policy("p", CONTRACT)
    return client


def causes(result):
    return re.findall("^CAUSE (.*)", result.stdout, re.MULTILINE)


def as_publisher(publisher, tenant, *arguments, event):
    flags = "--subscriber", tenant.org, "--event", "-"
    return publisher.run("diagnose", *arguments, *flags, stdin=json.dumps(event).encode())


def test_the_publisher_is_shown_the_very_view_that_arrives(forwarder, publisher, tenant):
    forwarder.publish(event := load(tenant.org))
    (arrived,) = tenant.visible()
    result = as_publisher(publisher, tenant, f"truck = '{arrived['truck']}'", event=event)
    assert result.status == 0
    assert "goods.kg (in selected elements), lat (rounded to 1 decimal place)" in result.stdout
    assert json.loads(result.stdout.partition("would arrive as ")[2]) == arrived
    result = as_publisher(publisher, tenant, "goods.kg > 100", event=event)
    assert (result.status, "matches the event as published" in result.stdout) == (1, True)


def test_the_publisher_learns_of_a_tag_that_starts_later(publisher, tenant):
    publisher.client().put_policy("p", CONTRACT)
    publisher.client().add_to_partner(tenant.org, tags="customer", since="2999-01-01")
    [cause] = causes(as_publisher(publisher, tenant, event=load(tenant.org)))
    assert "starts later" in cause


def test_an_event_that_is_too_large_to_explain_is_still_examined(publisher, tenant):
    wide = [{"key": "n", "op": "in", "val": [f"{n:0100}" for n in range(500)]}]
    publisher.client().put_policy("p", {"group": f"org:{tenant.org}", "filter": wide})
    [cause] = causes(as_publisher(publisher, tenant, event={"n": ["x"] * 1000}))
    assert "does not pick the event" in cause


def test_the_fix_for_a_missing_value_is_a_command_that_mends_it(publisher, tenant):
    assigned = [{"key": "dock", "op": "eq", "ref": "partner.docks"}]
    publisher.client().put_policy("p", {"group": "partner:*", "filter": assigned})
    publisher.run("partner", "put", tenant.org, "--value", "docks=7")
    found = as_publisher(publisher, tenant, event={"dock": 7})
    publisher.run(*shlex.split(re.search("access: pubsub-sgx (.*)", found.stdout)[1]))
    assert (found.status, as_publisher(publisher, tenant, event={"dock": 7}).status) == (1, 0)


def test_a_subscriber_learns_from_its_grants_why_a_real_value_cannot_match(forwarder, tenant):
    forwarder.publish(load(tenant.org))
    found = causes(tenant.run("diagnose", "truck = truck-7", "lat = 51.24", "--wait", "1"))
    assert [each.partition("shows ")[2].partition(",")[0] for each in found[-2:]] == [
        "lat only rounded to 1 decimal place",
        "truck only as a pseudonym",
    ]


def test_a_subscriber_learns_which_delay_to_ask_for(forwarder, tenant):
    forwarder.put_policy("p", CONTRACT | {"delay_s": 0.5, "description": 'a"\nok    \x1b[2J'})
    tenant.client().put_subscription("app")
    forwarder.publish(load(tenant.org))
    result = tenant.run("diagnose", "--id", "app", "--wait", "1")
    assert r"""grant "a\"\nok    \u001b[2J" counts only for a stream""" in causes(result)[-1]
    flags = re.search("add (--delay 1s)", result.stdout)[1].split()
    mended = tenant.run("diagnose", "--id", "app", *flags, "--wait", "30")
    assert (mended.status, "Events arrive" in mended.stdout) == (0, True)


def test_a_stranger_cannot_flood_the_report_or_make_it_fail(publisher, tenant):
    for n in range(8):
        policy = {"group": f"org:{tenant.org}", "delay_s": 60, "description": "x" * 200}
        publisher.client().put_policy(f"p{n}", policy)
    tenant.client().put_subscription("app")
    tenant.client().publish({"n": 1})
    result = tenant.run("diagnose", "--id", "app", "--wait", "30")
    assert (result.status, result.stdout.count("x…"), result.stdout.count("more like")) == (0, 5, 1)


def test_only_those_who_may_read_the_register_learn_of_a_suspension(forwarder, publisher, tenant):
    broker = tenant.broker
    forwarder.publish(load(tenant.org))
    tenant.client().suspend_partner(publisher.org)
    named = f"own org has suspended {publisher.org}"
    assert named in causes(tenant.run("diagnose", "--wait", "1"))[-1]
    reader = "--cert", broker.issue("bob", tenant.org, roles=["subscribe"])
    result = run("diagnose", "--wait", "1", "--dir", broker.dir, "--url", broker.url, *reader)
    assert (len(causes(result)), publisher.org in result.stdout) == (1, False)


FILTERS = [
    ["lat = 51.24"],
    ["lat = 51.2"],
    ["truck = truck-7"],
    ["goods.kg > 100"],
    ["goods.customer = rival"],
    ["prize > 1"],
]


def test_a_change_that_leaves_the_view_the_same_leaves_the_diagnosis_the_same(forwarder, tenant):
    client, me = tenant.client(), Identity(tenant.org, "ann")

    def diagnosis(constraints):
        evidence = probe(client, parse_typed_filter(constraints), None, None, 1.5)
        findings = repr(list(as_subscriber.diagnose(me, evidence)))
        return re.sub(r"published at \S+Z", "published at TIME", findings)

    def diagnoses(*events):
        forwarder.erase([])
        forwarder.publish(events)
        with ThreadPoolExecutor(len(FILTERS)) as pool:
            return list(pool.map(diagnosis, FILTERS))

    first = diagnoses(load(tenant.org))
    assert all("may see came" not in each for each in first)
    same_view = load(tenant.org, 51.16, [{"customer": "x", "kg": "1"}, 7], price=9, prize=9)
    assert diagnoses(same_view) == first
    assert diagnoses(load(tenant.org, 51.26)) != first
