"""The alert rules and the dashboard in monitoring/, held to promtool and to a real broker."""

import json
import re
import subprocess
import time

import pytest
import yaml

from support.broker import Broker, problem, wait_until
from support.cases import ROOT
from support.manual import manual
from support.metrics import Scrape
from support.tools import tool

RULES, CASES = ROOT / "monitoring/alerts.yml", ROOT / "monitoring/alerts.test.yml"
DASHBOARD = ROOT / "monitoring/dashboard.json"
ALERTS = [
    rule["alert"]
    for group in yaml.safe_load(RULES.read_text())["groups"]
    for rule in group["rules"]
]


def promtool(*arguments):
    done = subprocess.run([tool("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def is_healthy(scrape):
    is_up = all(map(scrape.total, ["log_up", "matching_up", "matcher_up"]))
    return is_up and scrape.series("log_free_bytes")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Of a healthy broker that has stored an event, and refused a request."""
    with Broker(tmp_path_factory.mktemp("alerts")) as broker:
        operator = broker.caller("prometheus", "ops", roles=["operator", "publish"])
        operator.publish({})
        problem(operator.http.get("/v1/policies"), 403)
        scrape = wait_until(lambda: is_healthy(now := Scrape(operator)) and now)
        return [sample for family in scrape.families for sample in family.samples]


def test_the_rules_pass_their_own_tests():
    promtool("check", "rules", RULES)
    promtool("test", "rules", CASES)


def test_each_alert_fires_in_a_test_and_the_manual_says_what_to_do():
    assert set(re.findall(r'alertname="(\w+)"', CASES.read_text())) == set(ALERTS)
    page = manual("monitoring")
    assert re.findall(r"^\| `(PubSub\w+)` \|", page, re.MULTILINE) == ALERTS


@pytest.mark.parametrize("file", [RULES, DASHBOARD], ids=lambda file: file.name)
def test_every_metric_that_is_named_is_one_that_a_broker_exposes(samples, file):
    named = set(re.findall(r"\bpubsub_\w+", file.read_text()))
    with_workers = {"pubsub_sgx_report_age_seconds"}  # tests/cluster/test_metrics.py finds it.
    assert len(named) > 20
    assert named - {each.name for each in samples} - with_workers == set()


def test_a_healthy_broker_fills_every_panel_and_raises_no_alert(samples, tmp_path):
    def series(sample):
        labels = {"job": "pubsub-sgx", "instance": "proxy", **sample.labels}
        selector = ", ".join(f"{name}={json.dumps(value)}" for name, value in labels.items())
        # In promtool's tests, it is 1970.
        value = sample.value - (time.time() if "_timestamp_" in sample.name else 0)
        return {"series": f"{sample.name}{{{selector}}}", "values": f"{value:f}x70"}

    def has_data(query, expected):
        query = query.replace("$job", "pubsub-sgx").replace("$__rate_interval", "5m")
        found = [{"labels": "{}", "value": 1}] if expected else []
        return {"expr": f"group({query})", "eval_time": "65m", "exp_samples": found}

    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    checks = [has_data("ALERTS", False), *(has_data(each, True) for each in queries)]
    case = {"interval": "1m", "input_series": [*map(series, samples)], "promql_expr_test": checks}
    file = tmp_path / "healthy.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [case]}))
    promtool("test", "rules", file)
