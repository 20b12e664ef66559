"""Where the retained log begins."""

from __future__ import annotations

from typing import NamedTuple

from pubsub_proxy.log.positions import BEGINNING, position_of


class LogStart(NamedTuple):
    """Only a sealed trim record moves it, so a store that drops records cannot cause a `gap`."""

    number: int = 0  # The last record dropped,
    digest: bytes = b""  # its hash,
    last_event: int = BEGINNING  # and the position of the last event dropped.

    @property
    def position(self) -> int:
        return position_of(self.number)

    def skip_to(self, position: int) -> int:
        """The horizon, if getting there from that position passes no event; else that position."""
        return self.position if self.last_event <= position < self.position else position
