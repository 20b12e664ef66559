"""Audit records, their chain of blocks, and what a restart keeps."""

import hashlib
import shutil

import pytest

from pubsub_edge.dataplane.blocks import Kind, Record
from pubsub_edge.dataplane.plane import Call, Status
from pubsub_edge.dataplane.rules import CALLS_MAX, RECORDS_MAX, Primitive, Rule, Term
from pubsub_edge.dataplane.sealing import FormatError
from support.edge import OWNER, Run, egress, ingress, public, refused

WATERMARK, BEFORE, EGRESS = 1, 2, 3
RULES = [
    ingress(2),
    Rule(Primitive.WATERMARK, 1),
    Rule(Primitive.BEFORE, 2, [0, WATERMARK], [Term()]),
    egress(BEFORE),
]


def record(kind, **fields):
    return Record(kind, 0, 0, 0, (), 0, 0, 0, 0, 0, 0, 0)._replace(**fields)


def test_every_step_is_recorded_in_a_chain_from_the_grant_to_the_stop(plane):
    run = Run(plane, RULES, pad_rows=8)
    header = {"sequence": 2**63 + 7, "sealed_ns": 10**18, "set_aside": 5, "waited_ms": 9}
    array = run.ingest([[-9, 1], [4, 2]], -3, **header)
    first = run.block()
    _, due = plane.run([Call(WATERMARK), Call(BEFORE, [array, 1])])
    with refused(Status.BAD_REFERENCE):
        run.release(0)
    last = run.block(EGRESS, due, stop=True)

    assert first.previous == hashlib.sha256(run.sealed_grant).digest()
    assert (first.number, last.number, last.previous, last.run) == (0, 1, first.hash, first.run)
    assert last.rows.tolist() == [[-9, 1]]
    records = first.records + last.records
    assert [each._replace(clock_us=0) for each in records] == [
        record(Kind.STARTED),
        record(Kind.INGESTED, array=1, rows=2, mark=-3, **header),
        record(Kind.RAN, subject=WATERMARK, array=2, mark=-3, rows=1),
        record(Kind.RAN, subject=BEFORE, array=3, inputs=(1, 2), rows=1),
        record(Kind.REFUSED, subject=Status.BAD_REFERENCE),
        record(Kind.EGRESSED, subject=EGRESS, inputs=(3,), rows=1),
        record(Kind.STOPPED),
    ]
    clocks = [each.clock_us for each in records]
    assert clocks == sorted(clocks)
    assert clocks[0] < clocks[-1]
    with refused(Status.NOT_READY):
        plane.emit()


def test_no_byte_of_a_block_can_be_altered(plane):
    run = Run(plane, RULES)
    sealed = plane.emit()
    for at in range(len(sealed)):
        with pytest.raises(FormatError):
            run.open(sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :])
        with pytest.raises(FormatError):
            run.open(sealed[:at])


def test_nothing_runs_that_cannot_be_recorded(plane):
    run, done = Run(plane, RULES[:2]), 0
    batch = run.seal([[1, 2]])
    for _ in range(RECORDS_MAX // CALLS_MAX - 1):
        done += len(plane.run([Call(WATERMARK)] * CALLS_MAX))
    with refused(Status.TRAIL_FULL) as refusal:
        plane.run([Call(WATERMARK)] * CALLS_MAX)
    with refused(Status.TRAIL_FULL):
        plane.ingest(batch)
    kinds = [each.kind for each in run.block(stop=True).records]
    assert kinds == [Kind.STARTED, *[Kind.RAN] * (done + len(refusal.value.done)), Kind.STOPPED]


def test_a_block_that_needs_a_larger_buffer_is_recorded_once(plane):
    run = Run(plane, [ingress(1), egress(0)])
    rows = [[n] for n in range(50_000)]
    block = run.block(1, run.ingest(rows))
    assert block.rows.tolist() == rows
    assert [each.kind for each in block.records] == [Kind.STARTED, Kind.INGESTED, Kind.EGRESSED]


def test_a_restart_keeps_the_keys_shows_in_the_trail_and_repeats_no_key(boot, tmp_path):
    storage, rolled_back = tmp_path / "storage", tmp_path / "rolled-back"
    with boot(storage) as plane:
        with refused(Status.NOT_READY):
            plane.start(bytes(200))
        first = Run(plane, RULES, serial=5)
        blocks = [first.block()]
    shutil.copytree(storage, rolled_back)
    for folder in (storage, rolled_back):
        with boot(folder) as plane:
            assert plane.enrol(public(OWNER)) == first.identity
            with refused(Status.OLD_GRANT):
                Run(plane, RULES, serial=4)
            plane.start(first.sealed_grant)
            blocks.append(first.open(plane.emit()))
    assert [block.runs for block in blocks] == [1, 2, 2]
    assert len({block.run for block in blocks}) == 3  # From which each run's key derives.
