import itertools
import json
import re
import sys

import pytest
from click.testing import CliRunner

from pubsub_cli import bench as commands
from pubsub_loadgen import workloads
from pubsub_loadgen.engine import measure, single
from pubsub_loadgen.engine.errors import WrongAnswer
from pubsub_loadgen.engine.timing import QUICK

COLD = '[{"key": "cargo.temp", "op": "lt", "val": 0}]'
HUGE = '{"id": "huge", "filter": [{"key": "n", "op": "eq", "val": 18446744073709551617}]}'
EVENTS = """
{"cargo": {"temp": -3}, "n": 18446744073709551617}

[{"cargo": {"temp": 4}, "n": 18446744073709551616},
 {"cargo": [{"temp": -1}]}]
"""
# A matcher that forgets the first subscription of each message.
FAULT = """
import sys
sys.path += {roots!r}
from pubsub_matcher.session import Session
handle = Session.handle
Session.handle = lambda self, header, body: handle(
    self, header, body.partition(b"\\n")[2] if body.startswith(b'["subscription"') else body
)
"""


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(single, "FULL", QUICK._replace(warm_sweep_s=9, pass_s=0.001))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "subscriptions.ndjson").write_text(f"{COLD}\r\n{HUGE}\r\n[]", encoding="utf-8-sig")
    (tmp_path / "events.ndjson").write_text(EVENTS, encoding="utf-16")
    return tmp_path


def bench(*arguments):
    return CliRunner().invoke(commands.bench, list(map(str, arguments)), catch_exceptions=False)


def test_workload_writes_both_files(tmp_path):
    bench("workload", "fleet", tmp_path / "new", "--subscriptions", 9, "--events", 4, "--seed", 3)
    written = tuple(
        list(map(json.loads, (tmp_path / f"new/{stem}.ndjson").read_text().splitlines()))
        for stem in ("subscriptions", "events")
    )
    assert written == workloads.generate("fleet", 9, 4, 3)


@pytest.mark.processes
def test_engine_takes_any_filters_in_files_as_people_save_them(folder):
    figures = json.loads(bench("engine", folder, "--json").stdout)
    assert (figures["subscriptions"], figures["events"], figures["matches"]) == (3, 3, 6)
    assert (figures["checked_events"], figures["checked_matches"]) == (3, 6)
    assert figures["events_per_s"] > 0


@pytest.mark.processes
def test_engine_names_the_interpreter_that_ran(folder):
    assert "CPython" in bench("engine", folder, "--pypy", sys.executable).stdout


@pytest.mark.processes
def test_engine_fails_when_the_matcher_is_wrong(folder, monkeypatch):
    monkeypatch.setattr(measure, "_BOOTSTRAP", FAULT + measure._BOOTSTRAP)
    ran = bench("engine", folder, "--json", "--pypy", sys.executable)
    assert (ran.exit_code, ran.stdout) == (1, "")
    assert "differs from a plain scan: it missed subscription 1" in ran.stderr


@pytest.mark.parametrize(
    ("stem", "text", "complaint"),
    [
        ("subscriptions", '[]\n\n[{"key": "a", "op": "is", "val": 1}]', "line 3: filter[0].op"),
        ("subscriptions", '{"key": "a"}', "line 1: filter: a filter is a list"),
        ("subscriptions", "\n", "line 1: there is no filter"),
        ("events", '{}\n{"a": }', "line 2, column 7"),
        ("events", "{}\n7", "line 2: an event is a JSON object"),
        ("events", '{"a":' * 65 + "1" + "}" * 65, "line 1: this event nests over 64"),
        ("events", '{"a": "' + "x" * 2**19 + '"}', "line 1: this event has over"),
        ("events", None, "this file is missing"),
    ],
    ids=range(8),
)
def test_a_fault_in_a_file_is_placed(folder, stem, text, complaint):
    path = folder / f"{stem}.ndjson"
    path.unlink()
    if text is not None:
        path.write_text(text)
    ran = bench("engine", folder)
    assert ran.exit_code == 1
    assert f"{path}: {complaint}" in ran.stderr


@pytest.mark.processes
def test_all_goes_on_after_a_failure_and_then_fails(monkeypatch):
    def wrong(runtime, quick):
        raise WrongAnswer("it missed one")

    def sound(runtime, quick):
        return {"title": "T", "columns": ["Quick"], "rows": [[quick]], "targets": [], "plot": None}

    monkeypatch.setitem(commands._ENGINE_EXPERIMENTS, "growth", wrong)
    monkeypatch.setitem(commands._ENGINE_EXPERIMENTS, "churn", sound)
    ran = bench("all", "--quick", "--json", "--only", "growth", "--only", "churn")
    record = json.loads(ran.stdout)
    assert ran.exit_code == 1
    assert "growth: WrongAnswer: it missed one" in ran.stderr
    assert record["results"]["churn"]["rows"] == [[True]]
    assert record["machine"]["Enclave"].startswith("none")


@pytest.fixture
def counted_runs(monkeypatch):
    """Replaces three experiments with ones whose only figure is how many have run."""
    pytest.importorskip("matplotlib", reason="the extra `bench` is not installed")
    runs = itertools.count(1)

    def experiment(runtime, quick):
        row = [next(runs)]
        return {"title": f"Run {row}", "columns": ["N"], "rows": [row], "targets": [], "plot": None}

    for name in ("growth", "churn", "permissions"):
        monkeypatch.setitem(commands._ENGINE_EXPERIMENTS, name, experiment)


def saved_runs(folder):
    results = json.loads((folder / "results.json").read_bytes())["results"]
    return [(name, result["rows"][0][0]) for name, result in results.items()]


@pytest.mark.processes
def test_all_keeps_the_results_that_it_does_not_run_again(counted_runs, tmp_path):
    bench("all", "--out", tmp_path, "--only", "churn", "--only", "growth")
    bench("all", "--out", tmp_path, "--only", "growth")
    assert saved_runs(tmp_path) == [("growth", 3), ("churn", 1)]
    page = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert re.findall(r"## Run \[(\d)\]", page) == ["3", "1"]


@pytest.mark.processes
def test_all_does_not_mix_quick_results_with_full_ones(counted_runs, tmp_path):
    bench("all", "--out", tmp_path, "--only", "churn", "--quick")
    ran = bench("all", "--out", tmp_path, "--only", "growth")
    assert saved_runs(tmp_path) == [("growth", 2)]
    assert "Replacing the results" in ran.stderr


@pytest.mark.processes
def test_all_leaves_a_file_that_is_not_its_report_alone(counted_runs, tmp_path):
    (tmp_path / "results.json").write_text("[]")
    ran = bench("all", "--out", tmp_path, "--only", "churn")
    assert (ran.exit_code, (tmp_path / "results.json").read_text()) == (1, "[]")
    assert "move or delete it" in ran.stderr


@pytest.mark.processes
def test_a_former_name_runs_the_experiment_that_replaced_it(counted_runs):
    ran = bench("all", "--json", "--only", "policies", "--only", "customers")
    assert json.loads(ran.stdout)["results"].keys() == {"permissions"}
    assert set(commands._FORMER_NAMES.values()) <= set(commands._NAMES)


def test_release_needs_a_baseline():
    ran = bench("all", "--only", "release")
    assert ran.exit_code == 2
    assert "--baseline-python" in ran.stderr


@pytest.mark.processes
def test_release_runs_the_broker_of_the_baseline(tmp_path, monkeypatch):
    monkeypatch.setenv("PUBSUB_SGX_PYPY", sys.executable)  # In so short a run, a JIT only costs.
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\ntouch "$0.ran"\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    ran = bench("all", "--quick", "--json", "--only", "release", "--baseline-python", python)
    this, baseline = json.loads(ran.stdout)["results"]["release"]["rows"]
    assert min(this[1], baseline[1]) > 0
    assert (tmp_path / "python.ran").exists()
