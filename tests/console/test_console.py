import json
import os
import re
import signal
import subprocess

import pytest
from playwright.sync_api import expect

from support.broker import COMMAND, WAIT_S, wait_until
from support.cases import rule

HOSTILE = [
    "<img src=x onerror=alert(1)>",
    "</td></text><script>alert(2)</script>",
    '"><svg onload=alert(3)>',
    "&lt;b&gt; ${alert(4)}",
]


@pytest.fixture
def ann(broker, org, page):
    """Signed in to the console, and also a caller of the API."""
    token = broker.issue("ann", org, roles=("publish", "subscribe", "grant"), token=True)
    page.goto(f"{broker.url}/console/#token={token}")
    expect(label(page, "Stream")).to_have_text("Live")
    return broker.caller_with(token)


def label(page, text):
    return page.get_by_label(text, exact=True).locator("visible=true")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def alert(page):
    return page.get_by_role("alert")


def column(page, number):
    """The cells of one of the events' fields, newest first."""
    return label(page, "Events").locator(f"tbody td:nth-child({number + 2})")


def add_constraint(page, key, op, value):
    label(page, "Field").fill(key)
    label(page, "Operator").select_option(op)
    label(page, "Value").fill(value)
    button(page, "Add").click()


def write_filter(page, text):
    button(page, "Edit as JSON").click()
    label(page, "Filter as JSON").fill(text)
    button(page, "Apply").click()


def live_filter(page, caller):
    """That of the console's one subscription, once its stream is open."""
    expect(label(page, "Stream")).to_have_text("Live")

    def only():
        items = caller.ok("GET", "/v1/subscriptions")["items"]
        return len(items) == 1 and items

    return wait_until(only)[0]["filter"]


def test_signing_in_and_out(broker, org, page):
    page.goto(f"{broker.url}/console")
    expect(page.get_by_text("Native, not in an enclave")).to_be_visible()
    token = broker.issue("ann", org, token=True)
    for wrong, message in [("“quoted”", "not a token"), (token[:-4], "token")]:
        label(page, "Token").fill(wrong)
        button(page, "Sign in").click()
        expect(alert(page)).to_contain_text(message)

    label(page, "Token").fill(f" Bearer {token} ")
    button(page, "Sign in").click()
    expect(page.get_by_role("link")).to_have_text(["Events"])
    expect(label(page, "Stream")).to_have_text("Live")
    page.reload()
    expect(label(page, "Signed in as")).to_have_value(f"{org}/ann")
    caller = broker.caller_with(token)
    assert live_filter(page, caller) == []

    button(page, "Sign out").click()
    wait_until(lambda: not caller.ok("GET", "/v1/subscriptions")["items"])
    assert token not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")


def test_a_block_signs_out_and_clears_the_page(broker, org, page, ann):
    assert "token" not in page.url
    ann.publish({"note": "secret"})
    expect(column(page, 1)).to_have_text(["secret"])
    broker.caller("boss", org).ok("PUT", "/v1/blocks/ann")
    expect(alert(page)).to_contain_text("blocked")
    assert "secret" not in page.content()


def test_a_filter_is_explained_and_then_followed(page, ann):
    label(page, "Sample event").fill('{"temp": "9", "id": "007"}')
    add_constraint(page, "temp", "gt", "8,5")
    expect(alert(page)).to_contain_text("write a number like")
    add_constraint(page, "temp", "gt", "8")
    add_constraint(page, "id", "in", f'007, "a,b", {2**70}')
    expect(label(page, "Verdict")).to_have_text("The sample does not match")
    reasons = label(page, "Constraints").locator("small")
    expect(reasons).to_contain_text(["a number sent as text", "a value is equal"])
    label(page, "Sample event").fill('{"temp": 9, "id": "007"}')
    expect(label(page, "Verdict")).to_have_text("The sample matches")

    wanted = [rule("temp", "gt", 8), rule("id", "in", ["007", "a,b", 2**70])]
    assert live_filter(page, ann) == wanted
    ann.publish([{"id": "007", "temp": 9}, {"id": "007", "temp": 8}, {"id": 2**70, "temp": 10}])
    expect(column(page, 1)).to_have_text([str(2**70), '"007"'])
    column(page, 1).first.click()
    assert json.loads(label(page, "Sample event").input_value()) == {"id": 2**70, "temp": 10}

    label(page, "Sample event").fill("")  # To type another, which no event may get in the way of.
    ann.publish({"id": "a,b", "temp": 11})
    expect(column(page, 1).first).to_have_text("a,b")
    expect(label(page, "Sample event")).to_be_empty()


def test_a_filter_in_json(page, ann):
    label(page, "Sample event").fill('{"a": 1}')
    write_filter(page, '[{"key": "a", "key": "b"}]')
    expect(alert(page)).to_contain_text('the key "key" is repeated')
    either = {"or": [[rule("a", "eq", 2)], [{"not": [rule("b", "exists", True)]}]]}
    label(page, "Filter as JSON").fill(json.dumps(either))
    button(page, "Apply").click()
    expect(label(page, "Constraints").locator("small")).to_have_text(
        ["a branch matches", "no value is equal", re.compile("inner"), "the path has no value"]
    )
    write_filter(page, '[null, {"key": "a", "op": "within", "val": {"bbox": 1}}, {"or": [1]}]')
    expect(label(page, "Stream")).to_have_text("Stopped")
    expect(alert(page).last).to_contain_text("filter[0]")


def test_what_others_write_stays_text(page, ann):
    page.on("dialog", lambda dialog: pytest.fail(dialog.message))
    texts = [*HOSTILE, "a\u202eb\x1b[31m\u200b"]
    ann.publish(
        [
            {"id": text, "lat": 50 + n, "lon": 4, HOSTILE[0]: {"__proto__": text}}
            for n, text in enumerate(texts)
        ]
    )
    shown = [*HOSTILE[:2], json.dumps(HOSTILE[2]), HOSTILE[3], json.dumps(texts[-1])[1:-1]]
    expect(column(page, 1)).to_have_text(shown[::-1])
    expect(column(page, 4)).to_have_text(shown[::-1])
    expect(page.get_by_role("columnheader").last).to_have_text(f"{HOSTILE[0]}.__proto__")
    expect(page.locator(".mover text").first).to_have_text(HOSTILE[0][:20])

    add_constraint(page, HOSTILE[0], "eq", HOSTILE[1])
    expect(label(page, "Constraints")).to_contain_text(f'{HOSTILE[0]} = "{HOSTILE[1]}"')
    ann.grant("p", group="org:<img src=x onerror=alert(5)>")
    page.get_by_role("link", name="Policies").click()
    label(page, "Policies").get_by_text("Everyone in <img src=x onerror=alert(5)>").click()
    expect(label(page, "The partner's view")).to_contain_text(HOSTILE[0])
    assert page.locator("main :is(img, script, b, [onload], [onerror])").count() == 0


def test_events_of_any_shape_are_shown(page, ann):
    ann.publish(dict.fromkeys("abcd", 1))
    expect(column(page, 1)).to_have_text(["1"])
    vast = {"k" * 200_000: {str(n): 0 for n in range(25_000)}}
    ann.publish([{}, vast, {"other": [1]}])
    expect(column(page, 1)).to_have_text(['{"other":[1]}', '{"' + "k" * 198 + "…", "{}", "1"])


def corners(shape):
    """Three trucks on a diagonal, with their positions in this shape."""
    return [{"id": name, **shape(4 + n, 51 + n / 2)} for n, name in enumerate("abc")]


@pytest.mark.parametrize(
    ("tool", "trucks"),
    [
        ("Box", corners(lambda lon, lat: {"LAT": lat, "LON": lon})),
        ("Circle", corners(lambda lon, lat: {"gps": {"latitude": f"{lat}", "lng": f"{lon}"}})),
        ("Polygon", corners(lambda *at: {"at": {"type": "Point", "coordinates": at}})),
    ],
)
def test_a_drawn_geofence_lets_through_what_lies_inside_it(page, ann, tool, trucks):
    ann.publish(trucks)
    expect(page.locator(".mover text")).to_have_text(["a", "b", "c"])
    button(page, "Zoom out").click()
    button(page, tool).click()
    a, b, _ = (dot.bounding_box() for dot in page.locator(".mover circle").all())
    assert (a["x"] < b["x"], a["y"] > b["y"]) == (True, True), "north is up, and east is right"
    x, y = b["x"] + b["width"] / 2, b["y"] + b["height"] / 2
    if tool == "Polygon":
        for right, down in [(-30, 20), (30, 20), (0, -30), (-30, 20)]:
            page.mouse.click(x + right, y + down)
    else:
        page.mouse.move(*((x, y) if tool == "Circle" else (x - 20, y - 20)))
        page.mouse.down()
        page.mouse.move(x + 20, y + 20, steps=2)
        page.mouse.up()

    assert [each["op"] for each in live_filter(page, ann)] == ["within"]
    drawn = page.locator(".fence").bounding_box()
    assert drawn["x"] + drawn["width"] / 2 == pytest.approx(x, abs=3)
    assert 38 < drawn["width"] < 68
    ann.publish([*trucks, {**trucks[1], "id": "last"}])
    expect(column(page, 1)).to_have_text(["last", "b"])


def test_a_restart_of_the_broker_loses_and_repeats_nothing(broker, page, ann):
    ann.publish({"n": 1})
    expect(column(page, 1)).to_have_text(["1"])
    broker.stop()
    expect(label(page, "Stream")).to_have_text("Reconnecting")
    page.route("**/v1/tickets", lambda route: route.abort())
    broker.start()
    ann.publish({"n": 2})
    page.unroute("**/v1/tickets")
    expect(column(page, 1)).to_have_text(["2", "1"])

    (subscription,) = ann.ok("GET", "/v1/subscriptions")["items"]
    ann.ok("DELETE", f"/v1/subscriptions/{subscription['id']}")
    expect(label(page, "Stream")).to_have_text("Stopped")
    label(page, "Start").select_option("earliest")
    expect(label(page, "Stream")).to_have_text("Live")
    expect(column(page, 1)).to_have_text(["2", "1"])


def test_a_cursor_that_the_broker_refuses_stops_the_feed(page, ann):
    def lose_after_a_cursor_of_another_log(socket):
        if "after=" in socket.url:
            socket.connect_to_server()
        else:
            socket.send(json.dumps({"type": "ready", "cursor": "0" * 32}))
            socket.close(code=1012)

    page.route_web_socket(re.compile("/v1/stream"), lose_after_a_cursor_of_another_log)
    page.reload()
    expect(label(page, "Stream")).to_have_text("Stopped")
    expect(alert(page)).to_contain_text("another log")


def test_a_flood_is_counted_while_the_table_stays_short_or_paused(page, ann):
    button(page, "Pause").click()
    ann.publish([{"n": n} for n in range(5000)])
    expect(page.get_by_text("5,000 events received")).to_be_visible()
    expect(column(page, 1)).to_have_count(0)
    button(page, "Resume").click()
    expect(column(page, 1)).to_have_text([str(n) for n in range(4999, 4899, -1)])


def test_a_policy_is_made_previewed_and_deleted(page, ann):
    page.get_by_role("link", name="Policies").click()
    label(page, "Org").fill("bakery")
    label(page, "Groups").fill("customers")
    event = {"customer": "bakery", "price": 9, "items": [{"sku": "A", "cost": 3}]}
    page.get_by_label("If you published").fill(json.dumps(event))
    expect(label(page, "Outcome")).to_have_text("Gets nothing")

    label(page, "Id").fill("own-goods")
    label(page, "Who").fill("*/customers")
    # Typed but not added: to leave it out would open every customer's events.
    label(page, "Field").fill("customer")
    label(page, "Value").fill("subscriber.org")
    button(page, "Save").click()
    expect(alert(page)).to_contain_text("list the paths to show")
    label(page, "Paths").fill("customer\n items.sku \n")
    button(page, "Save").click()
    expect(label(page, "Outcome")).to_have_text("Gets it")
    stored = ann.ok("GET", "/v1/policies/own-goods")
    assert stored["filter"] == [{"key": "customer", "op": "eq", "ref": "subscriber.org"}]
    assert stored["fields"] == ["customer", "items.sku"]
    expect(label(page, "The partner's view").locator("tr")).to_have_text(
        ["customerbakeryshown", "price9hidden", 'items[{"sku":"A"}]in part']
    )

    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    expect(label(page, "Outcome")).to_have_text("Gets nothing")
    assert ann.ok("GET", "/v1/policies")["items"] == []


def test_an_edit_changes_only_what_was_edited_and_overwrites_nobody(page, ann):
    policy = {"group": "org:port ", "filter": [rule("n", "eq", 2**70 + 1)], "fields": [" a"]}
    stored = ann.grant("p", **policy, since="2020-01-01T00:00:00Z", until="2099-01-01T00:00:00Z")
    page.get_by_role("link", name="Policies").click()
    label(page, "Id").fill("p")
    label(page, "Who").fill("org:port")
    page.get_by_label("Which fields").select_option("all")
    button(page, "Save").click()
    expect(alert(page)).to_contain_text("has this id already")

    label(page, "Policies").get_by_role("button").click()
    page.get_by_label("Until").fill("2098-01-01T00:00:00Z")
    page.get_by_label("Published since").select_option(index=1)
    button(page, "Save").click()
    expect(page.get_by_text("Saved, with warnings")).to_be_visible()
    del stored["warnings"]
    assert ann.ok("GET", "/v1/policies/p") == {**stored, "until": "2098-01-01T00:00:00Z"}

    ann.ok("DELETE", "/v1/policies/p")
    button(page, "Save").click()
    expect(alert(page)).to_contain_text("deleted elsewhere")
    assert ann.ok("GET", "/v1/policies")["items"] == []


OWN = {"key": "customer", "op": "eq", "ref": "subscriber.org"}
CONTRACT = {
    "group": "partner:customer",
    "description": " Your goods,\r\n<b>a day late</b> ",
    "filter": [{"key": "id", "op": "eq", "ref": "partner.shipments"}],
    "fields": [
        "eta",
        '{"a": 1}',
        "note\nprice",
        {"path": "lat", "round": 0},
        {"path": "truck", "pseudonym": "trucks"},
        {"path": "load", "where": [OWN, rule("n", "eq", 2**70 + 1)], "fields": ["kg"]},
    ],
    "since": None,
    "expires": "2099-01-01 00:00+01",
    "delay_s": 1.5,
}


def open_only_policy(page):
    page.get_by_role("link", name="Policies").click()
    label(page, "Policies").get_by_role("button").click()


def save(page, caller):
    """Returns the policy that is then stored."""
    page.get_by_label("Published since").select_option("history")
    button(page, "Save").click()
    expect(page.get_by_text(re.compile("^Saved"))).to_be_visible()
    [stored] = caller.ok("GET", "/v1/policies")["items"]
    return stored


def test_a_contract_is_shown_as_it_is_stored(page, ann):
    ann.grant("p", **CONTRACT)
    open_only_policy(page)
    expect(label(page, "Policies").locator("span, small")).to_have_text(
        [
            "Your partners tagged customer",
            "1 constraint · 6 fields · delayed 1.5 s · expires 2099-01-01 00:00+01",
        ]
    )
    expect(label(page, "Constraints").locator("code")).to_have_text(["id = partner.shipments"])
    first, *others = label(page, "Paths").input_value().splitlines()
    assert [first, *map(json.loads, others)] == CONTRACT["fields"]
    expect(page.get_by_label("Description")).to_have_value(" Your goods,\n<b>a day late</b> ")
    expect(page.get_by_label("Expires")).to_have_value(CONTRACT["expires"])
    expect(page.get_by_label("Delay in seconds")).to_have_value("1.5")


def test_the_preview_of_a_contract_says_how_each_field_is_changed(page, ann):
    entry = {"tags": ["customer"], "values": {"shipments": ["P7"]}}
    ann.ok("PUT", "/v1/partners/bakery", entry)
    ann.grant("p", **CONTRACT)
    open_only_policy(page)
    label(page, "Org").fill("bakery")
    load = [{"customer": org, "n": 2**70 + 1, "kg": 5} for org in ("bakery", "dairy")]
    event = {"id": "P7", "eta": 9, "lat": 51.2, "truck": "t", "load": load}
    page.get_by_label("If you published").fill(json.dumps(event))
    expect(label(page, "The partner's view").locator("tr")).to_have_text(
        [
            "idP7hidden",
            "eta9shown",
            "lat51rounded",
            re.compile('^truck"?[0-9a-f]{32}"?pseudonym$'),
            'load[{"kg":5}]in part',
        ]
    )
    page.get_by_label("Seconds of delay asked for").fill("1")
    expect(page.get_by_text("Because no policy grants this event")).to_be_visible()
    ann.ok("PUT", "/v1/partners/bakery", {**entry, "suspended": True})
    page.get_by_label("Seconds of delay asked for").fill("2")
    expect(page.get_by_text("Because your org has suspended")).to_be_visible()


def test_a_save_keeps_every_term_of_a_contract_that_was_not_edited(page, ann):
    ann.grant("p", **CONTRACT)
    stored = ann.ok("GET", "/v1/policies/p")
    open_only_policy(page)
    assert save(page, ann) == stored

    lines = label(page, "Paths").input_value()
    label(page, "Paths").fill(f'{lines}\n{{"path": "lon",\n "round": 0}}')
    button(page, "Save").click()
    expect(alert(page)).to_contain_text("line 7 of the fields")
    label(page, "Paths").fill(f'{lines}\n {{"path": "lon", "round": 0}}')
    add_constraint(page, "gln", "eq", "partner.glns")
    stored["fields"].append({"path": "lon", "round": 0})
    stored["filter"].append({"key": "gln", "op": "eq", "ref": "partner.glns"})
    assert save(page, ann) == stored

    page.get_by_label("Delay in seconds").fill("1 day")
    button(page, "Save").click()
    expect(alert(page)).to_contain_text("give the delay in seconds")
    page.get_by_label("Delay in seconds").fill("60")
    page.get_by_label("Expires").fill("")
    del stored["expires"]
    assert save(page, ann) == {**stored, "delay_s": 60}


def test_a_new_policy_inherits_nothing_from_the_one_that_was_open(page, ann):
    ann.grant("p", **CONTRACT)
    open_only_policy(page)
    button(page, "New policy").click()
    ann.ok("DELETE", "/v1/policies/p")
    label(page, "Id").fill("q")
    label(page, "Who").fill("partner:*")
    expect(page.get_by_text("All your partners")).to_be_visible()
    label(page, "Paths").fill("eta")
    blank = {"filter": [], "since": None, "until": None}
    assert save(page, ann) == {"id": "q", "group": "partner:*", "fields": ["eta"], **blank}


def test_a_stale_form_neither_saves_over_nor_deletes_a_colleagues_edit(page, ann):
    ann.grant("p", group="org:port", fields=["id", "price"])
    page.get_by_role("link", name="Policies").click()
    label(page, "Policies").get_by_role("button").click()
    for _ in range(2):  # The second save needs the ETag that the first one gave.
        label(page, "Who").fill("org:port")
        button(page, "Save").click()
        expect(page.get_by_text("Saved", exact=True)).to_be_visible()
    narrowed = ann.grant("p", group="org:port", fields=["id"])
    page.once("dialog", lambda dialog: dialog.accept())
    for action in ("Delete", "Save"):
        with page.expect_response(lambda answer: answer.status == 412):
            button(page, action).click()
        expect(alert(page)).to_contain_text("changed or deleted elsewhere")
    assert ann.ok("GET", "/v1/policies/p") == narrowed


def test_warnings_are_shown_until_their_cause_is_gone(page, ann):
    add_constraint(page, "units[0].temp", "lt", "30")
    expect(label(page, "Warnings")).to_contain_text("filter[0].key: a bracket")
    write_filter(page, "[]")
    expect(label(page, "Warnings")).to_have_count(0)

    page.get_by_role("link", name="Policies").click()
    label(page, "Id").fill("p")
    label(page, "Who").fill("org:port")
    label(page, "Paths").fill("cargo.*")
    button(page, "Save").click()
    expect(page.get_by_text("Saved, with warnings")).to_be_visible()
    expect(label(page, "Warnings")).to_contain_text("fields[0]: a star")
    label(page, "Paths").fill("cargo")
    button(page, "Save").click()
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()
    expect(label(page, "Warnings")).to_have_count(0)

    ann.grant("p", group="*", filter=[{"key": "load.to", "op": "eq", "ref": "subscriber.org"}])
    label(page, "Org").fill("port")
    page.get_by_label("If you published").fill('{"load": [{"to": "port"}, {"to": "rival"}]}')
    expect(label(page, "Warnings of the preview")).to_contain_text("other elements")


def test_rates_are_summed_over_workers_and_survive_a_restart_of_one(broker, page):
    page.goto(f"{broker.url}/console/")
    texts = [
        "".join(f'pubsub_sgx_x_total{{worker="{n}"}} {v}\n' for n, v in enumerate(values))
        for values in (["1e+03", "500.0"], ["1010.0", "4.0"])
    ]
    script = """async ([first, second]) => {
        const { Reading } = await import("./metrics.js");
        return new Reading(second, 12).rate(new Reading(first, 10), "x_total");
    }"""
    assert page.evaluate(script, texts) == 7


def test_the_web_demo_as_each_party(page, tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    options = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "demo", "--web"], text=True, **options) as demo:
        try:
            page.goto(next(line for line in demo.stdout if line.startswith("file:")).strip())
            expect(page.locator(".mover")).to_have_count(12)
            expect(page.get_by_role("columnheader").last).to_have_text("consignments")

            label(page, "Signed in as").select_option("bakery/buyer")
            expect(page.locator(".mover")).to_have_count(3)
            expect(page.locator("th.path")).to_have_text(["truck", "lat", "lon", "consignments"])
            expect(column(page, 4).first).to_have_text(
                re.compile(r'^\[{"cargo":"(flour|sugar|yeast)"}\]$')
            )

            label(page, "Signed in as").select_option("port/gate")
            expect(page.locator("th.path")).to_have_text(["truck", "lat", "lon"])
            expect(column(page, 1).first).to_have_text(re.compile('^"?[0-9a-f]{32}"?$'))

            label(page, "Signed in as").select_option("cloud/operator")
            expect(page.get_by_role("link")).to_have_text(["Operations"])
            for rate in ("Published", "Delivered"):
                expect(label(page, rate)).to_have_text(re.compile(r"^[1-9][\d.]* /s$"))
            expect(label(page, "Open streams")).to_have_text("5")
            expect(label(page, "Mean time to disk")).to_have_text(re.compile(r"\d m?s$"))
            expect(label(page, "Stream lag")).to_have_text(re.compile(r"\d m?s$"))
            matcher = label(page, "Matchers").locator("tbody tr")
            expect(matcher).to_have_text(re.compile(r"^matcher-\d+active.*256[\d.]+ %$"))
        finally:
            demo.send_signal(signal.SIGTERM)
        assert (demo.wait(WAIT_S), demo.stderr.read()) == (0, "")
    assert list(tmp_path.iterdir()) == []
