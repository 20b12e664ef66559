"""Which proxy holds the writer token, as one of them sees it. No I/O, and no clock.

Only one record can follow the head, so proxies pass a token around instead of racing. It stays with
the last writer until another asks for it, so a lone writer sends nothing. Each record names the
next holder, which so gets the token along with the record that it must follow. A holder with
nothing to write passes it on in a notice. A holder that is silent for `SILENCE_S` loses it. That
time doubles with each race that the holder has lately lost, so that a slow writer cannot starve.

Writers can disagree, after a lost message or a pause. Then two race, JetStream accepts one, and the
winner's record tells all who the holder is.
"""

from __future__ import annotations

SILENCE_S = 0.5
_LOSSES_MAX = 3
_WAITING_MAX = 256


class WriterToken:
    """Overflow: a writer that does not fit the queue asks again."""

    def __init__(self, me: str) -> None:
        self.me = me
        self.losses = 0  # Races that this writer has lately lost.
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
        """How much longer to wait for a silent holder before taking the token."""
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
