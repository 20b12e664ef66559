"""The record that is being put together for the next commit.

Commands decide against the state that the record will follow, which does not yet show the other
commands in the record. So each claims what it depends on. When two claims meet, the later command
waits for the next record, where it will see the outcome of the earlier.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable

from pubsub_proxy.log import levels
from pubsub_proxy.log.entries import ENTRY_BYTES, TICK_NS, Entry
from pubsub_proxy.log.positions import position_of
from pubsub_proxy.state.table import Usage
from pubsub_schemas.errors import Conflict
from pubsub_schemas.limits import MIB

_RECORD_BYTES = 1 * MIB  # A record takes no further command once it has this much.


class MustWait(Exception):
    """The command depends on an earlier one in the record, or does not fit. It gets the next."""


class PendingRecord:
    """`admit` is given each entry, and raises if the log has no room for it.

    `level_range` is the lowest and the highest feature level that the record may have.
    """

    def __init__(
        self,
        number: int,
        last_time_ns: int,
        now_ns: int,
        admit: Callable[[Entry], None],
        doubt_ns: int = 0,
        level_range: tuple[int, int] = (levels.FIRST, levels.LATEST),
    ) -> None:
        self.number = number
        self.entries: list[Entry] = []
        self.events: list[bytes] = []
        self.level, self._level_max = level_range
        self.is_needed = False  # It is to be appended even if it has no entry.
        self.position = position_of(number, 0)
        self.now_ns = now_ns
        self.doubt_ns = doubt_ns  # How much later than `now_ns` the true time may be.
        self._admit = admit
        # No two entries share a time, so a `since` of now cannot open an event from just before.
        self.time_ns = max(now_ns - now_ns % TICK_NS, last_time_ns + TICK_NS)
        self.bytes_free = _RECORD_BYTES
        self._claims: dict[Hashable, set[Hashable]] = {}
        self._growth: dict[Hashable, Usage] = {}

    def is_full(self) -> bool:
        return self.bytes_free <= 0

    def close(self) -> None:
        """Every later command waits for the next record."""
        self.bytes_free = 0

    def claim(self, table: Hashable, ids: Collection[Hashable] = ("",)) -> None:
        """Raises MustWait if an earlier command in this record has claimed any of those items."""
        claimed = self._claims.setdefault(table, set())
        if claimed and not claimed.isdisjoint(ids):
            raise MustWait
        claimed.update(ids)

    def check_room(self, size: int) -> None:
        """Raises MustWait if that much would make the commands already in it wait much longer."""
        if self.entries and size > self.bytes_free:
            raise MustWait

    def growth(self, table: Hashable) -> Usage:
        """What this record already adds to a table, for its quota."""
        return self._growth.get(table, Usage())

    def grow(self, table: Hashable, usage: Usage) -> None:
        self._growth[table] = self.growth(table).plus(usage)

    def add(self, entry: Entry, size: int = 0, level: int = levels.FIRST) -> None:
        """`size` is the bytes of its filters or policy, and `level` is the level that they need."""
        level = max(level, entry.level)
        if level > self._level_max:
            raise Conflict(
                f"this needs feature level {level}, and the log has level {self._level_max}",
                "once every proxy and matcher is upgraded, the broker's operator must run "
                f"`pubsub-sgx cluster raise-level {level}`",
                code="level_too_low",
            )
        self._admit(entry)
        self.level = max(self.level, level)
        self.entries.append(entry)
        self.time_ns += TICK_NS
        self.bytes_free -= ENTRY_BYTES + size

    def require(self, org: str) -> None:
        """Makes the record be appended even if it gets no entry, at that org's expense."""
        if not (self.entries or self.is_needed):
            self._admit(Entry(self.time_ns, org, ""))
            self.is_needed = True

    def add_events(self, lines: bytes, count: int) -> None:
        if count:
            self.events.append(lines)
            self.position += count
            self.bytes_free -= len(lines)
