"""The verifier passes an honest run, and catches each kind of dishonest one.

A faulty worker has the key, so most tests here sign what they have tampered with.
"""

import io
import random

import dcap_qvl
import pytest

from pubsub_pipelines import Pipeline, PipelineError
from pubsub_pipelines._audit import trail
from pubsub_pipelines._audit.records import Kind, Record, pack, unpack
from pubsub_pipelines._audit.verify import verify
from pubsub_pipelines._columns.batch import Batch
from pubsub_pipelines._offline import Run
from pubsub_pipelines._operators.windows import Windows
from pubsub_pipelines._worker.sealing import signing_key
from pubsub_schemas.times import SECOND_NS
from pubsub_sgx import Attestation, AttestationError
from support import quotes
from support.cases import rule
from support.pipelines import KEY, plan_of

PIPELINE = (
    Pipeline("p")
    .time("t", unit="s", lateness="2s")
    .filter([rule("v", "gt", 0)])
    .map(lua="return { k = event.k, v = 60 // (event.v - 3) }")
    .reduce({"sum": "sum(v)"}, by="k", window="10s", slide="4s")
    .map({"twice": "2 * sum"})
)
EVENTS = [{"t": n - 9 * (n % 17 == 0), "k": n % 2, "v": n % 7} for n in range(1, 61)] + [{}]
SIGNER = signing_key(KEY)
PUBLIC = trail.Signer(SIGNER).public_key


def audited(pipeline=PIPELINE, plan=None):
    """The trail and the results."""
    file = io.BytesIO()
    run = Run(plan or plan_of(pipeline), audit=(trail.Signer(SIGNER), file))
    batches = (Batch.of_events(EVENTS[start : start + 10]) for start in range(0, len(EVENTS), 10))
    results = [event for events in run.results(batches) for event in events]
    return file.getvalue(), results


def checked(written, results=None, pipeline=PIPELINE, key=PUBLIC, enclave=None):
    return verify(plan_of(pipeline), io.BytesIO(written), results, key, enclave)


def segments(rounds):
    signer = trail.Signer(SIGNER)
    header = signer.begin(plan_of(PIPELINE).digest, "run", None, published=False)
    return [header, *(signer.segments(records)[0] for records in rounds)]


def signed(rounds):
    return b"".join(segments(rounds))


@pytest.fixture
def rounds():
    """The records of an honest run, in a list for each batch."""
    found = []
    for record in trail.Trail(io.BytesIO(audited()[0])).records():
        found += [[]] * (record.kind == Kind.BATCH)
        found[-1].append(record)
    return found


def change(records, kind, step=0, **fields):
    place = next(n for n, each in enumerate(records) if each[:2] == (kind, step))
    old = records[place]
    records[place] = old._replace(**{f: getattr(old, f) + by for f, by in fields.items()})


def test_an_honest_run_passes_with_a_delay_for_each_result(rounds):
    written, results = audited()
    report = checked(written, results)
    assert report.has_ended
    assert [report.counts[name] for name in ("events", "late", "failed")] == [61, 3, 9]
    numbers = [n for each in report.delays for n in range(each.first, each.first + each.results)]
    assert numbers == list(range(1, len(results) + 1))
    assert checked(signed(rounds), results).counts == report.counts
    assert not checked(signed(rounds[:3])).has_ended


@pytest.mark.parametrize(
    "pipeline",
    [
        Pipeline("p").reduce({"n": "count()"}, by="k").reduce({"n": "sum(n)"}),
        Pipeline("p").time("t", unit="s").reduce(lua="return { v = 1 // event.v }", window="7s"),
        Pipeline("p").time("t", unit="s").silent("1s", by="v", name="s").union("s", "input"),
        Pipeline("p").time("t", unit="s").changed("k").moving_average("v", last=2).select(["t"]),
    ],
)
def test_honest_runs_of_other_operators_pass(pipeline):
    written, results = audited(pipeline)
    assert checked(written, results, pipeline).counts["sent"] == len(results) > 0


def test_verify_catches_a_dropped_batch(rounds):
    with pytest.raises(PipelineError, match="after event 20: dropped batch"):
        checked(signed(rounds[:2] + rounds[3:]))


def test_verify_catches_a_batch_that_was_taken_in_and_then_lost(rounds):
    change(rounds[2], Kind.WATERMARK, d=-1)
    with pytest.raises(PipelineError, match="dropped batch"):
        checked(signed(rounds))


def test_verify_catches_events_that_retention_dropped(rounds):
    with pytest.raises(PipelineError, match="left the broker's log unread"):
        checked(signed([*rounds[:2], [Record(Kind.GAP)], *rounds[2:]]))


def test_verify_catches_a_repeated_batch(rounds):
    with pytest.raises(PipelineError, match="after event 30: repeated batch"):
        checked(signed(rounds[:3] + rounds[2:]))


@pytest.mark.parametrize(("size_s", "slide_s"), [(12, 4), (10, 2), (8, 4), (10, 5)])
def test_verify_catches_a_worker_that_uses_the_wrong_window(size_s, slide_s):
    plan = plan_of(PIPELINE)
    plan.steps[2].operator.windows = Windows(size_s * SECOND_NS, slide_s * SECOND_NS)
    with pytest.raises(PipelineError, match=r"step 3 \(reduce\), .*wrong window"):
        checked(*audited(plan=plan))


@pytest.mark.parametrize("kind", [Kind.WINDOW, Kind.PANE])
@pytest.mark.parametrize("field", ["a", "b"])
def test_verify_catches_a_window_with_wrong_bounds_or_events(rounds, kind, field):
    change(rounds[2], kind, 3, **{field: 1})
    with pytest.raises(PipelineError, match="wrong window"):
        checked(signed(rounds))


@pytest.mark.parametrize("by", [-1, 1])
def test_verify_catches_a_watermark_held_back_or_pushed_ahead(rounds, by):
    change(rounds[2], Kind.WATERMARK, b=by)
    with pytest.raises(PipelineError, match="wrong watermark"):
        checked(signed(rounds))


@pytest.mark.parametrize("step", [1, 2, 3, 4])
def test_verify_catches_a_skipped_operator(rounds, step):
    rounds[2] = [each for each in rounds[2] if each[:2] != (Kind.RUN, step)]
    with pytest.raises(PipelineError, match=f"step {step} .*skipped operator"):
        checked(signed(rounds))


def test_verify_catches_a_worker_that_routes_events_round_an_operator():
    plan = plan_of(PIPELINE)
    object.__setattr__(plan.steps[1], "sources", (0,))
    with pytest.raises(PipelineError, match=r"step 2 .*skipped operator"):
        checked(*audited(plan=plan))


@pytest.mark.parametrize(
    ("tamper", "problem"),
    [
        (lambda r: [*r[:5], {**r[5], "sum": r[5]["sum"] + 1}, *r[6:]], "altered result: results"),
        (lambda r: r[:5] + r[6:], "altered result"),
        (lambda r: r[:6] + r[5:], "altered result"),
        (lambda r: [r[1], r[0], *r[2:]], "altered result"),
        (lambda r: r[:-1], "altered result"),
        (lambda r: [*r, r[-1]], "results that the trail does not know"),
    ],
)
def test_verify_catches_an_altered_result(tamper, problem):
    written, results = audited()
    with pytest.raises(PipelineError, match=problem):
        checked(written, tamper(results))


@pytest.mark.parametrize(
    ("own", "claimed"),
    [(None, "0/2"), (None, []), ("0/2", None), ("0/2", "2/2"), ("0/2", "1/3"), ("0/2", "0/2")],
)
def test_a_forged_result_cannot_hide_behind_a_shard_that_does_not_exist(own, claimed):
    written = trail.Signer(SIGNER).begin(plan_of(PIPELINE).digest, "run", own, published=True)
    others = [{"pipeline": "p/late"}, {"pipeline": "pq"}]
    others += [{"pipeline": "p", "pipeline_shard": "1/2"}] if own else []
    assert checked(written, others).shard == own
    with pytest.raises(PipelineError, match="results that the trail does not know"):
        checked(written, [*others, {"pipeline": "p", "pipeline_shard": claimed}])


def test_verify_catches_a_result_that_was_made_and_not_sent(rounds):
    rounds[2] = [each for each in rounds[2] if each.kind != Kind.RESULTS]
    with pytest.raises(PipelineError, match="dropped result"):
        checked(signed(rounds))


def test_verify_catches_a_missed_deadline(rounds):
    change(rounds[2], Kind.SENT, a=3_600_000)
    report = checked(signed(rounds))
    [late] = report.missed(3599 * SECOND_NS)
    assert late.delay_ms == report.delay_ms(1) >= 3_600_000 > report.delay_ms(0.5)
    assert late.first == 1 + sum(r.a for each in rounds[:2] for r in each if r.kind == Kind.RESULTS)


def test_a_host_without_the_key_cannot_edit_the_chain(rounds):
    parts, other = segments(rounds), segments(rounds[::-1])
    for edited, problem in [
        (parts[:2] + parts[3:], "segment 2: it was dropped"),
        (parts[:3] + parts[2:], "segment 3: segment 2 is repeated"),
        ([*parts[:2], other[2], *parts[3:]], "segment 2: it was altered"),
        ([*parts[:2], parts[2][:-1]], "cut short"),
        ([], "not the start of an audit trail"),
    ]:
        with pytest.raises(PipelineError, match=problem):
            checked(b"".join(edited))
    with pytest.raises(PipelineError, match="cut short"):
        checked(b"".join(parts[:3]), audited()[1])
    whole = b"".join(parts[:2])
    for place in range(0, len(whole), 3):
        with pytest.raises(PipelineError):
            checked(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])


def test_the_definition_and_the_key_must_be_the_right_ones():
    written, _ = audited()
    with pytest.raises(PipelineError, match="another definition"):
        checked(written, pipeline=PIPELINE.select(["k"]))
    with pytest.raises(PipelineError, match="another key"):
        checked(written, key="0" * 64)
    with pytest.raises(PipelineError, match=f"anyone can sign.*{PUBLIC}"):
        checked(written, key=None)


def test_a_quote_binds_the_key_and_the_definition(monkeypatch, tmp_path):
    """The quotes are made here, under a root of the tests' own. No enclave is involved."""
    collateral = quotes.collateral_file(tmp_path)
    enclave = Attestation(quotes.MRENCLAVE, collateral=collateral)
    with pytest.raises(PipelineError, match="no quote"):
        checked(audited()[0], key=None, enclave=enclave)

    monkeypatch.setattr(dcap_qvl, "verify", quotes.verify_under_our_root)
    monkeypatch.setattr(trail, "in_enclave", lambda runtime: True)
    monkeypatch.setattr(trail, "gramine_quote", quotes.quote)
    written, results = audited()
    assert checked(written, results, key=None, enclave=enclave).has_ended
    with pytest.raises(AttestationError, match="the enclave measures"):
        checked(written, key=None, enclave=Attestation("0" * 64, collateral=collateral))

    genuine = bytes.fromhex(trail.Trail(io.BytesIO(written)).header.quote)
    monkeypatch.setattr(trail, "gramine_quote", lambda report_data: genuine)
    other = PIPELINE.select(["k"])
    with pytest.raises(AttestationError, match="made for another key"):
        checked(audited(other)[0], pipeline=other, key=None, enclave=enclave)
    forged = trail.Signer(signing_key(b"1" * 32)).begin(
        plan_of(PIPELINE).digest, "", None, published=False
    )
    with pytest.raises(AttestationError, match="made for another key"):
        checked(forged, key=None, enclave=enclave)


def test_any_records_survive_packing():
    rng, values = random.Random(1), [0, 1, -1, 2**63 - 1, -(2**63), 12345678901234]
    records = [
        Record(rng.randrange(8), rng.choice([0, 1, 256]), *rng.choices(values, k=6))
        for _ in range(500)
    ]
    assert unpack(pack(records)) == records
