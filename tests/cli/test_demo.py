import os
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from pubsub_cli.demo import demo, story


@pytest.mark.processes
def test_the_story_is_told_and_nothing_is_left_behind(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path), "COLUMNS": "120", "PUBSUB_SGX_PORT": "x"}
    result = subprocess.run(
        [sys.executable, "-m", "pubsub_cli", "demo"],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    counts = re.findall(r"(Dispatcher|Customer|Port|Rival) .* (\d+) of 12", result.stdout)
    assert counts == [("Dispatcher", "12"), ("Customer", "4"), ("Port", "3"), ("Rival", "0")]
    assert re.search(r"matchers? on (PyPy|CPython)", result.stdout)
    assert "natively, not in an enclave" in result.stdout
    assert list(tmp_path.iterdir()) == []
    assert str(tmp_path) not in subprocess.check_output(["ps", "-Awwo", "args"], text=True)


@pytest.mark.processes
def test_a_leak_fails_the_demo(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setitem(story.POLICIES, "leak", {"group": "org:rival", "fields": ["price"]})
    result = CliRunner().invoke(demo)
    assert result.exit_code == 1
    assert result.stderr.endswith("reached: Rival\n")


@pytest.mark.parametrize(
    "fault",
    [
        lambda events: events[:-1],
        lambda events: events[::-1],
        lambda events: [{**event, "price": 1} for event in events],
    ],
    ids=["lost", "reordered", "hidden field"],
)
def test_any_departure_from_the_policies_is_noticed(fault):
    received = {party.title: party.due() for party in story.PARTIES}
    assert story.wrongly_served(received) == []
    received["Port"] = fault(received["Port"])
    assert story.wrongly_served(received) == ["Port"]
