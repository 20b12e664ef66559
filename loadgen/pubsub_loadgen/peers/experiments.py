"""Times our matcher and its peers on the same workloads, and checks that their matches agree."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pubsub_loadgen import dataset
from pubsub_loadgen.engine.case import Case
from pubsub_loadgen.engine.child import Child
from pubsub_loadgen.engine.measure import Runtime, loaded
from pubsub_loadgen.engine.timing import FULL, QUICK, TimeBudget, time_interleaved
from pubsub_loadgen.peers import rules, toolchains
from pubsub_loadgen.peers.harness import Harness
from pubsub_loadgen.report.result import Cell, Result, Target, at_least, bars
from pubsub_loadgen.workloads import Filter


class Peer(NamedTuple):
    name: str
    version: str
    translate: Callable[[Filter], rules.Pattern]
    command: Callable[[], list[str]]
    # A peer's fastest setting may depend on the workload, so all are timed and the best is
    # reported.
    settings: tuple[str, ...] = ("default",)


EVENT_RULER = Peer(
    "event-ruler",
    "2.0.1",
    rules.for_event_ruler,
    toolchains.event_ruler,
    settings=("structured", "unstructured"),
)
QUAMINA = Peer(
    "Quamina", "v1.5.2-0.20260219224429-4b74c3864009", rules.for_quamina, toolchains.quamina
)
PEERS = (EVENT_RULER, QUAMINA)

# The workload, its number of subscriptions, and the target speed-up over each peer.
_TARGETS: list[tuple[str, int, dict[Peer, int]]] = [
    ("wide", 256, {EVENT_RULER: 150}),
    ("tracking", 100_000, {EVENT_RULER: 2, QUAMINA: 1}),
    ("fleet", 10_000, {EVENT_RULER: 8}),
    ("geofence", 10_000, {EVENT_RULER: 30}),
]


class Outcome(NamedTuple):
    label: str
    ours: float
    theirs: dict[Peer, float]  # Events a second. A peer that was skipped is absent.
    notes: list[str]


def peers(runtime: Runtime, quick: bool) -> Result:
    outcomes = []
    targets: list[Target] = []
    for name, size, goals in _TARGETS:
        subscriptions, events = (max(16, size // 50), 400) if quick else (size, 20_000)
        data = dataset.generate(name, subscriptions, events)
        outcome = compare(f"{name}, {subscriptions:,}", data, runtime, QUICK if quick else FULL)
        outcomes.append(outcome)
        targets += [
            at_least(f"{outcome.label}: speed over {peer.name}'s", outcome.ours / rate, goals[peer])
            for peer, rate in outcome.theirs.items()
            if peer in goals
        ]
    return _result(outcomes, targets)


def on_dataset(label: str, data: dataset.Dataset, runtime: Runtime) -> Result:
    return _result([compare(label, data, runtime, FULL)], [])


def compare(
    label: str,
    data: dataset.Dataset,
    runtime: Runtime,
    budget: TimeBudget,
    candidates: tuple[Peer, ...] = PEERS,
) -> Outcome:
    """Times our matcher and each available peer on one dataset."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        dataset.write_lines(data.events, folder / dataset.EVENTS_FILE)
        notes: dict[Peer, str] = {}
        started: list[tuple[Peer, str, Harness]] = []
        for peer in candidates:
            try:
                command = _prepare(peer, data.filters, folder)
            except rules.Unavailable as reason:
                notes[peer] = f"was skipped: {reason}"
                continue
            for setting in peer.settings:
                child = stack.enter_context(closing(Child(peer.name, [*command, setting])))
                started.append((peer, setting, Harness(peer.name, child)))
        matcher = stack.enter_context(loaded(Case.of_own_events(data), runtime))
        # Waiting for these replies also ensures that every harness has finished loading its rules,
        # and so uses no CPU while another engine is timed.
        runtimes = {peer: harness.about() for peer, _, harness in started}

        ours, *theirs = time_interleaved([matcher, *(harness for _, _, harness in started)], budget)
        counts = matcher.verify_and_report(ours, budget.scan_s).counts
        best: dict[Peer, float] = {}
        for (peer, setting, harness), rates in zip(started, theirs, strict=True):
            agreed = harness.check(counts)
            if rates.best > best.get(peer, 0):
                best[peer] = rates.best
                how = f"{peer.version} ({setting}, {runtimes[peer]})"
                notes[peer] = f"{how} counted the same matches on each of {agreed:,} events"
    return Outcome(label, ours.best, best, [f"- {label}: {p.name} {notes[p]}." for p in candidates])


def _prepare(peer: Peer, filters: list[bytes], folder: Path) -> list[str]:
    """Writes the filters in the peer's rule language. Returns the command for its harness."""
    patterns = folder / f"{peer.name}.ndjson"
    translated = (json.dumps(peer.translate(json.loads(text))).encode() for text in filters)
    dataset.write_lines(translated, patterns)
    return [*peer.command(), str(patterns), str(folder / dataset.EVENTS_FILE)]


def _result(outcomes: list[Outcome], targets: list[Target]) -> Result:
    rates = [f"{name} (events/s)" for name in ("PubSub-SGX", *(peer.name for peer in PEERS))]
    rows: list[list[Cell]] = []
    for outcome in outcomes:
        theirs = [outcome.theirs.get(peer) for peer in PEERS]
        ratios = [rate and outcome.ours / rate for rate in theirs]
        rows.append([outcome.label, outcome.ours, *theirs, *ratios])
    return {
        "title": "The matcher and its peers, one thread each",
        "columns": ["Workload", *rates, *(f"Over {peer.name}" for peer in PEERS)],
        "rows": rows,
        "targets": targets,
        "plot": bars("Workload", rates, log=True),
        "notes": ["\n".join(note for outcome in outcomes for note in outcome.notes)],
    }
