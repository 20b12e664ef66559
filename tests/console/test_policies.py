"""The Policies page must never share more than the owner meant."""

import json
import re

import pytest
from playwright.sync_api import expect

from support.broker import wait_until
from support.cases import rule
from support.console import (
    HOSTILE,
    alert,
    both_browsers,
    button,
    check_accessibility,
    choose,
    dialog,
    fits_the_width,
    label,
    narrow,
    save,
    sign_in,
)

OWN = {"key": "customer", "op": "eq", "ref": "subscriber.org"}
LOAD = [{"customer": "bakery", "kg": 5, "cost": 1}, {"customer": "dairy", "kg": 7}]
EVENT = {"truck": "t7", "lat": 51.9537, "price": 910, "load": LOAD}


@pytest.fixture
def ann(broker, org):
    """The API, as the identity that signs in."""
    return broker.caller("ann", org, token=True)


@pytest.fixture
def open_page(page, broker, org):
    def open_page(policy_id=None, tab=page):
        at = "policies" if policy_id is None else f"policies?id={policy_id}"
        sign_in(tab, broker, org, "grant", "subscribe", at=at)
        expect(label(tab, "Share with")).to_be_visible()

    return open_page


def stored(caller, policy_id="p"):
    return caller.ok("GET", f"/v1/policies/{policy_id}")


def pick(page, policy_id):
    label(page, "Policies").get_by_role("button", name=re.compile(f"^{policy_id}\\b")).click()


def add_path(page, path):
    button(page, "Add a field by its path").click()
    page.keyboard.insert_text(path)


def history_of(broker, org, partner="port"):
    """What that org would get of the owner's events by replaying them now."""
    question = {"filter": [rule("$publisher", "eq", org)]}
    found = broker.caller("app", partner, token=True).ok("POST", "/v1/events:search", question)
    return [event["data"] for event in found["items"]]


@both_browsers
def test_a_policy_is_made_from_a_real_event_and_previewed_first(page, ann, open_page):
    ann.ok("PUT", "/v1/partners/bakery", {"tags": ["customer"]})
    ann.publish(EVENT, params={"topic": "trucks/t7"})
    open_page()
    label(page, "Id").fill("p")
    label(page, "Share with").select_option("tag")
    label(page, "Tag").fill("customer")
    for path in ("truck", "lat", "$topic", "load"):
        button(page, path).click()
    for row, kind in [(0, "pseudonym"), (1, "round"), (3, "where")]:
        label(page, "Show").nth(row).select_option(kind)
    label(page, "Pseudonym name").fill("trucks")
    button(label(page, "Which elements"), "Add a constraint").click()
    page.keyboard.insert_text("customer")
    label(page, "Compare with").select_option("subscriber.org")
    label(page, "Of each such element").select_option("some")
    button(page, "kg").click()
    label(page, "Expires").fill("2099-01-01")
    expect(label(page, "The subscriber's view").locator("tbody tr")).to_have_text(
        [
            re.compile('^truck"?[0-9a-f]{32}"?pseudonym$'),
            "lat51.95rounded",
            "price910hidden",
            'load[{"kg":5}]in part',
            "$topictrucks/t7shown",
        ]
    )
    expect(label(page, "Warnings")).to_contain_text("The topic is shown as it was published")
    check_accessibility(page)

    button(page, "Remove the field $topic").click()
    label(page, "Delay").fill("1.5")
    label(page, "Unit of the delay").select_option("minute")
    save(page)
    policy = stored(ann)
    assert policy.pop("since") is not None
    assert policy == {
        "id": "p",
        "group": "partner:customer",
        "filter": [],
        "fields": [
            {"path": "truck", "pseudonym": "trucks"},
            {"path": "lat", "round": 2},
            {"path": "load", "where": [OWN], "fields": ["kg"]},
        ],
        "until": None,
        "expires": "2099-01-01",
        "delay_s": 90,
    }


def test_a_start_that_lies_ahead_is_shown_and_kept(page, ann, open_page):
    ann.grant("p", group="org:port", fields=["lat", "lon", "price"], since="2099-06-01T00:00:00Z")
    open_page("p")
    expect(label(page, "Since").locator(":checked")).to_contain_text("2099-06-01 00:00:00 UTC")
    button(page, "Remove the field lon").click()
    save(page)
    add_path(page, "eta")
    button(page, "Save").click()
    expect(dialog(page).get_by_role("button")).to_have_text(["Save", "Cancel"])
    choose(page, "Save")
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()
    assert stored(ann)["fields"] == ["lat", "price", "eta"]
    assert stored(ann)["since"] == "2099-06-01T00:00:00Z"


def test_narrowing_keeps_unread_events_and_widening_asks(broker, org, page, ann, open_page):
    ann.grant("p", group="org:port", fields=["truck", "lat"])
    ann.publish(EVENT)
    open_page("p")
    button(page, "Remove the field lat").click()
    save(page)
    assert history_of(broker, org) == [{"truck": "t7"}]

    button(page, "lat").click()
    save(page, "Include history", asked="It shows lat")
    assert history_of(broker, org) == [{"truck": "t7", "lat": 51.9537}]
    button(page, "price").click()
    save(page, "From now on", asked="It shows price")
    assert history_of(broker, org) == []

    label(page, "Since").select_option("history")
    save(page, "Save", asked="It starts earlier")
    label(page, "Description").fill("Saved again")
    save(page)
    assert stored(ann)["since"] is None


def test_a_new_policy_is_a_fresh_form_and_a_ref_is_a_choice(page, ann, open_page):
    ann.grant("old", group="org:port", filter=[rule("customer", "nin", ["x"])], delay_s=60)
    open_page("old")
    expect(label(page, "Operator")).to_have_value("nin")
    button(page, "New policy").click()
    page.keyboard.insert_text("p")
    label(page, "Share with").select_option("partners")
    label(page, "Of each event").select_option("all")
    button(page, "Add a constraint").click()
    page.keyboard.insert_text("customer")
    label(page, "Value").fill("subscriber.org")
    button(page, "Save").click()
    expect(label(page, "Value")).to_be_focused()
    expect(label(page, "Value")).to_have_accessible_description(re.compile("plain text"))
    label(page, "Compare with").select_option("subscriber.org")
    save(page)
    blank = {"id": "p", "since": stored(ann)["since"], "until": None}
    assert stored(ann) == {**blank, "group": "partner:*", "filter": [OWN]}


def test_a_conflict_shows_both_versions_and_keeps_the_draft(page, ann, open_page):
    ann.grant("p", group="org:port", fields=["lat", "price"])
    open_page("p")
    open_page("p", other := page.context.new_page())
    button(other, "Remove the field price").click()
    save(other)
    page.bring_to_front()
    label(page, "Expires").fill("2099-01-01")
    button(page, "Save").click()
    expect(label(page, "Stored now")).to_have_text("Stored nowFieldslatExpiresNone")
    expect(label(page, "Yours")).to_have_text("YoursFieldslatpriceExpires2099-01-01")
    check_accessibility(page)
    choose(page, "Merge")
    save(page)
    both = stored(ann)
    assert (both["fields"], both["expires"]) == (["lat"], "2099-01-01")

    other.bring_to_front()
    button(other, "Delete").click()
    choose(other, "Delete")
    expect(label(other, "Stored now")).to_contain_text("2099-01-01")
    assert stored(ann) == both
    choose(other, "Show what is stored")
    button(other, "Delete").click()
    choose(other, "Delete")
    expect(other.get_by_text("No policies, so nothing is shared")).to_be_visible()

    page.bring_to_front()
    label(page, "Description").fill("Mine")
    button(page, "Save").click()
    expect(dialog(page)).to_contain_text("was deleted elsewhere")
    choose(page, "Keep mine")
    assert ann.ok("GET", "/v1/policies")["items"] == []
    save(page)
    assert stored(ann) == {**both, "description": "Mine"}


def test_warnings_show_before_saving(page, ann, open_page):
    ann.publish(EVENT)
    open_page()
    label(page, "Id").fill("p")
    label(page, "Org").fill("port")
    for path in ("id, lat, lon", "cargo.*"):
        add_path(page, path)
    label(page, "Until").fill("2020-01-01")
    expected = [
        "Until: It is no later than Since",
        "Which fields: “id, lat, lon”. A comma",
        "Which fields: “cargo.*”. A star",
        "Which fields: None of the sample events has “id, lat, lon”, “cargo.*”",
    ]
    expect(label(page, "Warnings").get_by_role("listitem")).to_contain_text(expected)
    button(page, "Save").click()
    expect(dialog(page).get_by_role("listitem")).to_contain_text(expected)
    page.keyboard.press("Enter")  # Cancel has the focus.
    expect(button(page, "Save")).to_be_focused()
    assert ann.ok("GET", "/v1/policies")["items"] == []


def test_errors_are_in_the_forms_words_and_mark_the_input(page, ann, open_page):
    ann.grant("taken", group="org:port")
    open_page()
    label(page, "Share with").select_option("own")
    add_path(page, "lat")
    for name, wrong, message, right in [
        ("Id", "a/b", "Use 1 to 128 letters", "taken"),
        ("Group", "*", "A name cannot hold", "ops"),
        ("Path", "a..b", "The path is invalid", "lat"),
        ("Until", "tomorrow", "This is not a time; write it like 2027-03-01", ""),
        ("Delay", "999999", "The broker keeps events for only", ""),
        ("Id", "taken", "There is such a policy already", "p"),
    ]:
        label(page, name).fill(wrong)
        button(page, "Save").click()
        expect(page.locator("[aria-invalid]:focus")).to_have_accessible_name(name)
        expect(label(page, name)).to_have_accessible_description(re.compile(f"^{message}"))
        expect(alert(page)).to_contain_text(message)
        label(page, name).fill(right)
    save(page)
    assert stored(ann, "taken")["group"] == "org:port"


def test_a_draft_outlives_other_policies_a_slow_save_and_other_pages(page, ann, open_page):
    for policy_id in "pq":
        ann.grant(policy_id, group="org:port")
    open_page("p")
    label(page, "Description").fill("First")
    pick(page, "q")
    expect(label(page, "Description")).to_have_value("")
    page.get_by_role("link", name="Partners").click()
    page.get_by_role("link", name="Policies").click()
    pick(page, "p")
    button(page, "Sign out").click()
    choose(page, "Cancel")

    held = []
    page.route("**/v1/policies/p?*", lambda route: held.append(route), times=1)
    button(page, "Save").click()
    wait_until(lambda: page.title() and held)  # Playwright runs handlers only during its own calls.
    expect(button(page, "New policy")).to_be_disabled()
    label(page, "Description").press("End")
    page.keyboard.type(", then")
    held[0].continue_()
    expect(button(page, "Save")).to_be_enabled()
    page.keyboard.type(" more")
    assert stored(ann)["description"] == "First"
    save(page)
    assert stored(ann)["description"] == "First, then more"

    page.route("**/v1/policies/p?*", lambda route: route.abort(), times=1)
    label(page, "Description").fill("Lost")
    button(page, "Save").click()
    expect(alert(page)).to_contain_text("may have taken effect")


def test_the_preview_uses_the_draft_and_the_register_and_says_what_it_assumes(page, ann, open_page):
    ann.ok("PUT", "/v1/partners/bakery", {"tags": ["customer"], "values": {"trucks": ["t7"]}})
    mine = {"key": "truck", "op": "eq", "ref": "partner.trucks"}
    ann.grant("p", group="partner:customer", filter=[mine], fields=["truck", "lat"])
    ann.grant("late", group="bakery/buyers", fields=["price"], delay_s=3600)
    open_page("p")
    label(page, "Sample event").fill(json.dumps(EVENT))
    expect(page.get_by_text("Granted by late, p.")).to_be_visible()
    expect(label(page, "Assumptions").get_by_role("listitem")).to_have_text(
        [
            "All saved policies count.",
            "bakery is a partner, tagged customer.",
            "It is taken to be in every group that your policies name for it: buyers.",
            "It is taken to ask for a delay of 1 hour.",
            "The event is published now.",
        ]
    )
    label(page, "Their groups").fill("drivers")
    button(page, "Remove the field lat").click()
    changes = label(page, "The subscriber's view").locator("td:last-child")
    expect(changes).to_have_text(["shown", "hidden", "hidden", "hidden"])
    label(page, "Tag").fill("")
    expect(page.get_by_text("Complete the form first. Who")).to_be_visible()
    expect(changes).to_have_count(0)
    label(page, "Tag").fill("carrier")
    label(page, "Subscriber's org").fill("bakery")
    expect(label(page, "Outcome")).to_have_text("Gets nothing")


def test_a_save_changes_only_what_was_edited_and_long_or_odd_text_stays_text(page, ann, open_page):
    long = ["x" * 300, "the end"]
    ann.grant(
        "p",
        group="org:port ",
        description=f" {HOSTILE[1]}\r\nsecond line ",
        filter=[rule("n", "EQ", 2**70 + 1), {"or": [[rule(HOSTILE[0], "in", long)]]}],
        fields=[" a", "note\nprice", {"path": "load", "where": [], "fields": ["kg"]}],
        since="20200101T000000Z",
        delay_s=0.1,
    )
    before = stored(ann)
    open_page("p")
    label(page, "Constraints").locator("summary").click()
    expect(label(page, "Constraints")).to_contain_text('x","the end"]', use_inner_text=True)
    label(page, "Until").fill("2098-01-01")
    save(page, "Save anyway", asked="A space at either end")
    assert stored(ann) == {**before, "until": "2098-01-01"}
    assert page.locator("main img, main script").count() == 0


def test_among_300_policies_by_keyboard_and_on_a_phone(page, ann, open_page):
    for n in range(300):
        ann.grant(f"p{n:03}", group=f"org:Port-{n}", fields=["lat", "lon"])
    open_page()
    expect(page.get_by_text("100 of 300")).to_be_visible()
    label(page, "Search policies").focus()
    for key in ("Tab", "Tab", "Tab"):
        page.keyboard.press(key)
    expect(label(page, "Id")).to_be_focused()

    label(page, "Search policies").fill("port-29")
    expect(page.get_by_text("11 of 11")).to_be_visible()
    for key in ("Tab", "End", "ArrowUp", "Enter", "Tab"):
        page.keyboard.press(key)
    expect(label(page, "Share with")).to_be_focused()
    expect(label(page, "Org")).to_have_value("Port-298")
    button(page, "Remove the field lon").press("Enter")
    expect(button(page, "Add a field by its path")).to_be_focused()

    narrow(page)
    button(page, "All policies").click()
    pick(page, "p291")
    expect(label(page, "Org")).to_have_value("Port-291")
    for each in (label(page, "Org"), label(page, "Connection"), button(page, "Save")):
        expect(each).to_be_in_viewport()
    button(page, "Add a constraint").click()
    assert min(label(page, each).bounding_box()["width"] for each in ("Field", "Value")) >= 150
    assert fits_the_width(page)
