import os
import shutil
import sys

import pytest

from pubsub_loadgen import dataset
from pubsub_loadgen.engine.errors import WrongAnswer
from pubsub_loadgen.engine.measure import Runtime
from pubsub_loadgen.engine.timing import TimeBudget
from pubsub_loadgen.peers import rules, toolchains
from pubsub_loadgen.peers.experiments import EVENT_RULER, PEERS, QUAMINA, compare

RUNTIME = Runtime(sys.executable, os.environ)
BRIEF = TimeBudget(cold_sweep_s=9, warm_sweep_s=9, warm_rounds=0, rounds=3, pass_s=0.001, scan_s=0)


def where(*constraints):
    return [{"key": key, "op": op, "val": val} for key, op, val in constraints]


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def test_two_bounds_become_one_range():
    constraints = where(("x", "lt", 5), ("id", "eq", ""), ("x", "ge", 0), ("box", "prefix", "MS"))
    assert rules.for_event_ruler(constraints) == {
        "x": [{"numeric": [">=", 0, "<", 5]}],
        "id": [""],
        "box": [{"prefix": "MS"}],
    }


@pytest.mark.parametrize("translate", [rules.for_event_ruler, rules.for_quamina])
@pytest.mark.parametrize(
    "constraints",
    [
        [],
        [{"or": [[]]}],
        [{"key": "a", "op": "eq", "val": "x", "as": "lowercase"}],
        where(("a.b", "eq", "x")),
        where(("a", "eq", "x"), ("a", "eq", "y")),
        where(("a", "gt", 1), ("a", "ge", 2)),
        where(("a", "gt", 2), ("a", "lt", 1)),
        where(("a", "gt", "x")),
        where(("a", "suffix", "x")),
    ],
)
def test_a_filter_that_would_change_its_meaning_is_not_translated(translate, constraints):
    with pytest.raises(rules.Unavailable):
        translate(constraints)


@pytest.mark.processes
def test_peers_without_their_toolchains_are_skipped_with_the_reason(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(toolchains, "cache_folder", lambda: tmp_path)
    outcome = compare("t", dataset.generate("tracking", 5, 5), RUNTIME, BRIEF, PEERS)
    assert outcome.theirs == {}
    assert outcome.notes == [
        "- t: event-ruler was skipped: `java` is not on PATH.",
        "- t: Quamina was skipped: `go` is not on PATH.",
    ]


@pytest.mark.parametrize(
    ("peer", "workload"),
    [
        pytest.param(EVENT_RULER, "fleet", marks=needs("java", "javac", "mvn"), id="event-ruler"),
        pytest.param(QUAMINA, "tracking", marks=needs("go"), id="Quamina"),
    ],
)
@pytest.mark.processes
def test_a_peer_finds_the_matches_that_we_do(peer, workload):
    outcome = compare("t", dataset.generate(workload, 40, 60), RUNTIME, BRIEF, (peer,))
    assert "the same matches on each of 60 events" in outcome.notes[0]
    assert outcome.theirs[peer] > 0


@needs("go")
@pytest.mark.processes
def test_a_peer_that_counts_otherwise_fails_the_run():
    careless = QUAMINA._replace(translate=lambda constraints: {"type": ["position"]})
    with pytest.raises(WrongAnswer, match="and Quamina 40"):
        compare("t", dataset.generate("tracking", 40, 5), RUNTIME, BRIEF, (careless,))
