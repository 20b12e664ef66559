"""The positions of a fleet, in log order, and databases with the same events in clear."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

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


class Peer:
    """A database in the benchmark's own process, so that its times include no round trip."""

    def __init__(self, database: Any) -> None:
        self._database = database

    def history(self, truck: str) -> list[str]:
        return [data for (data,) in self._database.execute(_HISTORY, [truck]).fetchall()]

    def latest(self, customer: int) -> list[str]:
        return [data for (data,) in self._database.execute(_LATEST, [customer]).fetchall()]

    def close(self) -> None:
        self._database.close()


def in_sqlite(folder: Path, log: PositionLog) -> Peer:
    database = sqlite3.connect(folder / "peer.sqlite")
    database.execute("CREATE TABLE events (n INTEGER PRIMARY KEY, truck, customer, data)")
    with database:
        database.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", _rows(log))
        database.execute("CREATE INDEX by_truck ON events (truck)")
        database.execute("CREATE INDEX by_customer ON events (customer, truck)")
    return Peer(database)


def in_duckdb(folder: Path, log: PositionLog) -> Peer:
    """DuckDB loads a file far faster than it takes rows."""
    with (rows := folder / "peer.tsv").open("w") as file:
        file.writelines(f"{n}\t{truck}\t{who}\t{data}\n" for n, truck, who, data in _rows(log))
    database = duckdb.connect(folder / "peer.duckdb")
    names = "['n', 'truck', 'customer', 'data']"
    source = f"read_csv(?, delim = '\t', quote = '', header = false, names = {names})"
    database.execute(f"CREATE TABLE events AS FROM {source}", [str(rows)])
    rows.unlink()
    database.execute("CREATE INDEX by_truck ON events (truck)")
    database.execute("CREATE INDEX by_customer ON events (customer)")
    database.execute("CHECKPOINT")
    return Peer(database)


def _rows(log: PositionLog) -> Iterable[tuple[int, str, int, str]]:
    return ((n, *log.owner(n), log.event(n).decode()) for n in range(log.events))
