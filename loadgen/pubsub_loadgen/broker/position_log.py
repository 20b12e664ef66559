"""The positions of a fleet, in log order, and databases with the same events in clear."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import orjson

_EVENT = (
    b'{"n":%d,"truck":"%b","customer":"customer-%d","lat":%d.%04d1,"lon":%d.%04d1,"speed":%d,'
    b'"cargo":{"kind":"pallets","kg":%d,"temp":%d},"status":"moving","driver":"driver-%d"}'
)
_ITEM = '{"cursor":"%032x","publisher":"%s","time":"%s","data":%s}'
_ENVELOPE = "carrier", "2026-03-03T08:15:00.000000Z"
_COLUMNS = "n", "truck", "customer", "publisher", "time", "data"
_SELECT = "SELECT n, publisher, time, data FROM events WHERE {} ORDER BY n"
_OF_CUSTOMER = "n IN (SELECT max(n) FROM events WHERE customer = ? GROUP BY truck)"
# Both take the trucks as JSON. SQLite finds each one's last event with a single seek.
_LISTED_IN_SQLITE = (
    "n IN (SELECT (SELECT max(n) FROM events WHERE truck = value) FROM json_each(?))"
)
_LISTED_IN_DUCKDB = """n IN (
    SELECT max(n) FROM events WHERE truck IN (SELECT unnest(?::JSON::TEXT[])) GROUP BY truck
)"""
_SQLITE_SETTINGS = (
    "cache_size = -262144",
    f"mmap_size = {2**40}",
    "journal_mode = OFF",
    "synchronous = OFF",
)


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
    """A database in the benchmark's own process, so that its times include no round trip.

    It answers with a page of JSON, as the broker does.
    """

    def __init__(self, database: Any, listed: str) -> None:
        self._database, self._listed = database, listed

    def history(self, truck: str) -> bytes:
        return self._page("truck = ?", truck)

    def latest_of_customer(self, customer: int) -> bytes:
        return self._page(_OF_CUSTOMER, customer)

    def latest_of_trucks(self, trucks: list[str]) -> bytes:
        return self._page(self._listed, orjson.dumps(trucks).decode())

    def close(self) -> None:
        self._database.close()

    def _page(self, condition: str, argument: str | int) -> bytes:
        rows = self._database.execute(_SELECT.format(condition), [argument]).fetchall()
        return f'{{"items":[{",".join([_ITEM % each for each in rows])}]}}'.encode()


def in_sqlite(folder: Path, log: PositionLog) -> Peer:
    database = sqlite3.connect(folder / "peer.sqlite", check_same_thread=False)
    for setting in _SQLITE_SETTINGS:
        database.execute(f"PRAGMA {setting}")
    database.execute(f"CREATE TABLE events (n INTEGER PRIMARY KEY, {', '.join(_COLUMNS[1:])})")
    with database:
        database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", _rows(log))
        database.execute("CREATE INDEX by_truck ON events (truck)")
        database.execute("CREATE INDEX by_customer ON events (customer, truck)")
        database.execute("ANALYZE")
    return Peer(database, _LISTED_IN_SQLITE)


def in_duckdb(folder: Path, log: PositionLog) -> Peer:
    """DuckDB loads a file far faster than it takes rows."""
    with (rows := folder / "peer.tsv").open("w") as file:
        file.writelines("\t".join(map(str, each)) + "\n" for each in _rows(log))
    database = duckdb.connect(folder / "peer.duckdb")
    columns = f"names = {list(_COLUMNS)}, types = {{'time': 'TEXT'}}"
    source = f"read_csv(?, delim = '\t', quote = '', header = false, {columns})"
    database.execute(f"CREATE TABLE events AS FROM {source}", [str(rows)])
    rows.unlink()
    database.execute("CREATE INDEX by_truck ON events (truck)")
    database.execute("CREATE INDEX by_customer ON events (customer)")
    database.execute("CHECKPOINT")
    return Peer(database, _LISTED_IN_DUCKDB)


def _rows(log: PositionLog) -> Iterable[tuple[int, str, int, str, str, str]]:
    return ((n, *log.owner(n), *_ENVELOPE, log.event(n).decode()) for n in range(log.events))
