"""Where the retained log begins."""

from __future__ import annotations

from typing import NamedTuple

from pubsub_proxy.log.positions import BEGINNING, position_of


class LogStart(NamedTuple):
    """Only a sealed trim record moves it, so a store that drops records cannot cause a `gap`."""

    number: int = 0  # Of the last record that retention has dropped.
    digest: bytes = b""  # That record's hash.
    last_event: int = BEGINNING  # The position of the last event dropped.

    @property
    def position(self) -> int:
        return position_of(self.number)

    def skip_to(self, position: int) -> int:
        """Moves a position up to the log's start, if no dropped event lies in between."""
        return self.position if self.last_event <= position < self.position else position
