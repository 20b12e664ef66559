"""Whatever a compromised control plane does, the data plane refuses it or the verifier names it."""

import io
import random
import struct
from copy import deepcopy
from dataclasses import replace
from shutil import copytree

import pytest

from pubsub_edge import sealer
from pubsub_edge.dataplane.native import Native
from pubsub_edge.dataplane.plane import Call, DataPlane, Refused, Status
from pubsub_edge.dataplane.rules import END, Primitive
from pubsub_edge.dataplane.sealing import FormatError
from pubsub_edge.planning.program import WATERMARK
from pubsub_edge.trail import entry, missed_deadlines, replay_trail
from pubsub_edge.verifier import Fault, Verifier
from pubsub_pipelines import PipelineError
from pubsub_pipelines._columns.batch import Batch
from support.edge import refused
from support.gateway import OWNER, SENSORS, Site
from support.pipelines import NOW_NS

DEFINITION = {
    "name": "p",
    "time": {"field": "t", "unit": "s"},
    "step": [
        {"op": "filter", "where": [{"key": "a", "op": "gt", "val": 0}]},
        {"op": "reduce", "window": "20s", "fields": {"sum": "sum(a)"}},
    ],
}
SUMS = [20] * 8


@pytest.fixture
def here(boot, tmp_path):
    with Native(tmp_path / "storage") as plane:
        yield Site(plane, DEFINITION, memory_bytes=2**13)


@pytest.fixture
def batches(here):
    """Each has 16 readings, one for each second."""
    return here.seal([{"t": t, "a": 1} for t in range(160)])


class Meddler(DataPlane):
    """Sees all that crosses the boundary, and may rewrite each request's calls."""

    def __init__(self, plane, change=lambda calls: calls):
        self.plane, self.change, self.seen = plane, change, []

    def invoke(self, command, request):
        status, answer = self.plane.invoke(command, request)
        self.seen += [request, answer]
        return status, answer

    def run(self, calls):
        return super().run(self.change(list(calls)))

    def close(self):
        pass


def sums(here):
    return [result["sum"] for result in here.results]


def feed(control, batches):
    for batch in batches:
        control.take(batch)
        control.run_round()


def rule_of(here, primitive):
    return [rule.primitive for rule in here.deployment.program.rules].index(primitive)


def test_an_honest_gateway_has_no_finding(here, batches):
    here.run(batches)
    assert sums(here) == SUMS
    assert not any(each.findings for each in here.verified)
    assert here.verifier.progress.delivered == END


@pytest.mark.parametrize("number", [0, 1, 3], ids=["old", "repeated", "after a dropped one"])
def test_a_batch_out_of_turn_is_refused_and_named(here, batches, number):
    control = here.start()
    feed(control, batches[:2])
    with pytest.raises(Refused, match="not the sensor's next batch"):
        control.take(batches[number])
    feed(control, batches[2:])
    assert sums(here) == SUMS
    [finding] = (finding for each in here.verified for finding in each.findings)
    assert "run 1, block 3: the data plane refused a call, as it is not the sensor's" in finding


def test_an_altered_batch_is_refused(here, batches):
    with pytest.raises(Refused, match="altered"):
        here.start().take(batches[0][:-20] + bytes([batches[0][-20] ^ 1]) + batches[0][-19:])


def test_dropping_the_first_batch(here, batches):
    with pytest.raises(Fault, match="dropped batches of s0 before number 2"):
        feed(here.start(), batches[1:])
    assert here.results == []


def test_a_restart_must_replay_the_open_windows(here, batches):
    feed(here.start(), batches[:4])
    assert sums(here) == SUMS[:3]
    needed = here.replayed(batches)
    assert 1 < len(needed) < len(batches)
    with pytest.raises(Fault, match="run 2, block 1: it dropped batches of s0"):
        feed(here.start(), needed[1:])
    here.run(needed)
    assert sums(here) == SUMS
    assert here.verifier.progress.counts["readings"] == 160


def test_no_restart_gets_past_a_batch_that_was_acknowledged_and_deleted(here, batches):
    del batches[4]
    for first in range(len(batches)):
        with pytest.raises((Refused, Fault), match=r"next batch|dropped batches"):
            feed(here.start(), batches[first:])
    assert sums(here) == SUMS[:3]


def pushed(sensor, seconds, now_ns=NOW_NS):
    return sensor.push(Batch.of_events([{"t": t, "a": 1} for t in seconds]), now_ns)


def test_batches_from_before_and_after_a_sensors_restore_cannot_be_mixed(here):
    sensor = sealer.Sealer(here.deployment, SENSORS[0])
    first, backup = pushed(sensor, range(5)), deepcopy(sensor.state)
    old = pushed(sensor, range(5, 10))
    sensor.state = backup
    new = pushed(sensor, range(5, 15)) + pushed(sensor, range(15, 25))
    with refused(Status.OUT_OF_ORDER):
        feed(here.start(), first + old + new[1:])
    assert here.results == []


def test_a_restart_cannot_replace_batches_with_those_of_a_sensor_that_lost_its_state(here):
    sensor, afresh = (sealer.Sealer(here.deployment, SENSORS[0]) for _ in range(2))
    feed(here.start(), pushed(sensor, range(10)))
    with pytest.raises(Fault, match="it replaced batch 1 of s0 with a later one"):
        feed(here.start(), pushed(afresh, range(10, 25), NOW_NS + 1))
    assert here.results == []


def test_a_deployment_that_is_made_again_takes_no_batch_of_the_first(here, batches):
    again = Site(here.plane, DEFINITION, memory_bytes=2**13)
    with refused(Status.NOT_AUTHENTIC):
        again.start().take(batches[0])


def test_records_that_are_withheld_before_a_restart_show_as_a_run_cut_short(here):
    here.start().stop()
    here.start()
    assert "runs_cut_short" not in here.verifier.progress.counts
    with refused(Status.BAD_REFERENCE):
        here.plane.run([Call(None, [2**63])])
    here.start()
    assert here.verifier.progress.counts["runs_cut_short"] == 1


def test_dropping_a_batch_after_ingress_is_refused(here, batches):
    control = here.start()
    here.plane.ingest(batches[0])
    with refused(Status.NOT_GRANTED):
        feed(control, batches[1:])


@pytest.mark.parametrize(
    ("primitive", "change"),
    [
        (Primitive.CONCATENATE, lambda call: Call(call.rule, call.inputs[-1:])),
        (Primitive.FILTER, lambda call: Call(call.rule + 1, call.inputs)),
        (Primitive.SINCE, lambda _: Call(None)),
    ],
    ids=["dropping the carried sums", "bypassing the filter", "skipping a primitive"],
)
def test_a_changed_round_is_refused_and_named(here, batches, primitive, change):
    rule = rule_of(here, primitive)

    def change_one(calls):
        return [change(call) if call.rule == rule else call for call in calls]

    with refused(Status.NOT_GRANTED):
        feed(here.start(Meddler(here.plane, change_one)), batches)
    here.collect(here.plane.emit())
    assert "it is not the grant's next call" in here.verified[-1].findings[0]
    assert here.results == []


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda r: [*r[:3], *r[4:]], "it skipped the since of input"),
        (lambda r: [*r[:3], *r[2:]], "it did not go on to the since of input"),
        (lambda r: [r[1], r[0], *r[2:]], "it took a batch in the middle of a round"),
        (lambda r: r[1:], "dropped, moved or replaced an input in the sort of input"),
    ],
)
def test_the_verifier_does_not_rely_on_the_data_planes_order(here, batches, change, fault):
    blocks = []
    feed(here.start(send=blocks.append), batches[:1])
    here.collect(blocks[0])
    block = here.verifier.open(blocks[1])
    with pytest.raises(Fault, match=fault):
        here.verifier.take(block._replace(records=change(block.records)), NOW_NS)
    here.verifier.take(block, NOW_NS)


@pytest.mark.parametrize("status", [Status.BAD_REFERENCE, Status.NOT_GRANTED])
def test_a_forged_or_reused_reference_is_refused_and_named(here, batches, status):
    here.start()
    array, rule = here.plane.ingest(batches[0]), rule_of(here, Primitive.SORT)
    inputs = [array, array] if status is Status.NOT_GRANTED else [array ^ 1]
    with refused(status) as refusal:
        here.plane.run([Call(WATERMARK), Call(rule, inputs)])
    here.collect(here.plane.emit())
    assert str(refusal.value).partition(": ")[2] in here.verified[-1].findings[0]


def test_readings_cannot_be_emitted(here, batches):
    here.start()
    with refused(Status.NOT_GRANTED):
        here.plane.emit(rule_of(here, Primitive.EGRESS), here.plane.ingest(batches[0]))


def test_a_stale_watermark_is_refused(here, batches):
    control = here.start()
    here.plane.run([Call(WATERMARK)])
    with refused(Status.NOT_GRANTED):
        control.take(batches[0])


def test_withholding_the_watermark(here, batches):
    feed(here.start(), batches[:1])
    assert here.verifier.awaited == "s0"
    here.plane.ingest(batches[1])
    here.collect(here.plane.emit())
    assert here.verifier.awaited is None
    with pytest.raises(Fault, match="it withheld the watermark"):
        here.collect(here.plane.emit(stop=True))


def test_each_delay_runs_from_the_batch_that_made_the_result_due(boot, tmp_path):
    with Native(tmp_path) as plane:
        here = Site(plane, DEFINITION)
        sensor, blocks = sealer.Sealer(here.deployment, SENSORS[0]), []
        control = here.start(send=blocks.append)
        for hour, time in enumerate((1, 21, 41)):
            readings = Batch.of_events([{"t": time, "a": 1}] * 2)
            control.take(*sensor.push(readings, NOW_NS + hour * 3600 * 10**9))
            plane.skip_time(3600 * 10**6)
        control.run_round()
    # The link then holds the block back for seven more hours.
    trail = b"".join(entry(block, NOW_NS + 10 * 3600 * 10**9) for block in blocks)
    report = replay_trail(here.verifier, io.BytesIO(trail))
    assert [ms // 3_600_000 for ms in report.gateway_ms] == [2, 1]
    assert [ms / 3_600_000 for ms in report.delays_ms] == [9, 8]
    missed = missed_deadlines(report.delays_ms, report.waits_ms, 8 * 3600 * 10**9)
    assert list(missed) == ["results that missed the deadline: 1"]


def test_blocks_must_come_whole_in_order_and_once(here, batches):
    blocks = []
    feed(here.start(send=blocks.append), batches)
    here.collect(blocks[0])
    with pytest.raises(Fault, match="the block before it was dropped"):
        here.collect(blocks[2])
    with pytest.raises(FormatError, match="altered"):
        here.collect(blocks[1][:100] + bytes([blocks[1][100] ^ 1]) + blocks[1][101:])
    for block in blocks[1:]:
        here.collect(block)
        with pytest.raises(Fault, match="it is repeated"):
            here.collect(block)
    assert sums(here) == SUMS


def test_hidden_runs_and_rolled_back_storage(here, tmp_path):
    here.start()
    copytree(tmp_path / "storage", tmp_path / "copy")
    here.start(send=lambda _: None)
    here.start()
    assert here.verified[-1].findings == ["run 3, block 0: earlier runs that left no trail: 1"]
    with Native(tmp_path / "copy") as plane, pytest.raises(Fault, match="rolled back"):
        here.start(plane)


def test_only_the_definitions_own_grant_is_accepted(here):
    other = replace(here.deployment, definition=DEFINITION | {"step": DEFINITION["step"][1:]})
    here.plane.start(other.granted(OWNER, serial=2).grants[-1])
    with pytest.raises(Fault, match="a grant that is not in this deployment's file"):
        here.collect(here.plane.emit())
    with pytest.raises(PipelineError, match="its grant is not what its definition gives"):
        Verifier(other, OWNER)


def test_an_overflow_gives_no_result(here):
    with pytest.raises(Fault, match=r"an integer overflowed 64 bits in step 2 \(reduce\)"):
        here.run(here.seal([{"t": 0, "a": 2**62}] * 2))
    assert here.results == []


class NoCipher:
    def encrypt(self, nonce, plain, header):
        return plain + bytes(16)


def test_no_reading_or_result_crosses_the_boundary(here, monkeypatch):
    values = random.Random(1).sample(range(2**40, 2**41), 160)
    events = [{"t": t, "a": value} for t, value in enumerate(values)]

    def shown(buffers, numbers):
        forms = (f for n in numbers for f in (struct.pack("<q", n), n.to_bytes(8), b"%d" % n))
        return sum(any(form in buffer for buffer in buffers) for form in forms)

    here.plane = Meddler(here.plane)
    here.run(here.seal(events))
    assert sum(sums(here)) == sum(values)
    assert shown(here.plane.seen, values + sums(here)) == 0

    # The same search finds every reading of a sensor that does not encrypt.
    monkeypatch.setattr(sealer, "batch_key", lambda *_: NoCipher())
    assert shown(here.seal(events), values) == len(values)
