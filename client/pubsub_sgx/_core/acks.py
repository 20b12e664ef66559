"""A consumer's acknowledgements: which one is to be sent, and whether the broker has it."""

import math

# Each ack is a record in the log, so a consumer with nothing to read moves on only this often.
_QUIET_INTERVAL_S = 60


class Acks:
    """An ack covers all before it and the broker's position only moves forward, so only the latest
    is kept, and sending it twice does no harm.

    Any thread may set `latest`. The rest belongs to whoever is reading.
    """

    def __init__(self) -> None:
        self.latest: str | None = None
        self.sent: str | None = None
        self.confirmed: str | None = None
        # An ack of any of these would cover all that the caller was given. Empty if one has.
        self._awaited: tuple[str, ...] = ()
        self._quiet_at_s = -math.inf

    def expect(self, *cursors: str) -> None:
        self._awaited = cursors

    def pass_over(self, before: str | None, position: str, now_s: float) -> None:
        """Acknowledge a stretch with no events, if the caller has acknowledged all before it.

        Else a quiet consumer would fall out of retention, and be told of a gap that held nothing.
        """
        if self._awaited and self.latest not in (*self._awaited, before):
            return
        self._awaited = ()
        if now_s >= self._quiet_at_s:
            self.latest, self._quiet_at_s = position, now_s + _QUIET_INTERVAL_S
