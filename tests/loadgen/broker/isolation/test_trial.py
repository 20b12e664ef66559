import sys

import pytest
from click.testing import CliRunner

from pubsub_cli.main import cli
from pubsub_loadgen.broker.errors import run
from pubsub_loadgen.broker.isolation.scenario import Scenario
from pubsub_loadgen.broker.isolation.shapes.mqtt import MQTT
from pubsub_loadgen.broker.isolation.steps import (
    Call,
    Expire,
    Grant,
    Hold,
    Index,
    Open,
    Publish,
    Reindex,
    Repeat,
    Seek,
)
from pubsub_loadgen.broker.isolation.tenants import Incident
from pubsub_loadgen.broker.isolation.transports import TRANSPORTS
from pubsub_loadgen.broker.isolation.trial import Options, run_trial


@pytest.fixture(autouse=True)
def matchers_without_a_jit(monkeypatch):
    monkeypatch.setenv("PUBSUB_SGX_PYPY", sys.executable)


@pytest.mark.processes
def test_a_trial_checks_every_transport_and_tells_whose_refusal_is_a_fault():
    scenario = Scenario(
        "test",
        victims=tuple(Open(who=f"{name}/app", transport=name) for name in TRANSPORTS),
        setup=(Grant("own_view", "*", 2), Open(sharded=True)),
        load=(
            Publish("fields", 3, 4),
            Publish("fields", 2, 4, in_flight=2),
            *(Hold(shape, 1, 3) for shape in MQTT),
            Call("junk_after_events"),
            Publish("deep", 1, 100, who="shop/app"),
        ),
    )
    outcome = run(run_trial(scenario, Options(alone_s=0.1, load_s=0.1)))
    assert (outcome.published, outcome.undelivered, outcome.cut_short) == (5, 0, None)
    assert outcome.delivered == 5 * (len(TRANSPORTS) + 1)
    assert set(outcome.incidents) == {
        Incident("costly", "400 invalid_json", True),
        Incident("shop", "400 invalid_json", True),
    }
    assert outcome.faults == 1
    assert 0 < outcome.alone.p50_ms <= outcome.alone.max_ms
    assert min(peak.resident_mib for peak in outcome.usage.values()) > 1


@pytest.mark.processes
def test_every_shape_of_query_is_answered_while_indexes_come_and_go():
    shapes = "search", "search_page", "latest", "latest_of_every_event"
    shapes += "search_by_tags", "latest_by_tags"
    load = (*(Call(shape, size) for shape in shapes for size in (1, 2, 30)), Reindex("id"))
    setup = Publish("position", 50), Publish("tags", 5, 1000), Index("tags")
    scenario = Scenario("test", setup=setup, load=load)
    outcome = run(run_trial(scenario, Options(alone_s=0.1, load_s=0.1)))
    assert (dict(outcome.incidents), outcome.cut_short) == ({}, None)


@pytest.mark.processes
def test_the_steps_that_use_contracts_are_taken_and_change_no_delivery():
    requests = "erasure", "new_partner", "replace_partner", "suspension", "access_audit"
    scenario = Scenario(
        "test",
        victims=(Open(who="shop/app"),),
        setup=(Grant("many_wheres", "org:shop", 1, 3), Publish("items", 5, 2)),
        load=(
            *map(Call, requests),
            Expire("org:shop", 3),
            Open(2, delayed=True, throttled=True),
            Seek(),
        ),
    )
    outcome = run(run_trial(scenario, Options(alone_s=0.1, load_s=0.1)))
    assert (outcome.delivered, outcome.undelivered, outcome.incidents) == (5 * 3, 0, {})


@pytest.mark.processes
def test_a_trial_ends_at_its_time_limit():
    scenario = Scenario("test", load=(Repeat(Call("whoami"), pause_s=0.1),))
    outcome = run(run_trial(scenario, Options(alone_s=0.1, load_s=3600, limit_s=1)))
    assert outcome.describe_costly().startswith("out of time")


def test_the_command_shows_a_seed_and_names_the_cases_for_a_typo():
    shown = CliRunner().invoke(cli, ["bench", "isolation", "7.30", "--show"])
    assert shown.stdout.startswith("pubsub-sgx bench isolation 7.30\n")
    typo = CliRunner().invoke(cli, ["bench", "isolation", "many_view"])
    assert typo.exit_code == 2
    assert "many_views" in typo.stderr
