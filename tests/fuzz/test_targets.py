"""Keeps the targets of `make fuzz` working, on a few seeded mutations and on what it has found."""

import random

import pytest

from fuzz import targets

MUTATIONS = 1500


def mutated(draw, seeds):
    data, other = bytearray(draw.choice(seeds)), draw.choice(seeds)
    for _ in range(draw.randint(1, 3)):
        at, start = draw.randint(0, len(data)), draw.randint(0, len(other))
        piece = draw.choice([b"", draw.randbytes(1), other[start : start + draw.randint(1, 9)]])
        data[at : at + draw.randint(0, 3)] = piece
    return bytes(data)


@pytest.mark.parametrize("target", targets.TARGETS, ids=lambda target: target.__name__)
def test_seeds_and_their_mutations(target):
    draw, seeds = random.Random(target.__name__), targets.TARGETS[target]
    for data in [*seeds, *(mutated(draw, seeds) for _ in range(MUTATIONS))]:
        target(data)
