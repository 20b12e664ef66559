"""The positions of a fleet, in log order, and a SQLite database with the same events in clear."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_EVENT = (
    b'{"n":%d,"truck":"%b","customer":"customer-%d","lat":%d.%04d1,"lon":%d.%04d1,"speed":%d,'
    b'"cargo":{"kind":"pallets","kg":%d,"temp":%d},"status":"moving","driver":"driver-%d"}'
)
_HISTORY = "SELECT data FROM events WHERE truck = ? ORDER BY n"
_LATEST = """
    SELECT data FROM events
    WHERE n IN (SELECT max(n) FROM events WHERE customer = ? GROUP BY truck) ORDER BY n
"""


class PositionLog(NamedTuple):
    """Trucks report in turn, and each customer has an equal share of them.

    A few *tracked* trucks, of a customer of their own, report `history` times in a log of any
    length. So their histories are answers of one size, spread over the whole log.
    """

    events: int
    trucks: int
    customers: int
    tracked: int
    history: int

    def owner(self, number: int) -> tuple[str, int]:
        """The truck of that event, and its customer."""
        step = self.events // (self.tracked * self.history)
        if number % step == 0:
            return f"tracked-{number // step % self.tracked}", self.customers
        return f"truck-{number % self.trucks}", number % self.trucks % self.customers

    def event(self, n: int) -> bytes:
        truck, customer = self.owner(n)
        place = 48 + n % 5, n * 7 % 10_000, 4 + n % 9, n * 13 % 10_000
        cargo = n * 17 % 24_000, n % 9
        return _EVENT % (n, truck.encode(), customer, *place, n % 90, *cargo, n % self.trucks)

    def lines(self, numbers: Iterable[int]) -> bytes:
        return b"\n".join(map(self.event, numbers))

    def trucks_of(self, customer: int) -> list[str]:
        return [f"truck-{each}" for each in range(customer, self.trucks, self.customers)]


class SqlitePeer:
    """It runs in the benchmark's process, so its times include no round trip."""

    def __init__(self, path: Path, log: PositionLog) -> None:
        self._database = database = sqlite3.connect(path)
        database.execute("CREATE TABLE events (n INTEGER PRIMARY KEY, truck, customer, data)")
        rows = ((n, *log.owner(n), log.event(n)) for n in range(log.events))
        with database:
            database.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
            database.execute("CREATE INDEX by_truck ON events (truck)")
            database.execute("CREATE INDEX by_customer ON events (customer, truck)")

    def history(self, truck: str) -> list[bytes]:
        return [data for (data,) in self._database.execute(_HISTORY, [truck])]

    def latest(self, customer: int) -> list[bytes]:
        return [data for (data,) in self._database.execute(_LATEST, [customer])]

    def close(self) -> None:
        self._database.close()
