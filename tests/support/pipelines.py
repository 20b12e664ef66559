"""Runs a pipeline's engine in this process, with the input cut wherever a test likes."""

import io
import json
import random
from collections import defaultdict
from typing import NamedTuple

from pubsub_pipelines._audit.trail import Signer
from pubsub_pipelines._audit.verify import verify
from pubsub_pipelines._columns.batch import Batch
from pubsub_pipelines._engine import Engine
from pubsub_pipelines._offline import Run
from pubsub_pipelines._worker.sealing import seal, signing_key, unseal
from pubsub_schemas.times import SECOND_NS, format_time, parse_time
from support import in_process
from support.cases import ROOT
from support.manual import manual

EXAMPLES = ROOT / "pipelines/examples"
NOW_NS = parse_time("2026-03-01T12:00:00Z")
KEY = bytes(32)


class Ran(NamedTuple):
    results: list
    late: list
    failed: list


def plan_of(pipeline):
    return pipeline._plan()


def command_here(*arguments):
    """`pubsub-sgx pipeline`, with no new process. Not for `run`, which changes the process."""
    return in_process.run("pipeline", *arguments)


def stamp(seconds):
    return format_time(round(seconds * SECOND_NS))


def cut(events, rng=None):
    start = 0
    while start < len(events):
        size = rng.choice([1, 2, 3, 10, 40]) if rng else len(events)
        yield events[start : start + size]
        start += size


def run(pipeline, events, rng=None):
    """With `rng`, in batches of any size, and now and then from a checkpoint."""
    engine, outcomes = Engine(plan_of(pipeline), 512), []
    for some in cut(events, rng):
        outcomes.append(engine.push(Batch.of_events(some), NOW_NS))
        if rng and rng.random() < 0.3:
            saved = seal(KEY, engine.state)
            engine = Engine(plan_of(pipeline), 512)
            engine.state = unseal(KEY, saved)
    return gathered([*outcomes, engine.finish(NOW_NS)])


def in_every_way(pipeline, events, seed):
    """The results, which must be the same whole, in pieces, audited, and from two shards by `k`.

    No event may be late, since each shard has a watermark of its own.
    """
    rng, whole = random.Random(seed), run(pipeline, events)
    assert not whole.late
    assert repr(run(pipeline, events, rng)) == repr(whole)

    signer, trail = Signer(signing_key(KEY)), io.BytesIO()
    audited = Run(plan_of(pipeline), audit=(signer, trail)).results(
        map(Batch.of_events, cut(events, rng))
    )
    assert [result for some in audited for result in some] == whole.results
    trail.seek(0)
    assert verify(plan_of(pipeline), trail, whole.results, signer.public_key).has_ended

    shards = ([e for e in events if (e["k"] == events[0]["k"]) == side] for side in (True, False))
    sharded = [r for some in shards for r in run(pipeline.input(shard_by="k"), some).results]
    assert in_any_order(sharded) == in_any_order(whole.results)
    return whole.results


def in_any_order(rows):
    return sorted(json.dumps(row, sort_keys=True) for row in rows)


def gathered(outcomes):
    asides = defaultdict(list)
    for outcome in outcomes:
        for aside in outcome.asides:
            asides[aside.kind] += aside.notices()
    results = [event for outcome in outcomes for events in outcome.events() for event in events]
    return Ran(results, asides["late"], asides["failed"])


def table_in(page, heading):
    """The rows of the manual's table whose first column has this heading."""
    lines = manual(page).partition(f"\n| {heading} |")[2].partition("\n\n")[0].splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
