import json
import sys

import pytest

from pubsub_loadgen.broker import experiments
from support.tools import tool


@pytest.mark.parametrize("name", experiments.EXPERIMENTS)
def test_an_experiment_gives_a_table_of_measurements(name, monkeypatch):
    if name == "batches":
        tool("nats-server")
    tiny = experiments.QUICK._replace(
        subscriptions=200, events=200, streams=50, matchers=(1,), seconds=0.2, warm_up_s=0
    )
    monkeypatch.setattr(experiments, "QUICK", tiny)
    monkeypatch.setenv("PUBSUB_SGX_PYPY", sys.executable)  # In so short a run, a JIT only costs.

    report = json.loads(json.dumps(experiments.EXPERIMENTS[name](True), allow_nan=False))

    assert {len(row) for row in report["rows"]} == {len(report["columns"])}
    assert all(row[1] > 0 for row in report["rows"])
    if plot := report["plot"]:
        assert {plot["x"], *plot["y"]} <= set(report["columns"])
