import json
import re
import shlex

import pytest

from pubsub_cli.diagnose import as_publisher, as_subscriber
from pubsub_cli.diagnose.case import Case
from pubsub_cli.diagnose.probe import probe
from pubsub_cli.typed_filters import parse_typed_filter
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.times import parse_time
from support.broker import Broker, lone_matcher
from support.in_process import run
from support.tenant import Tenant

pytestmark = pytest.mark.processes

TRUCK = {"id": "truck-7", "lat": 51.2, "speed": "63", "price": 900, "cargo": {"temp": 4, "kg": 9}}
SHOWN = ["id", "lat", "speed", "cargo.temp"]
WAIT_S = 0.6  # What a diagnosis that finds nothing takes.


@pytest.fixture
def shared(publisher, tenant):
    """The publisher's client, once it has shared a truck with the tenant."""
    client = publisher.client()
    client.put_policy("partner", {"group": f"org:{tenant.org}", "fields": SHOWN})
    client.publish(TRUCK)
    return client


def causes(findings):
    return [finding.text for finding in findings if finding.level == "CAUSE"]


def own_findings(tenant, *constraints, subscription=None, consumer=None, wait_s=WAIT_S):
    wanted = parse_typed_filter(constraints) if constraints else []
    evidence = probe(tenant.client(), wanted, subscription, consumer, wait_s)
    return list(as_subscriber.diagnose(Identity(tenant.org, "ann"), evidence))


@pytest.mark.parametrize(
    ("constraints", "words"),
    [
        (["lat > 50"], "from before the subscription's start"),
        (
            ["lat > 50", "speed > 60"],
            '"speed","op":"gt","val":60} fails: the value is a number sent',
        ),
        (["price not exists"], "None has price: absent, or hidden from you"),
        (["Cargo.tmp < 5"], "Did you mean cargo.temp?"),
        (["lat > 50", "cargo exists"], "You may not test all of cargo,"),
        (["$sender = ann"], "None has $sender"),
    ],
)
def test_a_subscriber_is_led_to_the_cause(shared, tenant, constraints, words):
    [cause] = causes(own_findings(tenant, *constraints))
    assert words in cause
    assert list(tenant.client().list_subscriptions()) == []


def test_constraints_that_never_hold_together(shared, tenant):
    shared.publish({**TRUCK, "id": "truck-8", "lat": 40})
    [cause] = causes(own_findings(tenant, "lat > 50", "id = truck-8"))
    assert "never all for the same" in cause


def test_a_consumer_is_followed_from_its_last_ack_which_stays(shared, tenant):
    client = tenant.client()
    client.put_subscription("app", parse_typed_filter(["lat > 50"]), start="earliest")
    options = {"subscription": "app", "consumer": "app"}
    with client.stream("app", consumer="app") as stream:
        standby, arrives = own_findings(tenant, **options, wait_s=30)
        assert "any other stands by" in standby.text
        assert "Events arrive" in arrives.text
        stream.ack(next(stream).cursor)
    positions = list(client.list_consumers())
    [cause] = causes(own_findings(tenant, **options))
    assert "has acknowledged every event" in cause

    shared.publish({**TRUCK, "lat": "52"})  # The publisher's format changes.
    [cause] = causes(own_findings(tenant, **options))
    assert "number sent as text" in cause
    assert list(client.list_consumers()) == positions


def test_what_is_hidden_makes_no_difference_to_a_subscriber(publisher, tenant):
    client = publisher.client()
    nothing_published = own_findings(tenant, "price > 1")
    client.publish(TRUCK)
    assert own_findings(tenant, "price > 1") == nothing_published
    client.put_policy("partner", {"group": f"org:{tenant.org}", "fields": ["id"]})
    assert own_findings(tenant, "price > 1") == nothing_published  # It is before `since`.

    # One partner's events lack the field, and the other's hide it, with a likely misspelling.
    with Tenant(tenant.broker) as other:
        for partner, event in ((tenant, {"id": 1}), (other, {"id": 2, "price": 9, "prices": 9})):
            only = [{"key": "id", "op": "eq", "val": event["id"]}]
            policy = {"group": f"org:{partner.org}", "filter": only, "fields": ["id"]}
            client.put_policy("partner" if partner is tenant else "other", policy)
            client.publish(event)
        absent, hidden = (repr(own_findings(each, "price > 1")) for each in (tenant, other))
    assert "None has price" in absent
    assert absent.replace(tenant.org, other.org) == hidden


def test_the_subscriber_is_given_a_command_that_shows_the_publisher_the_cause(publisher, tenant):
    publisher.client().put_policy("partner", {"group": tenant.org})
    asked = tenant.run("diagnose", "lat > 50", "--wait", "1")
    assert asked.status == 1
    arguments = shlex.split(re.search("to run: pubsub-sgx (.*)", asked.stdout)[1])
    answered = publisher.run(*arguments)
    assert answered.status == 1
    assert f"CAUSE No policy of {publisher.org} covers" in answered.stdout
    assert f"Fix: write org:{tenant.org}" in answered.stdout

    publisher.client().put_policy("partner", {"group": f"org:{tenant.org}", "fields": ["id"]})
    event = json.dumps([{"id": "\x9b2J", "price": 9}]).encode()
    mended = publisher.run(*arguments, "--event", "-", stdin=event)
    assert mended.status == 0
    assert 'would arrive as {"id":"\\u009b2J"}' in mended.stdout


def test_a_missing_role_and_a_missing_matcher_come_before_any_guess(tmp_path):
    with (
        lone_matcher(tmp_path / "broker") as (matcher, address),
        Broker(tmp_path, "--matcher-addresses", address, command="proxy") as broker,
    ):
        matcher.kill()
        matcher.wait()
        flags = "--dir", broker.dir, "--url", broker.url, "--retry-for", 0
        for role, words in (("publish", "without the role subscribe"), ("subscribe", "matcher")):
            result = run("diagnose", *flags, "--cert", broker.issue("a", "b", (), [role]))
            assert result.status == 1
            [cause] = re.findall("CAUSE (.*)", result.stdout)
            assert words in cause


def test_bad_input_is_named(tenant):
    assert "subscription" in tenant.run("diagnose", "--id", "gone").stderr
    assert tenant.run("diagnose", "--group", "buyers").status == 2
    assert "not an event" in tenant.run("diagnose", "--subscriber", "a", "--event", "-").error


PAST, NOW, LATER = (f"{year}-01-01T00:00:00Z" for year in (2025, 2026, 2027))
OWN_GOODS = [{"key": "customer", "op": "eq", "ref": "subscriber.org"}]


def policy_findings(policies, *constraints, event=TRUCK, entry=None, delay_s=0):
    base = {"group": "org:shop", "filter": [], "since": None, "until": None}
    documents = [{"id": f"p{i}", **base, **policy} for i, policy in enumerate(policies)]
    written = parse_typed_filter(constraints) if constraints else []
    subscriber = Identity("shop", "app", frozenset(["buyers"]))
    now_ns = parse_time(NOW)
    case = Case(Owner("acme", "a"), subscriber, written, delay_s, documents, entry, event, now_ns)
    return list(as_publisher.diagnose(case))


@pytest.mark.parametrize(
    ("policy", "constraint", "cause", "hint"),
    [
        ({"group": "buyers"}, "lat > 50", "No policy", "write shop/buyers"),
        ({"group": "org:Shop"}, "lat > 50", "No policy", "letter case"),
        ({"group": "*/sellers"}, "lat > 50", "No policy", "is for */sellers"),
        ({"until": PAST}, "lat > 50", f"ended at {PAST}", "`until`"),
        ({"since": LATER}, "lat > 50", f"begins at {LATER}", "`since`"),
        ({"filter": OWN_GOODS}, "lat > 50", "does not pick the event", '"val":"shop"} fails'),
        ({"fields": SHOWN}, "price > 1", "tests price, which is not in view", "`fields`"),
        ({"fields": SHOWN}, "cargo exists", "tests cargo, which is not in view", "`fields`"),
        ({}, "speed > 60", "number sent as text", '"as": "number"'),
        ({}, '{"or": [[{"key": "speed", "op": "gt", "val": 1}]]}', "number sent as text", "fails"),
        ({"since": PAST}, "lat > 50", None, f"before its `since`, {PAST}"),
    ],
)
def test_a_policys_owner_is_led_to_the_cause(policy, constraint, cause, hint):
    findings = policy_findings([policy], constraint)
    assert [cause in text for text in causes(findings)] == ([True] if cause else [])
    assert any(hint in finding.text + finding.fix for finding in findings)


def test_policies_add_up_and_one_that_fails_is_then_no_cause():
    policies = [{"until": PAST}, {"fields": ["id"]}, {"group": "*/buyers", "fields": ["lat"]}]
    findings = policy_findings(policies, "lat > 50", "id exists")
    assert causes(findings) == []
    assert findings[-1].text.endswith('{"id":"truck-7","lat":51.2}')


def registered(*tags, suspended=False, **values):
    return {"org": "shop", "tags": list(tags), "values": values, "suspended": suspended}


def assigned(key, **more):
    return {"filter": [{"key": key, "op": "eq", "ref": "partner.own", **more}]}


@pytest.mark.parametrize(
    ("policy", "entry", "cause", "hint"),
    [
        ({"group": "partner:*"}, None, "No policy", "shop is not registered"),
        ({"group": "partner:a"}, registered("b"), "No policy", "partner add shop --tag=a"),
        ({"group": "partner:a"}, registered("A"), "No policy", "as the register does"),
        ({"group": "a"}, registered("a"), "No policy", "write partner:a"),
        ({"group": "partner:a"}, registered("a"), None, "since they were added"),
        ({}, registered(suspended=True), "has suspended shop", "partner resume shop"),
        (assigned("id"), registered(own=["truck-7"]), None, "would arrive"),
        (assigned("id"), None, 'its id is "truck-7"', "--value=own=truck-7"),
        (assigned("price"), registered(own=["900"]), "never equals text", "--value=own:=900"),
        (assigned("price", **{"as": "number"}), registered(own=["x", "900"]), None, "would arrive"),
        (assigned("gone"), registered(own=[1]), "the path has no value", "partner.own"),
        (
            {"filter": [{"or": [assigned("id")["filter"]]}]},
            None,
            "no value is equal",
            "partner.own",
        ),
        ({"expires": PAST}, None, f"expired at {PAST}", "`expires`"),
        ({"expires": LATER}, None, None, f"From {LATER} it grants nothing"),
        ({"delay_s": 5400}, None, "runs 90m behind", "add --delay 90m"),
    ],
)
def test_so_too_for_partners_expiry_and_delay(policy, entry, cause, hint):
    findings = policy_findings([policy], entry=entry)
    assert [cause in text for text in causes(findings)] == ([True] if cause else [])
    assert any(hint in finding.text + finding.fix for finding in findings)


def test_an_empty_list_is_found_without_an_event():
    [cause] = causes(policy_findings([assigned("id")], event=None, entry=registered(other=[1])))
    assert "shop has no values in that list" in cause


def test_a_policy_must_outlast_the_delay():
    policy = {"delay_s": 60, "expires": "2026-01-01T00:01:30Z"}
    assert "arrive 1m later" in policy_findings([policy], delay_s=60)[-1].text
    [cause] = causes(policy_findings([policy], delay_s=120))
    assert "before the stream's delay is over" in cause


COARSE = [{"path": "id", "pseudonym": "trucks"}, {"path": "lat", "round": 0}]


@pytest.mark.parametrize(
    ("more", "constraint", "levels"),
    [
        ([], "id = truck-7", ["CAUSE"]),
        ([], f"id in truck-7, {'a' * 32}", ["note"]),
        ([], "lat = 51.2", ["CAUSE"]),
        ([], "lat = 51", ["note"]),
        ([], "lat > 51.1", ["note"]),
        ([], "lat = 51.2 as number", ["note"]),
        ([{"path": "lat", "round": 1}], "lat = 51.2", ["note"]),
        ([{"path": "kg", "round": -1}], "kg = 905", ["CAUSE"]),
        ([{"path": "kg", "round": -1}], "kg = 910", ["note"]),
        (["lat"], "lat = 51.2", []),
    ],
)
def test_a_filter_that_expects_the_original_is_a_cause_only_if_it_cannot_hold(
    more, constraint, levels
):
    findings = policy_findings([{"fields": COARSE}, {"fields": more}], constraint, event=None)
    assert [each.level for each in findings if each.text.startswith("The view shows")] == levels


def test_without_the_broker_a_view_is_shown_unless_it_has_pseudonyms():
    *_, cause, note = policy_findings([{"fields": COARSE[1:]}], "lat > 51.1")
    assert (cause.level, note.text[-12:]) == ("CAUSE", '{"lat":51.0}')
    assert "has pseudonyms" in policy_findings([{"fields": COARSE}])[-1].text
