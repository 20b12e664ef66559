"""A control plane can count any call's rows, so a filter must see no aggregate of its choosing."""

import random
from itertools import product

import pytest

from pubsub_edge.dataplane.blocks import Kind
from pubsub_edge.dataplane.plane import Call, Status
from pubsub_edge.dataplane.rules import Primitive
from pubsub_edge.dataplane.sealing import BatchHeader
from pubsub_edge.planning.program import WATERMARK
from support.edge import refused
from support.gateway import site

pytestmark = pytest.mark.usefixtures("boot")

MERGE, SINCE, BEFORE = 2, 3, 4  # The rules that hold readings until the watermark passes them.


def definition(*steps):
    return {"name": "p", "time": {"field": "t", "unit": "s"}, "step": list(steps)}


def total(**options):
    return {"op": "reduce", "fields": {"a": "sum(a)"}, **options}


def test_a_reading_cannot_be_added_to_itself():
    """If held by an old watermark and let through by a new one, it would be summed again and again.
    The number of times that it takes to pass the filter would then give its value away."""
    threshold = {"op": "filter", "where": [{"key": "a", "op": "gt", "val": 1000}]}
    with site(definition(total(window="10s"), threshold)) as here:
        here.start()
        plane, batches = here.plane, here.seal([{"t": 1, "a": 77}])

        def call(rule, *inputs):
            return plane.run([Call(rule, inputs)])[0]

        def let_through(times):
            old_watermarks = [call(WATERMARK) for _ in range(times)]
            held = list(map(plane.ingest, batches))
            for old in old_watermarks:
                merged = call(MERGE, *held)
                held = [call(SINCE, merged, old)]
                call(BEFORE, merged, call(WATERMARK))

        with refused(Status.NOT_GRANTED):
            let_through(13)


@pytest.mark.parametrize(
    "steps",
    [
        [total(window="20s")],
        [total(window="30s", slide="10s")],
        [total(window="20s", fields={"a": "median(a)"})],
        [total(window="7s"), total(window="20s")],
        [total()],
    ],
    ids=["tumbling", "sliding", "median", "nested", "whole"],
)
def test_wherever_a_run_begins_it_gives_only_true_aggregates(steps):
    rng = random.Random(1)
    with site(definition(*steps), sensors=2, memory_bytes=2**16) as here:
        queues = [
            here.seal([{"t": t // 2, "a": rng.randrange(10**9)} for t in times], rng, sensor)
            for sensor, times in enumerate([range(120), range(1, 120, 2)])
        ]

        def results(firsts):
            blocks = []
            control = here.start(send=blocks.append)
            batches = [
                b for queue, first in zip(queues, firsts, strict=True) for b in queue[first:]
            ]
            for batch in sorted(batches, key=lambda each: BatchHeader.read(each).watermark):
                control.take(batch)
            control.stop()
            return {tuple(row) for block in blocks for row in here.verifier.open(block).rows}

        true, *later = map(results, product(*(range(len(queue)) for queue in queues)))
    assert true
    assert all(each <= true for each in later)
    assert any(later) == ("window" in steps[0])


def test_part_of_a_window_is_never_ranked():
    """The time that ranking takes shows the order of the readings."""
    with site(definition(total(fields={"a": "median(a)"})), memory_bytes=2**13) as here:
        blocks, rules = [], here.deployment.program.rules
        control = here.start(send=blocks.append)
        for batch in here.seal([{"t": t, "a": t} for t in range(34)])[2:]:
            control.take(batch)
        control.stop()
        records = [record for block in blocks for record in here.verifier.open(block).records]
    rows = {rules[each.subject].primitive: each.rows for each in records if each.kind is Kind.RAN}
    assert (rows[Primitive.SEGMENT], rows[Primitive.AGGREGATE]) == (2, 0)
