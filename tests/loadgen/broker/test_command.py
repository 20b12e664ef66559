import json
import sys

import pytest
from click.testing import CliRunner

from pubsub_cli.main import cli
from pubsub_loadgen.broker import whole_path

SMALL = ["--subscriptions", "200", "--events", "300", "--seconds", "0.2", "--warm-up", "0"]


def bench(*flags):
    return CliRunner().invoke(cli, ["bench", "broker", *SMALL, *flags])


@pytest.mark.processes
def test_a_fixed_rate_is_reported_as_json():
    done = bench("--rate", "500", "--batch", "10", "--matchers", "2", "--json")
    assert done.exit_code == 0, done.output
    report = json.loads(done.stdout)
    assert 0 < report["deliveries_per_s"] < report["events_per_s"]
    assert report["scanned_events"] == 300
    assert 0 < report["latency"]["p50_ms"] <= report["latency"]["p99_9_ms"]
    memory = {each["process"]: each["resident_mib"] for each in report["processes"]}
    assert set(memory) == {"proxy", "matcher-0", "matcher-1", "load generator"}
    assert min(memory.values()) > 1


@pytest.mark.processes
def test_flat_out_is_reported_as_tables():
    done = bench("--workload", "wide", "--batch", "50", "--pypy", sys.executable)
    assert done.exit_code == 0, done.output
    for text in ("on CPython", "flat out", "| Events a second", "| matcher-0"):
        assert text in done.stdout


@pytest.mark.processes
def test_a_broker_that_withholds_matches_gives_no_figures(monkeypatch):
    narrower = {"group": "*", "filter": [{"key": "seq", "op": "ge", "val": 100}]}
    monkeypatch.setattr(whole_path, "_POLICY", narrower)
    done = bench("--pypy", sys.executable)
    assert (done.exit_code, done.stdout) == (1, "")
    assert "but a plain scan gives" in done.stderr


@pytest.mark.processes
def test_a_broker_that_cannot_start_says_why():
    done = bench("--pypy", "no-such-python")
    assert done.exit_code == 1
    assert "not a working Python" in done.stderr


@pytest.mark.parametrize("flags", [("--rate", "0"), ("--rate", "nan"), ("--batch", "5001")])
def test_a_load_out_of_range_is_refused(flags):
    done = bench(*flags)
    assert done.exit_code == 2
    assert flags[0] in done.stderr
