from types import MappingProxyType

import pytest

from pubsub_schemas.strict_json import nesting
from pubsub_sgx import InputError
from pubsub_sgx._core.flat import flatten
from support.cases import read_lines, shared_file


@pytest.mark.parametrize(
    ("event", "flat"),
    [
        ({}, {}),
        ({"a": {"b": [0, {"c": None}]}, "d": 2**70}, {"a_b_0": 0, "a_b_1_c": None, "d": 2**70}),
        ({"a": {}, "b": [], "c": ""}, {"a": {}, "b": [], "c": ""}),
        ({"a": MappingProxyType({"b": (1,)})}, {"a_b_0": 1}),
    ],
)
def test_flatten(event, flat):
    assert flatten(event) == flat


@pytest.mark.parametrize(
    "event",
    [{"a": {"b": 1}, "a_b": 1}, {"a": [1], "a_0": 2}, {"": {"a": 1}, "a": 2}, {"": [1], "0": 2}],
)
def test_a_collision_is_refused(event):
    with pytest.raises(InputError, match="same flat key"):
        flatten(event)


def test_real_events_come_out_flat():
    for line in read_lines(shared_file("data/events_aws.jsonl")):
        assert nesting([value or None for value in flatten(line["event"]).values()]) == 1


@pytest.mark.processes
def test_publish_flattens_when_asked(connect, tenant):
    client, colliding = connect(), {"a": {"b": 1}, "a_b": 2}
    client.publish({"a": {"b": 1}}, flatten=True)
    with client.publisher(flatten=True) as publisher:
        publisher.publish({"a": [2]})
        with pytest.raises(InputError, match="same flat key"):
            publisher.publish(colliding)
    with pytest.raises(InputError, match="event 2: two fields"):
        client.publish([{}, colliding], flatten=True)
    assert tenant.visible() == [{"a_b": 1}, {"a_0": 2}]
