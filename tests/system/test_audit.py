"""The audit trail's entries for partners, erasures and `?to=`, and the access audit."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from pubsub_schemas.times import parse_time
from support.broker import Broker, problem, wait_until
from support.cases import rule
from support.clock import DAY_S, Clock
from support.contracts import in_days, lasting_caller

ACCESS = "/v1/audit:access"
P7 = [rule("id", "eq", "P7")]


@pytest.fixture
def acme(orgs):
    return orgs("ann", "acme")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    flags = "--max-audit-entries", "4", "--max-audit-to-entries", "3"
    flags += "--max-access-audit-steps", "3000"
    with Broker(tmp_path_factory.mktemp("small"), *flags) as running:
        yield running


def register(owner, org, **entry):
    owner.ok("PUT", f"/v1/partners/{org}", entry)


def trail(caller, **query):
    page = caller.ok("GET", "/v1/audit", params=query)
    return page["items"] + (
        trail(caller, **query | {"after": page["next"]}) if page["next"] else []
    )


def audit(caller, constraints=(), after=None, **period):
    query = {"after": after} if after else {}
    return caller.ok("POST", ACCESS, {"filter": list(constraints), **period}, params=query)


def partners_by_policy(caller, constraints=(), **period):
    answer = audit(caller, constraints, **period)
    assert (answer["complete"], answer["next"]) == (True, None)
    return [(each["id"], each["partners"]) for each in answer["policies"]]


def now(caller):
    """A time by the log, later than all that it has so far and earlier than what follows."""
    caller.ok("PUT", "/v1/blocks/nobody")
    caller.ok("DELETE", "/v1/blocks/nobody")
    return trail(caller)[-1]["time"]


def test_the_new_actions_are_listed_only_on_request(acme):
    acme.grant("p", group="ops")
    register(acme, "shop", tags=["a"], values={"ids": [10**20]}, since=None)
    acme.publish([{}, {}], params={"to": ["partner:a", "org:port"]})
    register(acme, "shop", tags=["a", "b"], values={"ids": [10**20]}, suspended=True)
    for suspended in (False, True):
        register(acme, "shop", tags=["a", "b"], values={"ids": [10**20]}, suspended=suspended)
    acme.ok("DELETE", "/v1/partners/shop")
    erasure = acme.ok("POST", "/v1/erasures", {"filter": P7})
    acme.ok("DELETE", "/v1/policies/p")

    entries = trail(acme, all="true")
    assert entries == trail(acme, all="true", limit=1)
    assert [(each["number"], each["action"], each["target"]) for each in entries] == [
        (1, "policy.put", "p"),
        (2, "partner.put", "shop"),
        (None, "publish.to", "org:port"),
        (None, "publish.to", "partner:a"),
        (3, "partner.put", "shop"),
        (4, "partner.resume", "shop"),
        (5, "partner.suspend", "shop"),
        (6, "partner.delete", "shop"),
        (7, "erasure.create", erasure["id"]),
        (8, "policy.delete", "p"),
    ]
    assert [each["policy"] for each in entries[1:]] == [None] * 9
    assert entries[4]["partner"] == {
        "tags": ["a", "b"],
        "values": {"ids": [10**20]},
        "suspended": True,
        "starts": {"entry": None, "tags": [None, entries[4]["time"]], "values": {"ids": [None]}},
    }
    assert trail(acme) == [entries[0], entries[-1]]
    assert list(entries[0]) == ["number", "time", "by", "action", "target", "policy"]


def test_uses_of_to_are_summed_and_push_only_each_other_out(small):
    ann, bob = (small.caller(name, "sums") for name in ("ann", "bob"))
    ann.grant("p", group="ops")
    for n in range(5):
        ann.publish({}, params={"to": f"org:old{n}"})
    for sender in (ann, bob, ann):
        sender.publish([{}, {}], params={"to": "ops"}, headers={"Idempotency-Key": "once"})
        sender.publish({}, params={"to": "ops"})
    policy, *uses = trail(ann, all="true")
    assert (policy["target"], len(uses)) == ("p", 3)
    sums = Counter()  # The hour may have turned meanwhile.
    for each in uses:
        if each["target"] == "sums/ops":
            sums.update({(each["by"], name): each[name] for name in ("requests", "events")})
    assert sums == {
        ("ann", "requests"): 3,
        ("ann", "events"): 4,
        ("bob", "requests"): 2,
        ("bob", "events"): 3,
    }


def test_each_version_that_covered_a_matching_event_is_listed(acme, orgs):
    acme.grant("gone", group="org:gone", since=None)
    acme.ok("DELETE", "/v1/policies/gone")
    first = acme.grant("p", group="org:shop", fields=["id", {"path": "lat", "round": 1}])
    acme.grant("other", group="org:shop", filter=[rule("id", "eq", "P9")])
    acme.grant("expired", group="org:shop", expires="2020-01-01", since=None)
    acme.grant("ended", group="org:shop", until="2020-01-01", since=None)
    acme.publish([{"id": "P7"}, {"id": "P9"}])
    orgs("desk", "port").publish({"id": "P8"})
    acme.grant("p", group="org:port", since=None, delay_s=60, expires="2999-01-01")
    acme.grant("later", group="org:shop")
    acme.grant("brief", group="ops", since=None)
    acme.ok("DELETE", "/v1/policies/brief")

    answer, entries = audit(acme, P7), trail(acme)
    changes = [{name: e[name] for name in ("number", "time", "by", "action")} for e in entries]
    brief, old, new = answer.pop("policies")
    assert answer == {
        "to": [],
        "complete": True,
        "trail_from": None,
        "retained_from": None,
        "next": None,
    }
    assert old == {
        **{name: first[name] for name in ("id", "group", "fields", "since", "until")},
        "expires": None,
        "delay_s": 0,
        "put": changes[2],
        "ended": changes[6],
        "partners": ["shop"],
        "any_org": False,
    }
    assert (new["put"], new["ended"], new["partners"]) == (changes[6], None, ["port"])
    assert (new["fields"], new["delay_s"], new["expires"]) == (None, 60, "2999-01-01")
    assert (brief["id"], brief["ended"], brief["partners"]) == ("brief", changes[-1], [])
    assert audit(acme, [rule("id", "eq", "P8")])["policies"] == []


def test_partners_are_those_of_that_time_less_those_suspended_throughout(acme, orgs):
    acme.grant("all", group="partner:customer")
    acme.grant(
        "own", group="partner:*", filter=[{"key": "for", "op": "eq", "ref": "subscriber.org"}]
    )
    acme.grant(
        "trip", group="partner:*", filter=[{"key": "id", "op": "eq", "ref": "partner.trips"}]
    )
    for org in ("left", "paused", orgs.name("wary")):
        register(acme, org, tags=["customer"])
    for org in ("cut", "resumed"):
        register(acme, org, tags=["customer"], suspended=True)
    register(acme, "carrier", values={"trips": ["P7"]})
    register(acme, "*")
    acme.grant("any", group="partner:*")
    orgs("app", "wary").ok("PUT", f"/v1/partners/{orgs.name('acme')}", {"suspended": True})
    acme.publish({"id": "P7", "for": ["left", "cut", "unregistered"]})
    acme.ok("DELETE", "/v1/partners/left")
    register(acme, "paused", tags=["customer"], suspended=True)
    register(acme, "resumed", tags=["customer"], suspended=False)
    register(acme, "carrier", values={"trips": []})
    register(acme, "late", tags=["customer"], values={"trips": ["P7"]})
    register(acme, "backdated", tags=["customer"], since=None)
    assert partners_by_policy(acme, P7) == [
        ("all", ["backdated", "left", "paused", "resumed", orgs.name("wary")]),
        ("any", ["backdated", "carrier", "left", "paused", "resumed", orgs.name("wary")]),
        ("own", ["left"]),
        ("trip", ["carrier"]),
    ]


def test_only_events_of_the_period_count(acme):
    acme.grant("p", group="partner:*", filter=[{"key": "for", "op": "eq", "ref": "subscriber.org"}])
    for org in "abc":
        register(acme, org)
    acme.subscribe()
    for org in "abc":
        acme.publish({"for": org})
    _, second, third = (each["time"] for each in acme.stream().take(3))
    assert partners_by_policy(acme, **{"from": second}) == [("p", ["b", "c"])]
    assert partners_by_policy(acme, until=second) == [("p", ["a"])]
    assert partners_by_policy(acme, **{"from": second}, until=third) == [("p", ["b"])]
    assert partners_by_policy(acme, **{"from": "2999-01-01"}) == []
    assert partners_by_policy(acme, until="1960-01-01") == []


def test_no_filter_learns_anything_of_erased_or_addressed_events(acme):
    acme.grant("p", group="org:shop")
    register(acme, "port", tags=["customs"])
    acme.publish([{"driver": "Kim"}, {"driver": "Lee"}])
    start = now(acme)
    for _ in range(2):
        acme.publish({"driver": "Sam"}, params={"to": "partner:customs"})
    assert partners_by_policy(acme, [rule("driver", "eq", "Kim")]) == [("p", ["shop"])]
    acme.ok("POST", "/v1/erasures", {"filter": [rule("driver", "eq", "Kim")]})

    kim, sam, nobody, lee = (
        audit(acme, [rule("driver", "eq", n)]) for n in ("Kim", "Sam", "", "Lee")
    )
    assert kim == sam == nobody == lee | {"policies": []} != lee
    [use] = nobody["to"]
    assert start < use.pop("first") < use.pop("last")
    assert use == {"group": "partner:customs", "by": "ann", "partners": ["port"], "any_org": False}
    assert audit(acme, until=start)["to"] == []


def test_it_says_when_the_trail_no_longer_reaches_that_far(small):
    ann = small.caller("ann", "short")
    ann.grant("lasting", group="org:port")
    ann.grant("p", group="org:lost")
    ann.publish({})
    for n in range(4):
        ann.grant("p", group=f"org:shop{n}")
    answer = audit(ann)
    assert (answer["complete"], answer["trail_from"]) == (False, trail(ann)[0]["time"])
    assert [(each["id"], each["put"]) for each in answer["policies"]] == [("lasting", None)]

    start = now(ann)
    ann.publish({})
    ann.grant("new", group="org:new")  # It ends no version, so none can be missing on its account.
    assert partners_by_policy(ann, **{"from": start}) == [("lasting", ["port"]), ("p", ["shop3"])]
    ann.grant("lasting", group="org:mart")
    assert not audit(ann, **{"from": start})["complete"]


def test_pages_together_give_all_and_end_though_events_keep_coming(small):
    ann, other = small.caller("ann", "pages"), small.caller("ann", "neighbour")
    ann.grant("p", group="*", filter=[{"key": "for", "op": "eq", "ref": "subscriber.org"}])
    orgs = [f"org{n:03}" for n in range(200)]
    ann.publish([{"for": org} for org in orgs[:150]])
    other.publish([{"bulk": "x" * 400_000}])
    for org in orgs[150:]:
        ann.publish({"for": org})
    pages = [audit(ann)]
    while pages[-1]["next"]:
        ann.publish([{"for": "too late"}] * 100)
        pages.append(audit(ann, after=pages[-1]["next"]))
    assert len(pages) > 3
    found = {org for page in pages for each in page["policies"] for org in each["partners"]}
    assert sorted(found) == orgs


def test_an_event_that_no_page_has_room_for_is_refused_and_frees_the_orgs_turn(small):
    ann = small.caller("ann", "costly")
    ann.publish({"id": list(range(5000))})

    def last_answer(query):
        answer = ann.http.post(ACCESS, json={"filter": P7}, params=query)
        return last_answer({"after": after}) if (after := answer.json().get("next")) else answer

    with ThreadPoolExecutor(4) as pool:
        for answer in pool.map(last_answer, [{}] * 8):
            assert "max_access_audit_steps" in problem(answer, 413, "too_large")["detail"]


@pytest.mark.parametrize(
    ("document", "after", "field"),
    [
        ({}, None, "filter"),
        ({"filter": [{"key": "a", "op": "eq", "ref": "subscriber.org"}]}, None, "filter[0].ref"),
        ({"filter": [], "from": "yesterday"}, None, "from"),
        ({"filter": [], "from": "2026-01-02", "until": "2026-01-01"}, None, "until"),
        ({"filter": [], "since": None}, None, "since"),
        ({"filter": []}, "soon", "after"),
    ],
)
def test_a_bad_request_is_refused(acme, document, after, field):
    answer = acme.http.post(ACCESS, json=document, params={"after": after} if after else {})
    assert problem(answer, 400)["field"] == field


def test_events_past_retention_are_not_looked_at(tmp_path):
    with Broker(tmp_path, "--retention-bytes", "262144") as broker:
        ann = broker.caller("ann", "acme")
        ann.grant("p", group="*")
        ann.publish({"id": "P7"})
        before = audit(ann, P7)
        assert (before["retained_from"], before["policies"][0]["any_org"]) == (None, True)
        start = now(ann)
        for _ in range(8):
            ann.publish({"bulk": "x" * 100_000})
        assert wait_until(lambda: audit(ann, P7)["retained_from"]) > start
        assert partners_by_policy(ann, P7) == []
        assert partners_by_policy(ann) == [("p", [])]


def test_the_trail_and_the_access_audit_outlast_a_rewind_and_a_checkpoint(tmp_path):
    clock = Clock(tmp_path)
    with Broker(tmp_path, "--checkpoint-bytes", "1", env=clock.env) as broker:
        ann = lasting_caller(broker, "ann", "acme")
        ann.publish({"id": "P0"}, params={"to": "org:port"})
        broker.stop()
        with clock.shifted(60 * DAY_S):
            broker.start()
            ann.publish({"id": "P1"})
            ann.grant("p", group="partner:a")
            register(ann, "shop", tags=["a"])
            ann.publish({"id": "P7"})
            ann.publish({"id": "P8"}, params={"to": "org:port"})
        ann.ok("POST", "/v1/cluster/time:rewind", {"now": in_days(0)})
        ann.ok("DELETE", "/v1/policies/p")
        ann.ok("DELETE", "/v1/partners/shop")
        entries = trail(ann, all="true")
        assert [each["requests"] for each in entries if each["action"] == "publish.to"] == [1, 1]
        assert entries[1]["policy"]["since"] == entries[1]["time"]
        assert in_days(60)[:7] not in json.dumps(entries)
        assert all(parse_time(each["time"]) < parse_time(in_days(1)) for each in entries)

        def has_checkpoint_of_all():
            ann.publish({"bulk": "x" * 50_000})
            return ann.ok("GET", "/v1/log/checkpoint")["items"] != earlier

        earlier = ann.ok("GET", "/v1/log/checkpoint")["items"]
        wait_until(has_checkpoint_of_all)
        broker.stop()
        broker.start()
        assert trail(ann, all="true") == entries
        assert partners_by_policy(ann, P7, until=in_days(1)) == [("p", ["shop"])]
        assert partners_by_policy(ann, [rule("id", "eq", "P1")]) == []
