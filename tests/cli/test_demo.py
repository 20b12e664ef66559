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
    counts = dict(re.findall(r"(\w+) .* (\d+) of 12", result.stdout))
    assert counts == {"Dispatcher": "12", "Bakery": "4", "Brewery": "8", "Port": "3", "Rival": "0"}
    for customer, cargo in [("Bakery", "flour"), ("Brewery", "beer")]:
        assert re.search(rf'{customer} .*"truck-cde".*:\[{{"cargo":"{cargo}"}}\]', result.stdout)
    assert re.search(r'Port +{"truck":"[0-9a-f]{32}","lat":51.95,"lon":4.05}', result.stdout)
    assert re.search(r"matchers? on (PyPy|CPython)", result.stdout)
    assert "natively, not in an enclave" in result.stdout
    assert list(tmp_path.iterdir()) == []
    assert str(tmp_path) not in subprocess.check_output(["ps", "-Awwo", "args"], text=True)


@pytest.mark.processes
def test_a_leak_fails_the_demo(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setitem(story.POLICIES, "leak", {"group": "org:rival", "fields": ["lat"]})
    result = CliRunner().invoke(demo)
    assert result.exit_code == 1
    assert result.stderr.endswith("reached: Rival\n")


def with_members(**members):
    return lambda events: [{**event, **members} for event in events]


def with_trucks(*names):
    return lambda events: [
        {**event, "truck": name} for event, name in zip(events, names, strict=True)
    ]


FAULTS = {
    "lost": ("Port", lambda events: events[:-1]),
    "reordered": ("Port", lambda events: events[::-1]),
    "hidden field": ("Port", with_members(price=1)),
    "not rounded": ("Port", lambda events: [{**events[0], "lat": 51.9537}, *events[1:]]),
    "real names": ("Port", with_trucks("truck-abc", "truck-cde", "truck-cde")),
    "one pseudonym for two trucks": ("Port", with_members(truck="a" * 32)),
    "two pseudonyms for one truck": ("Port", with_trucks("a" * 32, "b" * 32, "c" * 32)),
    "another's goods": ("Bakery", with_members(consignments=[{"cargo": "beer"}])),
}


@pytest.mark.parametrize(("title", "fault"), FAULTS.values(), ids=FAULTS)
def test_any_departure_from_the_policies_is_noticed(title, fault):
    received = {party.title: party.due() for party in story.PARTIES}
    received["Port"] = with_trucks("a" * 32, "b" * 32, "b" * 32)(received["Port"])
    assert story.wrongly_served(received) == []
    received[title] = fault(received[title])
    assert story.wrongly_served(received) == [title]
