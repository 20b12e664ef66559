"""The timing method for every matching engine, ours or a peer: warm up, then interleave passes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class TimeBudget(NamedTuple):
    """How much time a measurement may take. A sweep matches each event once."""

    cold_sweep_s: float
    warm_sweep_s: float  # An engine is timed only on the events that it gets through in this time.
    warm_rounds: int
    rounds: int
    pass_s: float  # A pass repeats its events until it has taken this long.
    scan_s: float


FULL = TimeBudget(cold_sweep_s=2, warm_sweep_s=1, warm_rounds=4, rounds=8, pass_s=0.25, scan_s=2)
QUICK = TimeBudget(
    cold_sweep_s=0.3, warm_sweep_s=0.2, warm_rounds=1, rounds=3, pass_s=0.05, scan_s=0.2
)

_ROUNDS_MIN = 3


class Pass(NamedTuple):
    events: int
    seconds: float


class Rates(NamedTuple):
    """The best and the mean rate over an engine's counted passes, in events a second."""

    best: float
    mean: float
    passes: int


class TimedEngine(Protocol):
    def warm_up(self, seconds_max: float) -> int:
        """Matches each event once, or as many as time allows. Returns how many it matched."""

    def timed_pass(self, count: int, seconds_min: float) -> Pass:
        """Matches the first `count` events repeatedly, for at least `seconds_min`."""


def time_interleaved(engines: Sequence[TimedEngine], budget: TimeBudget) -> list[Rates]:
    """Times the engines in rounds of one pass each, so that machine noise affects all alike.

    A slow engine's passes overrun their time, and fewer rounds are then run.
    """
    for engine in engines:
        engine.warm_up(budget.cold_sweep_s)
    counts = [engine.warm_up(budget.warm_sweep_s) for engine in engines]
    passes: list[list[Pass]] = [[] for _ in engines]
    rounds = budget.warm_rounds + budget.rounds
    seconds_left = 2 * rounds * budget.pass_s * len(engines)
    for number in range(rounds):
        for engine, count, engine_passes in zip(engines, counts, passes, strict=True):
            engine_passes.append(engine.timed_pass(count, budget.pass_s))
            seconds_left -= engine_passes[-1].seconds
        if seconds_left < 0 and number + 1 >= _ROUNDS_MIN:
            break
    return [
        _rates(engine_passes[min(budget.warm_rounds, len(engine_passes) - _ROUNDS_MIN) :])
        for engine_passes in passes
    ]


def _rates(passes: list[Pass]) -> Rates:
    best = max(each.events / each.seconds for each in passes)
    mean = sum(each.events for each in passes) / sum(each.seconds for each in passes)
    return Rates(best, mean, len(passes))
