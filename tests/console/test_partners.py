"""The pages Partners and Access."""

import re

from playwright.sync_api import expect

from support.broker import problem
from support.console import (
    HOSTILE,
    button,
    check_accessibility,
    choose,
    fits_the_width,
    label,
    narrow,
    save,
    sign_in,
)
from support.enrolment import ask, enrol

GROUPS = ["partner:customer", "partner:gold", "partner:*", "org:shop-217", "org:shop-21", "*"]
GROUPS += ["shop-217/buyers", "user:shop-217/app", "*/buyers", "shop-217", "org:rival"]


def test_one_partner_among_hundreds_is_found_tagged_and_suspended(broker, org, page):
    owner = broker.caller("boss", org, token=True)
    for n in range(220):
        owner.ok(
            "PUT", f"/v1/partners/shop-{n}", {"tags": ["customer"], "values": {"id": [f"K{n}"]}}
        )
    for n, group in enumerate(GROUPS):
        owner.grant(f"p{n:02}", group=group, fields=["lat"], description=HOSTILE[0])

    def covering():
        return [each["id"] for each in owner.ok("GET", "/v1/policies?org=shop-217")["items"]]

    def entry():
        return owner.ok("GET", "/v1/partners/shop-217")

    sign_in(page, broker, org, "grant", at="partners")
    label(page, "Search partners").fill("k217")
    expect(page.get_by_text("1 of 1")).to_be_visible()
    label(page, "Partners").get_by_role("button").click()
    policies = label(page, "Its policies")
    expect(policies.get_by_role("link")).to_have_text(covering())

    label(page, "Tags").fill("gold")
    expect(policies.locator(".row").filter(has_text="when saved")).to_have_text(
        ["p00Ends when saved", "p01Starts when saved"]
    )
    button(page, "Suspend").click()
    choose(page, "Suspend")
    expect(button(page, "Resume")).to_be_focused()
    assert (entry()["suspended"], entry()["tags"]) == (True, ["customer"])

    label(page, "Values").fill('K217\n"7", 7')
    save(page)
    values = {"id": ["K217", "7", 7]}
    assert entry() == {"org": "shop-217", "tags": ["gold"], "values": values, "suspended": True}
    expect(policies.get_by_role("link")).to_have_text(covering())
    check_accessibility(page)

    policies.get_by_role("link", name="p01").click()
    expect(label(page, "Subscriber's org")).to_have_value("shop-217")
    label(page, "Sample event").fill('{"lat": 1}')
    expect(page.get_by_text("Your org has suspended")).to_be_visible()


def test_all_unregistered_orgs_are_suspended_as_one(broker, org, page):
    owner = sign_in(page, broker, org, "grant", at="partners")
    button(page, "New partner").click()
    label(page, "Org").fill("*")
    expect(label(page, "Tags")).to_have_count(0)
    label(page, "Suspend it from the start").check()
    save(page)
    expect(page.get_by_text("takes events only from the orgs in this list")).to_be_visible()
    assert owner.ok("GET", "/v1/partners/*")["suspended"] is True


def test_a_stale_form_lifts_no_suspension_and_holds_none_up(broker, org, page):
    narrow(page)
    owner = sign_in(page, broker, org, "grant", at="partners")
    button(page, "New partner").click()
    page.keyboard.insert_text(org)
    button(page, "Save").click()
    expect(label(page, "Org")).to_have_accessible_description(re.compile("own"))
    label(page, "Org").fill("shop")
    save(page)

    owner.ok("PUT", "/v1/partners/shop", {"suspended": True})
    label(page, "Tags").fill("gold")
    button(page, "Save").click()
    expect(label(page, "Stored now")).to_contain_text("SuspendedYes")
    choose(page, "Merge")
    save(page)
    assert owner.ok("GET", "/v1/partners/shop")["suspended"] is True
    assert fits_the_width(page)

    button(page, "Resume").click()
    choose(page, "Resume")
    label(page, "Tags").fill("gold, new")
    button(page, "Suspend").click()
    owner.ok("PUT", "/v1/partners/shop", {"tags": ["silver"]})
    choose(page, "Suspend")
    expect(button(page, "Resume")).to_be_visible()
    expect(label(page, "Tags")).to_have_value("silver, new")
    assert owner.ok("GET", "/v1/partners/shop")["suspended"] is True
    button(page, "Delete").click()
    choose(page, "Delete", asked="This lifts its suspension")
    expect(page.get_by_text("No partners yet")).to_be_visible()


def test_an_admin_invites_revokes_and_reads_the_trail(broker, org, page):
    sign_in(page, broker, org, "admin", "grant", "subscribe", at="access")

    def invite(name):
        label(page, "Name").fill(name)
        label(page, "subscribe").check()
        button(page, "Invite").click()
        return label(page, f"Code for {name}").input_value()

    withdrawn = invite("typo")
    button(page, "Withdraw").click()
    choose(page, "Revoke")
    code = invite("gate")
    problem(ask(broker.caller_with(None), withdrawn), 401, "revoked")
    gate = enrol(broker.caller_with(None), code)
    assert gate.ok("GET", "/v1/whoami")["roles"] == ["subscribe"]

    page.reload()
    button(page, "Revoke gate").click()
    choose(page, "Revoke")
    expect(label(page, "Credentials")).to_contain_text("Revoked")
    problem(gate.http.get("/v1/whoami"), 401, "revoked")
    rows = label(page, "Audit trail").locator("tbody tr")
    expect(rows).to_contain_text(["annRevoked", "gateIssued", "annMade", "annRevoked", "annMade"])
    label(page, "Search the audit trail").fill("TYPO")
    expect(rows).to_contain_text(["Made the invitation"])
    narrow(page)
    assert fits_the_width(page)
