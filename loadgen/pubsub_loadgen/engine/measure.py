"""Times cases on the matcher, and checks its results against a plain scan before reporting."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pubsub_loadgen
import pubsub_matcher
import pubsub_policy
import pubsub_schemas
from pubsub_loadgen.engine.case import Case
from pubsub_loadgen.engine.child import Child
from pubsub_loadgen.engine.errors import WrongAnswer
from pubsub_loadgen.engine.timing import Pass, Rates, TimeBudget, time_interleaved
from pubsub_loadgen.scan import Delivery
from pubsub_proxy.matching.batch import BATCH_BYTES, EVENTS_MAX
from pubsub_schemas import link

_BOOTSTRAP = (
    "import sys; sys.path += {roots!r}; from pubsub_loadgen.engine.worker import main; main()"
)
_BATCH_LIMITS = {"batch_events_max": EVENTS_MAX, "batch_bytes_max": BATCH_BYTES}
_MESSAGES_PER_SWAP = 2
_LAST_SWEEP_S = 5
_SAMPLE_MAX = 20_000
_SAMPLE_SEED = 1
_IDS_SHOWN_MAX = 5


class Runtime(NamedTuple):
    """The interpreter and environment with which the broker would start a matcher."""

    interpreter: str
    environment: Mapping[str, str]


class Measurement(NamedTuple):
    rates: Rates
    interpreter: str
    subscriptions: int
    build_s: float
    memory_bytes: int  # Growth in resident memory, from an empty matcher to the end of timing.
    timed_events: int
    counts: list[int]  # Matches for each event. A very slow matcher covers only the first events.
    checked_events: int
    checked_matches: int
    swaps: int

    @property
    def bytes_per_subscription(self) -> int:
        return round(self.memory_bytes / self.subscriptions)

    @property
    def matches_per_event(self) -> float:
        return sum(self.counts) / len(self.counts)


def measure(sides: Sequence[tuple[Case, Runtime]], budget: TimeBudget) -> list[Measurement]:
    """Times each case in its own process, so that cases share no heap and no compiled code."""
    with ExitStack() as stack:
        matchers = [stack.enter_context(loaded(case, runtime)) for case, runtime in sides]
        timed = zip(matchers, time_interleaved(matchers, budget), strict=True)
        return [matcher.verify_and_report(rates, budget.scan_s) for matcher, rates in timed]


@contextmanager
def loaded(case: Case, runtime: Runtime) -> Iterator[Matcher]:
    """Starts a matcher and a plain scan as child processes, and loads the case into both."""
    packages = (pubsub_schemas, pubsub_policy, pubsub_matcher, pubsub_loadgen)
    roots = list(dict.fromkeys(str(Path(package.__path__[0]).parent) for package in packages))
    command = [runtime.interpreter, "-I", "-S", "-c", _BOOTSTRAP.format(roots=roots)]
    with (
        closing(Child("the matcher", command, runtime.environment)) as matcher,
        closing(Child("the plain scan", command, runtime.environment)) as scanner,
    ):
        yield Matcher(case, matcher, scanner)


class Matcher:
    """The matcher as a `TimedEngine`, together with the plain scan that checks its results."""

    def __init__(self, case: Case, matcher: Child, scanner: Child) -> None:
        self._case = case
        self._matcher = matcher
        self._scanner = scanner
        self._changes = case.changes()
        self._count = 0
        events = b"\n".join(case.events)
        matcher.send(link.encode({"type": "matcher", **_BATCH_LIMITS}, events))
        scanner.send(link.encode({"type": "scanner"}, events))
        for message in case.setup():
            frame = link.encode(*message)
            matcher.send(frame)
            scanner.send(frame)
        _call(matcher, "set_changes", [(header, body.decode()) for header, body in self._changes])
        _call(scanner, "ready")

    def warm_up(self, seconds_max: float) -> int:
        counts, _ = _call(self._matcher, "collect", 1, seconds_max, [])
        self._count = len(counts)
        return self._count

    def timed_pass(self, count: int, seconds_min: float) -> Pass:
        churn = self._case.churn
        changes_per_s = _MESSAGES_PER_SWAP * churn.swaps_per_s if churn else 0
        return Pass(*_call(self._matcher, "timed_pass", count, seconds_min, changes_per_s))

    def verify_and_report(self, rates: Rates, scan_s: float) -> Measurement:
        """Checks the matcher's results after timing, with its code compiled and churn applied."""
        # Memory is read only now, because an index may defer some of its building until it is
        # searched.
        interpreter, build_s, memory_bytes = _call(self._matcher, "build_stats")
        changes_made = _call(self._matcher, "changes_made")
        if changes_made:
            for message in self._changes[: changes_made % len(self._changes)]:
                self._scanner.send(link.encode(*message))
        draw = random.Random(_SAMPLE_SEED).sample
        sample = draw(range(self._count), min(self._count, _SAMPLE_MAX))
        wanted = _call(self._scanner, "scan", sample, scan_s)
        del sample[len(wanted) :]
        counts, given = _call(self._matcher, "collect", self._count, _LAST_SWEEP_S, sample)
        for index, ours, plain in zip(sample, given, wanted, strict=True):
            check(index + 1, [Delivery(*row) for row in ours], [Delivery(*row) for row in plain])
        return Measurement(
            rates=rates,
            interpreter=interpreter,
            subscriptions=self._case.subscriptions,
            build_s=build_s,
            memory_bytes=memory_bytes,
            timed_events=self._count,
            counts=counts,
            checked_events=len(sample),
            checked_matches=sum(counts[index] for index in sample),
            swaps=changes_made // _MESSAGES_PER_SWAP,
        )


def check(event_number: int, given: list[Delivery], wanted: list[Delivery]) -> None:
    """Raises WrongAnswer, naming the difference, unless the matcher agrees with the plain scan."""
    if given == wanted:
        return
    ours, plain = (
        {(delivery.reader, number) for delivery in side for number in delivery.ids}
        for side in (given, wanted)
    )
    faults = [
        f"{verb} subscription {', '.join(number for _, number in sorted(pairs)[:_IDS_SHOWN_MAX])}"
        for verb, pairs in (("missed", plain - ours), ("wrongly matched", ours - plain))
        if pairs
    ]
    fault = " and ".join(faults) or "repeated a match, or showed other fields"
    raise WrongAnswer(f"on event {event_number} the matcher differs from a plain scan: it {fault}")


def _call(child: Child, method: str, *arguments: object) -> Any:
    return child.call(link.encode({"type": "call", "method": method, "arguments": arguments}))
