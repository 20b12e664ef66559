"""Drives a peer's harness process, by the protocol that this package's docstring describes."""

from __future__ import annotations

from pubsub_loadgen.engine.child import Child
from pubsub_loadgen.engine.errors import WrongAnswer
from pubsub_loadgen.engine.timing import Pass


class Harness:
    def __init__(self, name: str, child: Child) -> None:
        self._name = name
        self._child = child
        self._counts: list[int] = []

    def about(self) -> str:
        return str(self._child.call(b"about\n"))

    def warm_up(self, seconds_max: float) -> int:
        self._counts = self._child.call(b"count %f\n" % seconds_max)
        return len(self._counts)

    def timed_pass(self, count: int, seconds_min: float) -> Pass:
        return Pass(*self._child.call(b"time %d %f\n" % (count, seconds_min)))

    def check(self, our_counts: list[int]) -> int:
        """Compares match counts on the events that both engines reached.

        Returns how many there were.
        """
        pairs = list(zip(our_counts, self._counts, strict=False))
        for number, (ours, theirs) in enumerate(pairs, 1):
            if ours != theirs:
                raise WrongAnswer(
                    f"on event {number} the matcher found {ours} matches and {self._name} {theirs}"
                )
        return len(pairs)
