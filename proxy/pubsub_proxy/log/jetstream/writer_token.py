"""Whose turn it is to write, as one writer sees it. No I/O, and no clock.

The turn stays with whoever wrote last until another asks for it, so a lone writer sends nothing.
Each record names the next writer, so that one learns of its turn along with the record that it has
to follow. A holder with nothing to write passes the turn on in a notice. One that has been silent
for `SILENCE_S` has lost it. That time doubles with each race that the holder has lately lost, or
else one that is always slower than that would starve.

Writers can disagree, after a lost message or a pause. Then two race, the stream picks one, and the
winner's record brings all back in line.
"""

from __future__ import annotations

SILENCE_S = 0.5
_LOSSES_MAX = 3
_WAITING_MAX = 256


class WriterToken:
    """Overflow: a writer that does not fit the queue asks again."""

    def __init__(self, me: str) -> None:
        self.me = me
        self.losses = 0
        self._holder = me
        self._holder_losses = 0
        self._holder_heard_s = 0.0
        self._waiting: dict[str, int] = {}  # The others' losses, in the order in which they asked.

    @property
    def mine(self) -> bool:
        return self._holder == self.me

    @property
    def successor(self) -> str:
        return next(iter(self._waiting), self.me)

    @property
    def contested(self) -> bool:
        return bool(self._waiting)

    def wait_s(self, now_s: float) -> float:
        """How much longer to defer to the holder, unless there is news."""
        silence_s = SILENCE_S * (1 << self._holder_losses)
        return 0 if self.mine else max(0, self._holder_heard_s + silence_s - now_s)

    def on_outcome(self, won: bool) -> None:
        self.losses = max(self.losses - 1, 0) if won else min(self.losses + 1, _LOSSES_MAX)

    def on_wanted(self, writer: str, losses: int) -> None:
        if len(self._waiting) < _WAITING_MAX:
            self._waiting[writer] = min(losses, _LOSSES_MAX)

    def on_given(self, writer: str, now_s: float) -> None:
        as_before = self._holder_losses if writer == self._holder else 0
        self._holder_losses = self._waiting.pop(writer, as_before)
        self._holder, self._holder_heard_s = writer, now_s
