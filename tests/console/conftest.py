import secrets

import pytest
from playwright.sync_api import expect, sync_playwright

from support.broker import WAIT_S, Broker
from support.tools import tool

expect.set_options(timeout=WAIT_S * 1000)


# Playwright holds the thread's event loop, so it must be gone before another module's tests run.
@pytest.fixture(scope="module")
def browser():
    executable = tool("chromium")
    with sync_playwright() as playwright:
        running = playwright.chromium.launch(executable_path=executable)
        yield running
        running.close()


@pytest.fixture(scope="module")
def broker(browser, tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("console")) as running:
        yield running


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, a breach of the security policy, or an outside call."""
    faults = []
    with browser.new_context(
        ignore_https_errors=True, viewport={"width": 1280, "height": 800}
    ) as context:
        opened = context.new_page()
        opened.on("pageerror", faults.append)
        opened.on("console", lambda said: "Security Policy" in said.text and faults.append(said))
        own = ("https://localhost:", "https://127.0.0.1:", "file:")
        opened.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent))
        yield opened
    assert faults == []


@pytest.fixture
def org():
    return f"org-{secrets.token_hex(4)}"
