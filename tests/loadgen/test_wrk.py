import json
import os
import re
import subprocess

import pytest
from click.testing import CliRunner

from pubsub_cli.main import cli
from pubsub_loadgen.workloads import generate
from support.broker import WAIT_S, Broker
from support.tools import tool

pytestmark = pytest.mark.processes

EVENTS = generate("fleet", subscriptions=10, events=6)[1]
CONNECTIONS = 2


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    tool("wrk")
    with Broker(tmp_path_factory.mktemp("wrk")) as running:
        yield running


@pytest.fixture
def wrk(broker, tmp_path):
    (tmp_path / "events.ndjson").write_text("".join(f"{json.dumps(e)}\n" for e in EVENTS))
    written = CliRunner().invoke(cli, ["bench", "wrk-script", str(tmp_path / "publish.lua")])
    assert written.exit_code == 0, written.output

    def run(token, *arguments):
        load = ["-t2", f"-c{CONNECTIONS}", "-d1s", "-s", "publish.lua"]
        return subprocess.run(
            [tool("wrk"), *load, f"https://127.0.0.1:{broker.port}", "--", *arguments],
            cwd=tmp_path,
            env={**os.environ, "PUBSUB_SGX_TOKEN": token},
            capture_output=True,
            text=True,
            timeout=WAIT_S,
        )

    return run


def test_what_wrk_publishes_reaches_a_subscriber(broker, wrk):
    publisher, subscriber = broker.caller("ops", "acme"), broker.caller("desk", "globex")
    publisher.grant("all", group="org:globex")
    subscriber.subscribe()

    done = wrk(broker.issue("wrk", "acme", token=True), "events.ndjson", "3")

    assert done.returncode == 0, done.stdout + done.stderr
    answered = int(re.search(r"Answered 200: (\d+)", done.stdout)[1])
    end = publisher.publish({"last": True})["cursor"]
    arrived = [event["data"] for event in subscriber.stream().until(end)]
    batches = [arrived[first : first + 3] for first in range(0, len(arrived), 3)]
    # wrk stops without waiting for the requests that are under way.
    assert answered <= len(batches) <= answered + CONNECTIONS
    assert all(batch in (EVENTS[:3], EVENTS[3:]) for batch in batches)
    assert all(event in arrived for event in EVENTS)


def test_refusals_are_counted_by_status(broker, wrk):
    done = wrk(broker.issue("wrk", "acme", roles=["subscribe"], token=True), "events.ndjson")
    requests = re.search(r"(\d+) requests in", done.stdout)[1]
    assert done.returncode == 1
    assert f"Answered 200: 0\nAnswered 403: {requests}\n" in done.stdout


@pytest.mark.parametrize(
    ("token", "arguments", "complaint"),
    [
        ("", ["events.ndjson"], "set PUBSUB_SGX_TOKEN"),
        ("token", [], "name a file"),
        ("token", ["missing.ndjson"], "No such file"),
        ("token", ["events.ndjson", "0"], "BATCH is"),
    ],
)
def test_a_wrong_call_says_what_is_missing(wrk, token, arguments, complaint):
    done = wrk(token, *arguments)
    assert done.returncode == 1
    assert complaint in done.stderr
