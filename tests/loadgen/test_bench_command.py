import json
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
