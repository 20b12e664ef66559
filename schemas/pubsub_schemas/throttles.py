"""Throttles: a stream that carries, of each window of time, only each key's last match."""

from __future__ import annotations

import re
from typing import NamedTuple

from pubsub_schemas.errors import Invalid
from pubsub_schemas.filter_parser import check_key
from pubsub_schemas.limits import Limits
from pubsub_schemas.times import SECOND_NS

_SECONDS = re.compile(r"[1-9][0-9]{0,17}")


class Throttle(NamedTuple):
    every_s: int
    by: str  # a filter's `key`, as it was written

    def window_start_ns(self, time_ns: int) -> int:
        return time_ns - time_ns % (self.every_s * SECOND_NS)

    def window_end_ns(self, time_ns: int) -> int:
        """The first instant of the next window."""
        return self.window_start_ns(time_ns) + self.every_s * SECOND_NS


def parse_throttle(every_s: str, by: str | None, delay_s: float, limits: Limits) -> Throttle:
    """Reads `?every_s=N&by=PATH`."""
    if not _SECONDS.fullmatch(every_s):
        fix = "give a whole number of seconds, 1 or more"
        raise Invalid("every_s", "this is not the length of a window", fix)
    if int(every_s) + delay_s > limits.retention_s:
        problem = "retention would drop a window's first events before they were delivered"
        fix = f"keep `every_s` plus `delay_s` within {limits.retention_s} seconds"
        raise Invalid("every_s", problem, fix)
    if by is None:
        fix = "add by=PATH, naming the field for whose values the last event is kept"
        raise Invalid("by", "it is missing beside `every_s`", fix)
    check_key(by, "by", limits, Invalid)
    return Throttle(int(every_s), by)
