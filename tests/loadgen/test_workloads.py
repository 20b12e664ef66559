import runpy
from pathlib import Path

import pytest

from pubsub_loadgen import workloads
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import Owner

REFERENCE = Path(__file__).resolve().parents[3] / "shared/workloads.py"


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference generator is not beside the repo")
@pytest.mark.parametrize("name", workloads.NAMES)
@pytest.mark.parametrize("size", [1, 120])
def test_every_draw_equals_the_reference_generators(name, size):
    reference = runpy.run_path(str(REFERENCE))
    assert workloads.generate(name, size, 50, 7) == reference["generate"](name, size, 50, 7)
    assert workloads.USUAL_SUBSCRIPTIONS[name] == reference["WORKLOADS"][name].usual_size


@pytest.mark.parametrize("name", workloads.NAMES)
def test_the_seed_decides_the_workload(name):
    first = workloads.generate(name, 5, 5, seed=1)
    assert workloads.generate(name, 5, 5, seed=1) == first
    assert workloads.generate(name, 5, 5, seed=2) != first


@pytest.mark.parametrize("name", workloads.NAMES)
@pytest.mark.parametrize("size", [20, 200])
def test_an_event_has_a_few_matches_at_any_size(name, size):
    documents, events = workloads.generate(name, size, 40)
    filters = [parse_filter(document) for document in documents]
    parties = Parties(Owner("a", "a"), Owner("a", "a"))
    found = sum(matches(each, event, parties) for each in filters for event in events)
    assert 0.2 < found / len(events) < 8


def test_a_workload_needs_a_subscription():
    with pytest.raises(ValueError, match="at least one"):
        workloads.generate("fleet", 0)
