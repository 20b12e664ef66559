"""What the tables of shapes have in common."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Generic, TypeVar

from pubsub_schemas.limits import Limits

T = TypeVar("T")

LIMITS = Limits()


@dataclass(frozen=True)
class Shape(Generic[T]):
    """Makes values of one kind. Each kind has its own meaning of size, such as a list's length."""

    make: Callable[[Random, int], T]
    size_max: int = 1  # About the largest that the broker's default limits allow.


def word(random: Random, length: int) -> str:
    return random.randbytes(length // 2 + 1).hex()[:length]


def words(random: Random, count: int, length: int) -> list[str]:
    text = word(random, count * length)
    return [text[start : start + length] for start in range(0, len(text), length)]
