"""ETags and conditional requests, on policies and subscriptions alike."""

import pytest

from support.broker import Broker, problem, wait_until
from support.edits import body_with, check_no_edit_is_lost
from support.in_process import run

STALE = '"0123"'


@pytest.fixture(params=["policies", "subscriptions"])
def kind(request):
    return request.param


@pytest.fixture
def ann(orgs):
    return orgs("ann", "acme")


def put(caller, kind, value, headers=None, item="x"):
    return caller.http.put(f"/v1/{kind}/{item}", json=body_with(kind, [value]), headers=headers)


def value_of(caller, kind, item="x"):
    return caller.ok("GET", f"/v1/{kind}/{item}")["filter"][0]["val"][0]


def test_of_overlapping_edits_one_succeeds(orgs, kind):
    check_no_edit_is_lost([orgs("ann", "acme") for _ in range(6)], kind)


def test_a_stale_edit_does_not_share_a_withdrawn_price_again(orgs):
    ann, bob, shop = orgs("ann", "acme"), orgs("bob", "acme"), orgs("app", "shop")
    ann.grant("p", group=f"org:{orgs.name('shop')}", fields=["id", "price"])
    read = bob.http.get("/v1/policies/p")
    ann.grant("p", **read.json() | {"fields": ["id"]})

    edited = read.json() | {"fields": ["id", "price", "eta"]}
    late = bob.http.put("/v1/policies/p", json=edited, headers={"If-Match": read.headers["ETag"]})

    assert problem(late, 412, "precondition_failed")["field"] == "If-Match"
    shop.subscribe()
    ann.publish({"id": 1, "price": 9, "eta": 3})
    assert shop.stream().data(1) == [{"id": 1}]
    assert len(ann.ok("GET", "/v1/audit")["items"]) == 2


def test_every_answer_has_the_etag_which_changes_with_the_content(ann, kind):
    made = ann.http.post(f"/v1/{kind}", json=body_with(kind, [1]))
    etag, item = made.headers["ETag"], made.json()["id"]
    for method in ("GET", "HEAD"):
        assert ann.http.request(method, made.headers["Location"]).headers["ETag"] == etag
    assert put(ann, kind, 1, item=item).headers["ETag"] == etag
    assert put(ann, kind, True, item=item).headers["ETag"] != etag


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_headers_are_read_as_rfc_9110_says(ann, kind, method):
    cases = [
        ([("If-Match", "{}")], None),
        ([("If-Match", "*")], None),
        ([("If-Match", ', "a,b" ,,W/"c",{},')], None),
        ([("If-Match", "{}"), ("If-Match", STALE)], None),
        ([("If-None-Match", STALE)], None),
        ([("If-Match", STALE)], 412),
        ([("If-Match", "W/{}")], 412),
        ([("If-Match", '"*"')], 412),
        ([("If-None-Match", "*")], 412),
        ([("If-None-Match", "W/{}")], 412),
        ([("If-Match", "{}"), ("If-None-Match", "{}")], 412),
        ([("If-Match", "")], 400),
        ([("If-Match", "0123")], 400),
        ([("If-Match", "*, {}")], 400),
        ([("If-Match", '"a" {}')], 400),
        ([("If-None-Match", '"open')], 400),
    ]
    for lines, refusal in cases:
        etag = put(ann, kind, "old").headers["ETag"]
        headers = [(name, value.format(etag)) for name, value in lines]
        body = body_with(kind, ["new"]) if method == "PUT" else None
        answer = ann.http.request(method, f"/v1/{kind}/x", json=body, headers=headers)
        if refusal is None:
            assert answer.is_success, lines
        else:
            assert problem(answer, refusal)["field"] == lines[-1][0]
            assert value_of(ann, kind) == "old"


def test_an_edit_does_not_bring_back_what_was_deleted(ann, kind):
    etag = put(ann, kind, 1, {"If-None-Match": "*"}).headers["ETag"]
    ann.ok("DELETE", f"/v1/{kind}/x", headers={"If-Match": etag})
    for wanted in (etag, "*"):
        problem(put(ann, kind, 2, {"If-Match": wanted}), 412)
        problem(ann.http.delete(f"/v1/{kind}/x", headers={"If-Match": wanted}), 404)
    assert ann.ok("GET", f"/v1/{kind}")["items"] == []


def test_a_read_can_be_conditional(ann, kind):
    etag, path = put(ann, kind, 1).headers["ETag"], f"/v1/{kind}/x"
    same = ann.http.get(path, headers={"If-None-Match": etag})
    assert (same.status_code, same.content, same.headers["ETag"]) == (304, b"", etag)
    assert ann.http.get(path, headers={"If-None-Match": STALE}).status_code == 200
    problem(ann.http.get(path, headers={"If-Match": STALE}), 412)


def test_a_listed_item_can_be_put_back_safely(ann, kind):
    etag, path = put(ann, kind, 1).headers["ETag"], f"/v1/{kind}/x"
    [plain] = ann.ok("GET", f"/v1/{kind}")["items"]
    [listed] = ann.ok("GET", f"/v1/{kind}?with_etag=true")["items"]
    assert listed == plain | {"etag": etag}

    edited = ann.http.put(f"{path}?with_etag=true", json=listed | body_with(kind, [2]))
    assert edited.json()["etag"] == edited.headers["ETag"] != etag
    assert problem(ann.http.put(path, json=listed), 412)["field"] == "etag"
    assert problem(ann.http.put(path, json=listed | {"etag": 7}), 400)["field"] == "etag"
    assert problem(ann.http.put(f"{path}2", json=plain), 400)["field"] == "id"
    assert problem(ann.http.get(f"{path}?with_etag=yes"), 400)["field"] == "with_etag"
    assert value_of(ann, kind) == 2
    assert ann.ok("PUT", path, plain) == plain


def test_one_failed_precondition_stops_a_whole_batch(ann):
    for item in "ab":
        put(ann, "subscriptions", "old", item=item)
    listed = ann.ok("GET", "/v1/subscriptions?with_etag=true")["items"]
    batch = {"subscriptions": [each | body_with("subscriptions", ["new"]) for each in listed]}
    put(ann, "subscriptions", "other", item="b")

    stale = ann.http.post("/v1/subscriptions:batch", json=batch)
    assert problem(stale, 412)["field"] == "subscriptions[1].etag"
    only_new = {"subscriptions": [{"filter": []}, {"id": "a", "filter": []}]}
    taken = ann.http.post("/v1/subscriptions:batch", json=only_new, headers={"If-None-Match": "*"})
    assert "subscriptions[1]" in problem(taken, 412)["detail"]
    assert len(ann.ok("GET", "/v1/subscriptions")["items"]) == 2
    assert value_of(ann, "subscriptions", "a") == "old"

    put(ann, "subscriptions", "old", item="b")
    assert ann.ok("POST", "/v1/subscriptions:batch", batch) == {"ids": ["a", "b"]}


def test_an_etag_tells_nothing_of_what_others_did(orgs, ann):
    other = orgs("bob", "other")
    before = put(ann, "subscriptions", 1).headers["ETag"]
    ann.ok("DELETE", "/v1/subscriptions/x")
    other.publish([{}] * 3)
    assert put(ann, "subscriptions", 1).headers["ETag"] == before
    guesses = [put(other, "subscriptions", 2, {"If-Match": each}) for each in (before, STALE)]
    assert problem(guesses[0], 412) == problem(guesses[1], 412)


def test_a_page_of_an_allowed_origin_may_use_the_headers(common, ann):
    origin = {"Origin": common.url}
    allowed = ann.http.options("/v1/policies/x", headers=origin).headers
    assert {"If-Match", "If-None-Match"} <= set(allowed["Access-Control-Allow-Headers"].split(", "))
    exposed = put(ann, "policies", 1, origin).headers["Access-Control-Expose-Headers"]
    assert "ETag" in exposed.split(", ")


def test_an_etag_outlasts_a_checkpoint_a_restart_and_a_restore(tmp_path):
    for name in ("first", "restored"):
        (tmp_path / name).mkdir()
    flags = "--matchers", "1", "--checkpoint-bytes", "50000"
    bodies = {
        "/v1/policies/x": body_with("policies", ["Köln", 2**70, 1.0]),
        "/v1/subscriptions/x": body_with("subscriptions", ["Köln", 2**70, 1.0]) | {"ttl_s": 600.0},
    }
    with Broker(tmp_path / "first", *flags) as first:
        credential = first.issue("ann", "acme", roles=["publish", "subscribe", "grant", "operator"])
        ann = first.caller_with(credential)
        etags = {path: ann.http.put(path, json=bodies[path]).headers["ETag"] for path in bodies}
        ann.publish({"bulk": "x" * 100_000})
        wait_until(lambda: ann.ok("GET", "/v1/log/checkpoint")["items"])
    restored = Broker(tmp_path / "restored", *flags)
    assert run("backup", tmp_path / "backup", "--dir", first.dir).status == 0
    assert run("restore", tmp_path / "backup", "--dir", restored.dir).status == 0
    with restored:
        ann = restored.caller_with(credential)
        for path, etag in etags.items():
            ann.ok("DELETE", path, headers={"If-Match": etag})
