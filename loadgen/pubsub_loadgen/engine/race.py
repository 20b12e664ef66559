"""The one method by which every engine is timed, ours or a peer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Effort(NamedTuple):
    cold_sweep_s: float
    warm_sweep_s: float  # The events that fit in this are all that an engine is timed on.
    warm_rounds: int
    rounds: int
    pass_s: float  # A pass repeats its events until it has taken this long.
    scan_s: float


FULL = Effort(cold_sweep_s=2, warm_sweep_s=1, warm_rounds=4, rounds=8, pass_s=0.25, scan_s=2)
QUICK = Effort(cold_sweep_s=0.3, warm_sweep_s=0.2, warm_rounds=1, rounds=3, pass_s=0.05, scan_s=0.2)

_ROUNDS_MIN = 3


class Pass(NamedTuple):
    events: int
    seconds: float


class Rates(NamedTuple):
    """In events a second."""

    best: float
    mean: float
    passes: int


class Contender(Protocol):
    def warm_up(self, seconds_max: float) -> int:
        """Matches each event once, or as many as time allows. Gives their number."""

    def timed_pass(self, count: int, seconds_min: float) -> Pass:
        """Matches the first `count` events, as often as it takes to fill the time."""


def race(contenders: Sequence[Contender], effort: Effort) -> list[Rates]:
    """They take turns, one pass each, so that a machine's changes of pace slow all alike.

    Passes that overrun their time, as those of a slow engine do, are made up for by fewer rounds.
    """
    for contender in contenders:
        contender.warm_up(effort.cold_sweep_s)
    counts = [contender.warm_up(effort.warm_sweep_s) for contender in contenders]
    passes: list[list[Pass]] = [[] for _ in contenders]
    rounds = effort.warm_rounds + effort.rounds
    seconds_left = 2 * rounds * effort.pass_s * len(contenders)
    for number in range(rounds):
        for contender, count, made in zip(contenders, counts, passes, strict=True):
            made.append(contender.timed_pass(count, effort.pass_s))
            seconds_left -= made[-1].seconds
        if seconds_left < 0 and number + 1 >= _ROUNDS_MIN:
            break
    return [_rates(made[min(effort.warm_rounds, len(made) - _ROUNDS_MIN) :]) for made in passes]


def _rates(passes: list[Pass]) -> Rates:
    best = max(each.events / each.seconds for each in passes)
    mean = sum(each.events for each in passes) / sum(each.seconds for each in passes)
    return Rates(best, mean, len(passes))
