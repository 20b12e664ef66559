"""A consumer's acknowledgements: which one is to be sent, and whether the broker has it."""

import math

# Each ack is a record in the log, so an idle consumer advances its position only this often.
_IDLE_INTERVAL_S = 60


class Acks:
    """The cursors that the caller last acknowledged, that were last sent, and that were confirmed.

    Acks are cumulative and the broker's position only moves forward, so only the latest is kept,
    and sending it twice does no harm.

    Any thread may set `latest`. The rest belongs to whoever is reading.
    """

    def __init__(self) -> None:
        self.latest: str | None = None
        self.sent: str | None = None
        self.confirmed: str | None = None
        # An ack of any of these cursors covers every event that the caller was given. Empty if
        # there is no unacknowledged event.
        self._awaited: tuple[str, ...] = ()
        self._idle_ack_at_s = -math.inf

    def expect(self, *cursors: str) -> None:
        self._awaited = cursors

    def ack_heartbeat(self, before: str | None, position: str, now_s: float) -> None:
        """Acknowledge a heartbeat's `position`, if the caller has acknowledged all events so far.

        Otherwise an idle consumer's position would fall out of retention, and it would be told of
        a gap in which it missed nothing. `before` is the stream's cursor before the heartbeat.
        """
        if self._awaited and self.latest not in (*self._awaited, before):
            return
        self._awaited = ()
        if now_s >= self._idle_ack_at_s:
            self.latest, self._idle_ack_at_s = position, now_s + _IDLE_INTERVAL_S
