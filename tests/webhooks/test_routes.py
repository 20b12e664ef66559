"""Putting, reading and deleting webhooks: over HTTP, with the client, and from the command line."""

import json

import pytest

from pubsub_proxy.app.settings import Settings
from support.broker import problem, wait_until
from support.tenant import Tenant
from support.webhooks import once, status_of

HOOK = "/v1/webhooks/hook"
URL = "https://127.0.0.1:1/in"  # These tests publish nothing, so nothing connects to it.


def test_the_secret_comes_with_every_put_and_nowhere_else(common, ann):
    created = ann.http.put(HOOK, json={"url": URL})
    assert (created.status_code, created.headers["Location"]) == (201, HOOK)
    secret = created.json()["secret"]
    replaced = ann.http.put(HOOK, json={"url": URL + "?2", "subscription": "all"})
    assert (replaced.status_code, replaced.json()["secret"]) == (200, secret)
    assert ann.ok("PUT", HOOK, replaced.json())["secret"] == secret, "an answer can be put back"
    for path in HOOK, "/v1/webhooks", "/v1/usage", "/v1/audit?all=true":
        assert secret[6:] not in json.dumps(ann.ok("GET", path))
    ann.ok("DELETE", HOOK)
    problem(ann.http.get(HOOK), 404)
    assert ann.ok("PUT", HOOK, {"url": URL})["secret"] != secret


def test_a_webhook_is_its_identitys_alone(common, org, ann):
    ann.ok("PUT", HOOK, {"url": URL})
    for other in common.caller("bob", org), common.caller("ann", f"{org}-rival"):
        assert other.ok("GET", "/v1/webhooks")["items"] == []
        problem(other.http.get(HOOK), 404)
        problem(other.http.delete(HOOK), 404)


def test_conditions_go_by_what_was_put_and_not_by_its_progress(ann):
    create = {"json": {"url": URL}, "headers": {"If-None-Match": "*"}}
    etag = ann.http.put(HOOK, **create).headers["ETag"]
    problem(ann.http.put(HOOK, **create), 412)
    wait_until(lambda: status_of(ann)["cursor"])
    assert ann.http.get(HOOK, headers={"If-None-Match": etag}).status_code == 304
    ann.ok("PUT", HOOK, {"url": URL, "delay_s": 5}, headers={"If-Match": etag})
    problem(ann.http.put(HOOK, json={"url": URL, "etag": etag}), 412)
    problem(ann.http.delete(HOOK, headers={"If-Match": etag}), 412)


KEY = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
REFUSED = [
    ({"url": None}, 400, "url"),
    ({"url": 7}, 400, "url"),
    ({"url": "http://127.0.0.1/"}, 400, "url"),
    ({"url": "https://127.0.0.2/"}, 403, "url"),
    ({"url": "https://shop.example/"}, 403, "url"),
    ({"url": URL + "x" * Settings.max_webhook_bytes}, 400, "url"),
    ({"ca": "ca.pem"}, 400, "ca"),
    ({"ca": KEY}, 400, "ca"),
    ({"subscription": "none"}, 404, None),
    ({"after": "yesterday"}, 400, "after"),
    ({"after": "0" * 32}, 409, "after"),
    ({"every_s": 60}, 400, "by"),
    ({"every_s": "60", "by": "id"}, 400, "every_s"),
    ({"every_s": True, "by": "id"}, 400, "every_s"),
    ({"by": "id"}, 400, "by"),
    ({"delay_s": -1}, 400, "delay_s"),
    ({"secret": "whsec_mine"}, 400, "secret"),
    ({"headers": {}}, 400, "headers"),
]


def test_a_faulty_webhook_is_refused_and_its_field_named(ann):
    for fields, status, field in REFUSED:
        refusal = problem(ann.http.put(HOOK, json={"url": URL, **fields}), status)
        assert refusal.get("field") == field, fields
    assert ann.ok("GET", "/v1/webhooks")["items"] == []


def test_an_identity_and_its_org_each_have_a_limit(common, org, ann):
    bob = common.caller("bob", org)
    for name in "abc":
        ann.ok("PUT", f"/v1/webhooks/{name}", {"url": URL})
    assert "you have 3" in problem(ann.http.put(HOOK, json={"url": URL}), 429)["detail"]
    bob.ok("PUT", "/v1/webhooks/a", {"url": URL})
    assert "your org has 4" in problem(bob.http.put(HOOK, json={"url": URL}), 429)["detail"]
    ann.ok("PUT", "/v1/webhooks/a", {"url": URL + "2"})
    assert ann.ok("GET", "/v1/usage")["quotas"]["max_org_webhooks"] == {"used": 4, "limit": 4}
    first = ann.ok("GET", "/v1/webhooks?limit=2")
    rest = ann.ok("GET", f"/v1/webhooks?after={first['next']}")
    assert [each["id"] for each in first["items"] + rest["items"]] == ["a", "b", "c"]
    bob.ok("DELETE", "/v1/webhooks/a")


def test_it_keeps_its_subscription_from_expiring_even_while_it_fails(common, ann, receivers):
    ann.subscribe([], "kept", ttl_s=600)
    receivers(common, is_up=False).put(ann, subscription="kept")
    ann.publish({})
    once(ann, state="retrying")
    ann.subscribe([], "kept", ttl_s=0.1)
    ann.subscribe([], "marker", ttl_s=1)
    wait_until(lambda: ann.http.get("/v1/subscriptions/marker").status_code == 404)
    ann.ok("GET", "/v1/subscriptions/kept")
    ann.ok("DELETE", HOOK)
    wait_until(lambda: ann.http.get("/v1/subscriptions/kept").status_code == 404)


@pytest.fixture
def tenant(common):
    with Tenant(common) as made:
        yield made


def test_the_command_and_the_client(tenant, receiver, tmp_path):
    client, ca = tenant.client(), tmp_path / "ca.pem"
    # As an editor on Windows saves it.
    ca.write_text("Zertifikat für den Shop\n" + receiver.ca, "utf-8-sig", newline="\r\n")
    flags = "--receiver-ca", ca, "--every", "1s", "--by", "id", "--create"
    done = tenant.run("webhook", "put", "erp", receiver.url, *flags)
    [put] = done.lines
    assert "You have no subscription" in done.stderr
    client.put_subscription("all")
    client.publish({"id": 1})
    assert receiver.next().verify(put["secret"])["events"][0]["data"] == {"id": 1}
    [listed] = client.list_webhooks(with_etag=True)
    assert (listed["id"], listed["every_s"], listed["by"]) == ("erp", 1, "id")
    again = client.put_webhook("erp", receiver.url, ca=receiver.ca, if_match=listed["etag"])
    assert (again["secret"], client.get_webhook("erp")["every_s"]) == (put["secret"], None)
    client.delete_webhook("erp", if_match=again["etag"])
    assert "no webhook with this id" in tenant.run("webhook", "get", "erp").error
