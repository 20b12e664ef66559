"""Drives the console in a browser, as its users would."""

import os
import subprocess

import pytest
from playwright.sync_api import expect

from support.cases import ROOT
from support.tools import tool

# Firefox is slow to start and to drive, so only the main stories run in it too.
both_browsers = pytest.mark.parametrize("engine", ["chromium", "firefox"], indirect=True)

HOSTILE = [
    "<img src=x onerror=alert(1)>",
    "</td></text><script>alert(2)</script>",
    '"><svg onload=alert(3)>',
    "&lt;b&gt; ${alert(4)}",
]

_AXE = ROOT / "node_modules/axe-core/axe.min.js"
_VIOLATIONS = """async () => {
    const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
    return violations.flatMap(({ id, nodes }) =>
        nodes.slice(0, 3).map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}"""


def sign_in(page, broker, org, *roles, name="ann", at="events", **more):
    """Opens the page `at`. Gives a caller of the API that has the same token."""
    token = broker.issue(name, org, roles=roles, token=True, **more)
    enter_token(page, f"{broker.url}/console/#{at}", token)
    expect(label(page, "Signed in as")).to_have_value(f"{org}/{name}")
    return broker.caller_with(token)


def enter_token(page, url, token):
    page.goto(url)
    label(page, "Token").fill(token)
    page.keyboard.press("Enter")


def label(within, text):
    return within.get_by_label(text, exact=True).locator("visible=true")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def alert(within):
    return within.get_by_role("alert")


def dialog(page):
    return page.get_by_role("dialog")


def choose(page, choice, asked=""):
    """Answers the dialog, which must have the text `asked`."""
    expect(dialog(page)).to_contain_text(asked)
    button(dialog(page), choice).click()


def save(page, choice=None, asked=""):
    """Saves an edited form. Without a `choice`, the page must not ask anything."""
    expect(button(page, "Discard changes")).to_be_visible()
    button(page, "Save").click()
    if choice:
        choose(page, choice, asked)
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()


def narrow(page):
    page.set_viewport_size({"width": 390, "height": 844})


def fits_the_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def check_accessibility(page):
    if not page.evaluate("'axe' in window"):
        tool("npm")  # It installs axe.
        page.evaluate(f"() => {{ {_AXE.read_text()} }}")
    assert page.evaluate(_VIOLATIONS) == []


def run_node(*arguments, stdin=None):
    environment = {**os.environ, "NO_COLOR": "1"}
    command = [tool("node"), *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
