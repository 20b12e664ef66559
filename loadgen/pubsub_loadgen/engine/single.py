"""`bench engine`: measures one matcher on one dataset, aiming to finish within 20 seconds."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypedDict

from pubsub_loadgen.dataset import Dataset
from pubsub_loadgen.engine.case import Case
from pubsub_loadgen.engine.measure import Runtime, loaded
from pubsub_loadgen.engine.timing import FULL, time_interleaved
from pubsub_loadgen.report import tables
from pubsub_loadgen.report.result import Cell
from pubsub_schemas.limits import MIB

# Reading the files and building the index cannot be cut short. If they were slow, the plain scan
# that checks the results gets less time.
_SCAN_ENDS_BY_S = 17
_SCAN_S_MIN, _SCAN_S_MAX = 0.5, 5


class Figures(TypedDict):
    events_per_s: int
    matches: int  # Pairs of an event and a subscription, among the first `matched_events`.
    interpreter: str
    subscriptions: int
    events: int
    matched_events: int
    timed_events: int
    passes: int
    build_s: float
    memory_bytes: int
    bytes_per_subscription: int
    checked_events: int
    checked_matches: int


def run(dataset: Dataset, runtime: Runtime, elapsed_s: Callable[[], float]) -> Figures:
    with loaded(Case.of_own_events(dataset), runtime) as matcher:
        [rates] = time_interleaved([matcher], FULL)
        scan_s = min(_SCAN_S_MAX, max(_SCAN_S_MIN, _SCAN_ENDS_BY_S - elapsed_s()))
        found = matcher.verify_and_report(rates, scan_s)
    return Figures(
        events_per_s=round(rates.best),
        matches=sum(found.counts),
        interpreter=found.interpreter,
        subscriptions=found.subscriptions,
        events=len(dataset.events),
        matched_events=len(found.counts),
        timed_events=found.timed_events,
        passes=rates.passes,
        build_s=round(found.build_s, 3),
        memory_bytes=found.memory_bytes,
        bytes_per_subscription=found.bytes_per_subscription,
        checked_events=found.checked_events,
        checked_matches=found.checked_matches,
    )


def table(figures: Figures) -> str:
    rows: list[tuple[str, Cell]] = [
        ("Subscriptions", figures["subscriptions"]),
        ("Events", figures["events"]),
        (
            f"Events/s, best of {figures['passes']} passes over {figures['timed_events']:,}",
            figures["events_per_s"],
        ),
        (f"Matches in {figures['matched_events']:,} events", figures["matches"]),
        ("Build (s)", figures["build_s"]),
        ("Resident growth (MiB)", figures["memory_bytes"] / MIB),
        ("Resident growth a subscription (bytes)", figures["bytes_per_subscription"]),
        ("Events checked against a plain scan", figures["checked_events"]),
        ("Matches among them", figures["checked_matches"]),
    ]
    return tables.table(["One matcher", figures["interpreter"]], rows)
