"""The fixed budget, back-pressure, and hints."""

import random
from operator import itemgetter

from pubsub_edge.dataplane.plane import Call, Command, Refused, Status
from pubsub_edge.dataplane.rules import ARRAYS_MAX, Aggregate, Primitive, Rule, Term
from support.edge import Run, egress, ingress, refused

COPY, EGRESS = 1, 2
RULES = [ingress(1), Rule(Primitive.CONCATENATE, 1, [0]), egress(COPY)]


def test_a_batch_waits_while_memory_is_short_and_a_watermark_does_not(plane):
    run = Run(plane, RULES, memory_bytes=8000, ingress_bytes=1600, sensors=2)
    rows = [[n] for n in range(100)]
    batches = [run.ingest(rows), run.ingest(rows)]
    waiting = run.seal(rows)
    with refused(Status.MEMORY_FULL):
        plane.ingest(waiting)
    batches.append(run.ingest([], watermark=5, sensor=1))
    assert run.results(run.call(COPY, *batches, release=[0])) == rows * 2
    assert run.results(run.call(COPY, plane.ingest(waiting))) == rows


def test_a_batch_that_could_never_fit_is_not_told_to_wait(plane):
    run = Run(plane, RULES, memory_bytes=8000, ingress_bytes=1600)
    with refused(Status.TOO_LARGE):
        run.ingest([[0]] * 201)


def test_a_call_that_outgrows_the_budget_keeps_its_input_and_the_trail_can_still_leave(plane):
    sizes = {"memory_bytes": 8000, "ingress_bytes": 4000}
    run = Run(plane, [ingress(1), Rule(Primitive.SEGMENT, 1, [0], [Term(x=2**60, y=1)])], **sizes)
    array = run.ingest([[3]] * 500)
    with refused(Status.MEMORY_FULL):
        run.call(1, array, release=[0])
    assert run.block().records[-1].subject == Status.MEMORY_FULL
    run.release(array)


def test_results_that_outgrow_the_budget_can_leave_after_a_release(plane):
    run = Run(plane, RULES, memory_bytes=8000, ingress_bytes=4000)
    array = run.ingest([[3]] * 400)
    copy = run.call(COPY, array)
    with refused(Status.MEMORY_FULL):
        plane.emit(EGRESS, copy)
    assert run.block().records[-1].subject == Status.MEMORY_FULL
    run.release(array)
    assert run.results(copy) == [[3]] * 400


def test_what_fits_does_not_show_whether_readings_are_in_order(plane):
    rules = [ingress(2), Rule(Primitive.AGGREGATE, 1, [0], [Term(Aggregate.MEDIAN, 1)])]

    def fits(values, memory_bytes):
        run = Run(plane, rules, memory_bytes=memory_bytes, ingress_bytes=memory_bytes // 2)
        array = run.ingest([[0, value] for value in values])
        status, _ = plane.invoke(Command.RUN, Call(1, [array]).pack())
        return status is Status.OK

    for values in (range(100), range(100, 0, -1)):
        assert [fits(values, size) for size in (4000, 5600)] == [False, True]


def test_the_number_of_arrays_is_bounded(plane):
    run, arrays = Run(plane, RULES[:2]), []
    while len(arrays) < ARRAYS_MAX:
        arrays += plane.run([Call(COPY, after=arrays[0] if arrays else 0)] * 128)
        plane.emit()
    with refused(Status.MEMORY_FULL):
        run.call(COPY)
    run.release(arrays[500])
    run.call(COPY)


def outcomes(plane, hint):
    """The same seeded work in a small budget, with hints from `hint(the live arrays)`."""
    rules = [ingress(1), Rule(Primitive.SORT, 1, [0], [Term()]), egress(1)]
    run = Run(plane, rules, memory_bytes=20_000, ingress_bytes=10_000)
    rng, unneeded, seen = random.Random(1), [], []

    def with_room(action, *arguments, **options):
        while True:
            try:
                return action(*arguments, **options)
            except Refused as refusal:
                seen.append((len(unneeded), refusal.status))
                run.release(unneeded.pop(rng.randrange(len(unneeded))))

    for _ in range(50):
        rows = [[rng.randrange(1000)] for _ in range(rng.randrange(400))]
        batch = with_room(plane.ingest, run.seal(rows))
        output = with_room(run.call, 1, batch, after=hint([*unneeded, batch]))
        unneeded.append(batch)
        assert with_room(run.block, 2, output).rows.tolist() == sorted(rows)
        unneeded.append(output)
    return seen


def test_hints_change_neither_results_nor_what_fits(plane):
    unhinted = outcomes(plane, lambda _: 0)
    assert {status for _, status in unhinted} == {Status.MEMORY_FULL}
    for hint in (itemgetter(0), itemgetter(-1), random.Random(2).choice, lambda _: 2**64 - 1):
        assert outcomes(plane, hint) == unhinted
