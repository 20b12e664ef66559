"""The TypeScript client, as installed from its tarball, in Node and in Chromium."""

import json
import re
import secrets
import socket
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from pubsub_loadgen.broker.server_process import free_ports
from support.broker import WAIT_S, Broker, wait_until
from support.cases import ROOT, rule
from support.manual import Shell, manual, script_of
from support.taps import Tap
from support.tools import tool
from support.webhooks import HOSTS

pytestmark = pytest.mark.processes

HERE = Path(__file__).parent
SOURCE = "proxy/pubsub_proxy/adapters/http/console/client"
SCENARIOS = re.findall(r"export async function (\w+)", (HERE / "project/scenarios.js").read_text())
ROLES = "publish", "subscribe", "grant", "admin"
BULK = "x" * 100_000
IN_PAGE = """async ([name, limitMs]) => Promise.race([
    (await import("./scenarios.js"))[name](host),
    new Promise((_, reject) => setTimeout(reject, limitMs, new Error("the scenario hangs"))),
])"""


@pytest.fixture(scope="module")
def site(project):
    handler = partial(SimpleHTTPRequestHandler, directory=project)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def broker(tmp_path_factory, site):
    flags = "--origins", site, "--anonymous", "--max-query-items", "3", *HOSTS
    with Broker(tmp_path_factory.mktemp("typescript"), *flags) as running:
        yield running


@pytest.fixture(scope="module")
def forgetful(tmp_path_factory, site):
    """A broker whose subscription `s` matches the events 0, which retention has dropped, and 1."""
    flags = "--origins", site, "--retention-bytes", str(1 << 20), "--min-retention-s", "1"
    with Broker(tmp_path_factory.mktemp("forgetful"), *flags) as running:
        desk = running.caller("desk", "acme")
        desk.subscribe([rule("n", "exists", True)], "s")
        desk.publish({"n": 0})

        def has_forgotten():
            desk.http.post("/v1/events", json={"bulk": BULK})  # It may be refused for a while.
            return not desk.ok("POST", "/v1/events:latest", {"by": "n"})["items"]

        wait_until(has_forgotten)
        wait_until(lambda: desk.http.post("/v1/events", json={"n": 1}).is_success)
        yield running


# Playwright holds the thread's event loop, so it must be gone before another module's tests run.
@pytest.fixture(scope="module")
def browser():
    executable = tool("chromium")
    with sync_playwright() as playwright:
        running = playwright.chromium.launch(executable_path=executable)
        yield running
        running.close()


@pytest.fixture
def page(browser, site):
    faults = []
    with browser.new_context(ignore_https_errors=True) as context:
        opened = context.new_page()
        opened.on("pageerror", lambda error: faults.append(error))
        opened.goto(site)
        yield opened
    assert faults == []


class Host:
    """What a scenario can ask of the test. Each scenario has an org of its own."""

    def __init__(self, broker, forgetful, tap, deaf):
        self._broker, self._forgetful, self._tap, self._deaf = broker, forgetful, tap, deaf
        self._org = f"org-{secrets.token_hex(4)}"
        self._desk = broker.caller("desk", self._org, token=True)

    def call(self, name, *arguments):
        return getattr(self, name)(*arguments)

    def url(self):
        return self._broker.url

    def tapped_url(self):
        return self._tap.url

    def closed_url(self):
        return f"https://127.0.0.1:{self._deaf.getsockname()[1]}"

    def token(self, life_s=3600, org_suffix=""):
        org = self._org + org_suffix
        return self._broker.issue("desk", org, roles=ROLES, token=True, valid_for_s=life_s)

    def forgetful(self):
        broker = self._forgetful
        return {"url": broker.url, "token": broker.issue("desk", "acme", token=True)}

    def stored_as_text(self, *keys):
        [event] = self._desk.ok("POST", "/v1/events:search", {"order": "newest", "limit": 1})[
            "items"
        ]
        return [repr(event["data"][key]) for key in keys]

    def publish_bulk(self, count):
        for first in range(0, count, 5):
            self._desk.publish([{"n": n, "bulk": BULK} for n in range(first, first + 5)])

    def block(self):
        self._broker.caller("admin", self._org, token=True).ok("PUT", "/v1/blocks/desk")

    def kill(self):
        self._broker.kill()

    def start(self):
        self._broker.start()

    def lose_next_answer(self):
        self._tap.lose_next_answer = True

    def cuts(self):
        return self._tap.cuts

    def freeze(self):
        self._tap.freeze()


@pytest.fixture
def host(broker, forgetful):
    with Tap(broker.port) as tap, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # It never listens.
        yield Host(broker, forgetful, tap, deaf)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_in_node(scenario, host, project, environment, broker, forgetful, tmp_path):
    (cas := tmp_path / "cas.pem").write_text(broker.ca.read_text() + forgetful.ca.read_text())
    options = {"cwd": project, "env": {**environment, "NODE_EXTRA_CA_CERTS": str(cas)}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(["node", "run.js", scenario], **options, **pipes) as node:
        (limit := threading.Timer(4 * WAIT_S, node.kill)).start()
        try:
            for line in node.stdout:
                print(json.dumps(host.call(*json.loads(line))), file=node.stdin)
            assert node.wait() == 0
        finally:
            limit.cancel()
            node.kill()


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_in_chromium(scenario, host, page):
    page.expose_function("host", host.call)
    page.evaluate(IN_PAGE, [scenario, 4 * WAIT_S * 1000])


def test_a_browsers_own_event_source_reads_a_stream_with_a_ticket(broker, page):
    desk = broker.caller("desk", "event-source")
    desk.subscribe([rule("x", "eq", 1)])
    cursor = desk.publish({"x": 1})["cursor"]
    read = """url => new Promise((resolve, reject) => Object.assign(new EventSource(url), {
        onerror: reject,
        onmessage: ({data, lastEventId}) => JSON.parse(data).events && resolve(lastEventId),
    }))"""
    ticket = desk.ok("POST", "/v1/tickets")["ticket"]
    assert page.evaluate(read, f"{broker.url}/v1/stream?ticket={ticket}") == cursor


def test_node_refuses_a_broker_of_another_ca_whatever_the_environment_says(
    run, project, broker, forgetful
):
    script = """import { Client } from "pubsub-sgx-client";
        const [url, ca] = process.argv.slice(1);
        console.log(await new Client(url, { ca }).whoami().catch(String));"""
    command = "node", "--input-type=module", "--eval", script, "--", broker.url
    said = run(project, *command, forgetful.ca.read_text(), NODE_TLS_REJECT_UNAUTHORIZED="0")
    assert said.startswith("UnavailableError: the broker's certificate is not trusted")


def test_the_broker_serves_the_files_of_the_tarball_which_needs_nothing_else(project, broker):
    [package] = (project / "node_modules").glob("[!.]*")
    files = list((package / SOURCE).glob("*.js"))
    assert "index.js" in [file.name for file in files]
    anyone = broker.caller_with()
    for file in files:
        assert anyone.http.get(f"/console/client/{file.name}").content == file.read_bytes()


@pytest.mark.parametrize(
    "arguments",
    [
        "--module nodenext --lib es2022,dom consumer.ts node_consumer.ts",
        "--module preserve --moduleResolution bundler --lib es2022,dom consumer.ts",
    ],
)
def test_a_strict_project_compiles_against_the_declarations(run, project, arguments):
    tsc = ROOT / "node_modules/.bin/tsc"
    run(project, tsc, "--strict", "--noEmit", "--target", "es2022", *arguments.split())


def test_the_manuals_first_example(tarball, environment, tmp_path):
    script = script_of(manual("typescript"))
    with Shell(
        tmp_path, free_ports(1)[0], TARBALL=str(tarball), npm_config_offline="true"
    ) as shell:
        shell.run(f'PATH="$PATH:{environment["PATH"]}"\n{script}')


def test_the_parts_that_need_no_broker(run):
    run(ROOT, "node", "--test", *sorted((HERE / "unit").glob("*.test.js")))
