"""Computes when `publish` sends each event: at a fixed --rate, or as in the past with --replay."""

from typing import Any

from pubsub_files.errors import InvalidFile, Warn
from pubsub_schemas.paths import Path, split_escaped, values_at
from pubsub_schemas.times import SECOND_NS, parse_time
from pubsub_schemas.values import as_number

# After a pause in the input, the schedule catches up by at most this, so that no burst follows.
_CATCH_UP_S = 0.05
# Tells the unit of a Unix time: as seconds this is the year 5138, and as milliseconds 1973. So a
# larger number is taken to be in the next finer unit.
_EPOCH_MAX = 1e11


class Rate:
    """Spaces events evenly, at `per_s` a second."""

    def __init__(self, per_s: float) -> None:
        self._interval_s = 1 / per_s
        self._next_s: float | None = None

    def due_s(self, now_s: float) -> float:
        due_s = now_s if self._next_s is None else max(self._next_s, now_s - _CATCH_UP_S)
        self._next_s = due_s + self._interval_s
        return max(due_s, now_s)


class Replay:
    """Keeps the gaps between events' times. It never reorders: what is late is due at once."""

    def __init__(self, key: str, speed: float, warn: Warn) -> None:
        self._key, self._speed, self._warn = key, speed, warn
        self._path: Path = split_escaped(key, ".")
        self._start: tuple[float, float] | None = None
        self._latest_s = float("-inf")
        self._warned = False

    def due_s(self, event: dict[str, Any], place: object, now_s: float) -> float:
        found = [event[self._key]] if self._key in event else values_at(event, self._path)
        if found in ([], [None]):
            if self._start is None:
                problem = f'the first event has no "{self._key}" to replay by'
                raise InvalidFile(str(place), problem, "name a field that holds its time")
            return now_s
        time_s = _seconds(found[0]) if len(found) == 1 else None
        if time_s is None:
            fix = "write it like 2026-01-31T12:00:00Z, or as a Unix time"
            raise InvalidFile(str(place), f'"{self._key}" is not a time', fix)
        if time_s < self._latest_s and not self._warned:
            self._warned = True
            problem = "the time goes backwards, so this event and others like it go at once"
            self._warn(InvalidFile(str(place), problem, "sort the file for a faithful replay"))
        self._latest_s = max(self._latest_s, time_s)
        self._start = self._start or (time_s, now_s)
        first_time_s, started_s = self._start
        return started_s + (time_s - first_time_s) / self._speed


def _seconds(value: object) -> float | None:
    if (number := as_number(value)) is not None:
        for per_s in (1, 10**3, 10**6, 10**9):
            if abs(number) < _EPOCH_MAX * per_s:
                return float(number / per_s)
        return None
    time_ns = parse_time(value)
    return None if time_ns is None else time_ns / SECOND_NS
