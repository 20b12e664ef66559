"""examples/javascript, in Node and in a browser."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from support.broker import WAIT_S, Broker
from support.cases import ROOT, rule
from support.tools import tool

FOLDER = ROOT / "examples/javascript"
FIRST = '{"truck":"t2","temp":11}'


@pytest.fixture(scope="module")
def site():
    handler = partial(SimpleHTTPRequestHandler, directory=FOLDER)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def broker(tmp_path_factory, site):
    with Broker(tmp_path_factory.mktemp("examples"), "--origins", site) as running:
        yield running


def test_node_gets_each_event_once_across_a_restart(broker):
    token = broker.issue("desk", "node", token=True)
    desk = broker.caller_with(token)
    variables = {"PUBSUB_SGX_URL": broker.url, "PUBSUB_SGX_TOKEN": token}
    environment = {**os.environ, **variables, "NODE_EXTRA_CA_CERTS": str(broker.ca)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([tool("node"), FOLDER / "node.mjs"], env=environment, **pipes) as node:
        try:
            assert node.stdout.readline() == FIRST + "\n"
            broker.stop()
            broker.start()
            later = [{"temp": 9 + n, "note": "é😀\n" * 20_000} for n in range(3)]
            desk.publish(later)
            assert [json.loads(node.stdout.readline()) for _ in later] == later
            desk.ok("DELETE", "/v1/subscriptions/warm")
            rest, complaints = node.communicate(timeout=WAIT_S)
        finally:
            node.kill()
    assert (rest, node.returncode) == ("", 1)
    assert "the subscription is gone" in complaints


RENEWING = """
import { createInterface } from "node:readline";
import { Broker } from "./pubsub.mjs";

const tokens = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const broker = new Broker(process.argv[1], async () => {
  console.log("token?");
  return (await tokens.next()).value;
});
try {
  // Together, and too large to be sent before the first token is refused.
  await Promise.all([0, 1].map(() => broker.publish(Array(10).fill({ bulk: "x".repeat(3e5) }))));
  for await (const event of broker.events("s")) console.log(event.data.n);
} catch (error) {
  console.log(error.code);
  process.exit();
}
"""


@contextmanager
def renewing_node(broker, org):
    """Gives its output, and a function that answers its next call for a token."""
    command = [tool("node"), "--input-type=module", "--eval", RENEWING, broker.url]
    environment = {**os.environ, "NODE_EXTRA_CA_CERTS": str(broker.ca)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}

    def give_token(life_s):
        assert node.stdout.readline() == "token?\n"
        print(broker.issue("desk", org, token=True, valid_for_s=life_s), file=node.stdin)

    with subprocess.Popen(command, cwd=FOLDER, env=environment, **pipes) as node:
        try:
            yield node.stdout, give_token
        finally:
            node.kill()


def test_node_goes_on_with_new_tokens_until_a_block(broker):
    desk, admin = broker.caller("desk", "renewing"), broker.caller("admin", "renewing")
    desk.subscribe([rule("n", "exists", True)], "s")
    desk.publish({"n": 0})
    with renewing_node(broker, "renewing") as (output, give_token):
        give_token(-1)
        give_token(3)
        assert output.readline() == "0\n"
        give_token(3600)
        desk.publish({"n": 1})
        assert output.readline() == "1\n"
        admin.ok("PUT", "/v1/blocks/desk")
        give_token(3600)
        assert output.read() == "blocked\n"


def test_node_gives_up_on_a_second_dead_token(broker):
    with renewing_node(broker, "dead") as (output, give_token):
        give_token(-1)
        give_token(-1)
        assert output.read() == "credential_expired\n"


def test_a_page_of_another_origin(broker, site):
    desk, chromium = broker.caller("desk", "browser", token=True), tool("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(ignore_https_errors=True)
        page.goto(site)
        page.get_by_label("Broker").fill(broker.url)
        page.get_by_label("Token").fill(desk.headers["Authorization"].removeprefix("Bearer "))
        page.get_by_role("button").click()
        expect(page.locator("li")).to_have_text([FIRST], timeout=WAIT_S * 1000)
        desk.publish({"temp": 9, "truck": "<b>"})
        shown = [FIRST, '{"temp":9,"truck":"<b>"}']
        expect(page.locator("li")).to_have_text(shown, timeout=WAIT_S * 1000)

        # The browser's own reader of server-sent events, which cannot send a token.
        url = f"{broker.url}/v1/stream?ticket={desk.ok('POST', '/v1/tickets')['ticket']}"
        last_id, frame = page.evaluate(
            """url => new Promise((resolve, reject) => Object.assign(new EventSource(url), {
                onerror: reject,
                onmessage: m => m.data.includes("<b>") && resolve([m.lastEventId, m.data]),
            }))""",
            url,
        )
        assert json.loads(frame)["events"][-1]["cursor"] == last_id
        browser.close()
