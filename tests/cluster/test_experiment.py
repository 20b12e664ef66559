import json
import sys

from pubsub_loadgen.broker import cluster
from support.tools import tool


def test_the_experiment_sends_through_every_proxy(monkeypatch):
    tool("nats-server")
    monkeypatch.setenv("PUBSUB_SGX_PYPY", sys.executable)  # In so short a run, a JIT only costs.

    report = json.loads(json.dumps(cluster.proxies(True), allow_nan=False))

    assert {len(row) for row in report["rows"]} == {len(report["columns"])}
    requests = [row[2].split(" / ") for row in report["rows"]]
    assert [len(each) for each in requests] == [1, 3, 1, 3, 3]
    assert not any("0" in each for each in requests)
