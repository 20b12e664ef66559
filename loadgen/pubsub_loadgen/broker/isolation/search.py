"""Searches for the generated scenario that harms a quiet org most."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from random import Random

from pubsub_loadgen.broker.isolation.outcome import Outcome

_SAMPLING_SHARE = 0.5  # Of the time. After it, one trial in five is still a new sample.
_PARENTS = 5
_SEED_MAX = 1_000_000


def search(
    seed: int, seconds: float, try_seed: Callable[[str], Outcome], clock: Callable[[], float]
) -> Iterator[Outcome]:
    """Samples at random, then mutates the worst so far. Starts no trial after `seconds`."""
    random, start_s = Random(seed), clock()
    found: list[Outcome] = []
    while (elapsed_s := clock() - start_s) < seconds:
        name = str(random.randrange(_SEED_MAX))
        if found and elapsed_s > _SAMPLING_SHARE * seconds and random.random() < 0.8:
            name = f"{random.choice(worst(found, _PARENTS)).scenario.name}.{name}"
        found.append(try_seed(name))
        yield found[-1]


def worst(outcomes: list[Outcome], count: int) -> list[Outcome]:
    """The most harmful, with one from each lineage, so that one weakness cannot hide the others."""
    by_ancestor: dict[str, Outcome] = {}
    for outcome in sorted(outcomes, key=lambda each: -each.harm):
        by_ancestor.setdefault(outcome.scenario.name.partition(".")[0], outcome)
    return list(by_ancestor.values())[:count]
