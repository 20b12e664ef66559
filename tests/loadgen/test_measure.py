import os
import shutil
import sys
from dataclasses import replace

import pytest

from pubsub_loadgen import dataset
from pubsub_loadgen.engine import experiments
from pubsub_loadgen.engine.case import Case, Churn
from pubsub_loadgen.engine.errors import BenchError, WrongAnswer
from pubsub_loadgen.engine.measure import Runtime, check, measure
from pubsub_loadgen.engine.timing import TimeBudget
from pubsub_loadgen.report import tables
from pubsub_loadgen.scan import Delivery

RUNTIME = Runtime(sys.executable, os.environ)
BRIEF = TimeBudget(cold_sweep_s=9, warm_sweep_s=9, warm_rounds=0, rounds=3, pass_s=0.005, scan_s=9)


@pytest.mark.processes
def test_answers_are_checked_after_changes():
    still = Case.of_own_events(dataset.generate("fleet", 50, 40))
    spares = dataset.generate("fleet", 50, 0, seed=2).filters
    [found] = measure([(replace(still, churn=Churn(1000, spares)), RUNTIME)], BRIEF)
    assert found.swaps > 0
    assert found.checked_events == 40
    assert found.checked_matches == sum(found.counts) > 0


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ([], "missed subscription 4"),
        ([Delivery(0, ["4", "7"], {"a": 1})], "wrongly matched subscription 7"),
        ([Delivery(1, ["4"], {"a": 1})], "missed subscription 4 and wrongly matched"),
        ([Delivery(0, ["4", "4"], {"a": 1})], "repeated a match"),
        ([Delivery(0, ["4"], {"a": 1, "hidden": 2})], "showed other fields"),
    ],
)
def test_a_difference_is_named(given, fault):
    with pytest.raises(WrongAnswer, match=f"event 12 .*{fault}"):
        check(12, given, [Delivery(0, ["4"], {"a": 1})])


@pytest.mark.processes
def test_a_matcher_that_dies_is_reported():
    case = Case.of_own_events(dataset.generate("fleet", 5, 5))
    with pytest.raises(BenchError, match="stopped with status 1"):
        measure([(case, Runtime(shutil.which("false"), {}))], BRIEF)


@pytest.mark.parametrize("name", experiments.EXPERIMENTS)
@pytest.mark.processes
def test_each_experiment_gives_a_table_and_a_plot_of_its_columns(name, monkeypatch):
    monkeypatch.setattr(experiments, "QUICK", BRIEF._replace(scan_s=0.01))
    monkeypatch.setattr(experiments, "_scaled", lambda size, quick: size // 2000)
    result = experiments.EXPERIMENTS[name](RUNTIME, True)
    assert {len(row) for row in result["rows"]} == {len(result["columns"])}
    assert {result["plot"]["x"], *result["plot"]["y"]} <= set(result["columns"])
    assert all(target["name"] in tables.section(result) for target in result["targets"])
