"""Shards: N workers split a subscription, and all events with one key go to the same worker."""

from __future__ import annotations

import re
import zlib
from typing import Any, NamedTuple

from pubsub_schemas.errors import Invalid
from pubsub_schemas.filter_parser import check_key
from pubsub_schemas.limits import Limits
from pubsub_schemas.meter import UNMETERED, Meter, metered_sort

SHARDS_MAX = 1024

_GRAMMAR = re.compile(r"([0-9]{1,4})/([0-9]{1,4})")
_MIXER = 0x5BD1E995  # Odd, and small enough that its product with a CRC fits a machine word.


class Shard(NamedTuple):
    number: int
    total: int
    by: str  # a filter's `key`, as it was written

    def holds(self, key: int) -> bool:
        """`key` is what `shard_key` gave for an event."""
        return key % self.total == self.number


def parse_shard(shard: str | None, by: str | None, limits: Limits) -> Shard | None:
    """Reads `?shard=I/N&by=PATH`. None if there is neither."""
    if shard is None:
        if by is None:
            return None
        fix = "add shard=I/N or every_s=N, or leave out `by`"
        raise Invalid("shard", "it is missing beside `by`", fix)
    parts = _GRAMMAR.fullmatch(shard)
    if parts is None or not int(parts[1]) < int(parts[2]) <= SHARDS_MAX:
        fix = f"give I/N with 0 <= I < N <= {SHARDS_MAX}, such as 0/4"
        raise Invalid("shard", "this is not a shard", fix)
    if by is None:
        fix = "add by=PATH, naming the field whose events must stay in order"
        raise Invalid("by", "it is missing beside `shard`", fix)
    check_key(by, "by", limits, Invalid)
    return Shard(int(parts[1]), int(parts[2]), by)


def shard_key(values: list[Any], meter: Meter = UNMETERED) -> int:
    """Hashes an event's values at `by`, in any order. A missing key has no values.

    Consumers' stored positions depend on which shard gets an event, so this must never change.
    """
    text = (
        _canonical(values[0], meter)
        if len(values) == 1
        else ",".join(metered_sort({_canonical(value, meter) for value in values}, meter))
    )
    data = text.encode() or b"\0"
    # The last byte is added, not mixed in. So truck-1 to truck-9 go round the shards in turn,
    # where chance would often leave one of a few workers idle.
    return (zlib.crc32(data[:-1]) * _MIXER >> 31) + data[-1]


def _canonical(value: Any, meter: Meter) -> str:
    """Returns canonical text for a value, which is the same for values that filters call equal."""
    meter.spend(4)
    if isinstance(value, str):
        return f'"{value}'
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else "{}/{}".format(*value.as_integer_ratio())
    if isinstance(value, list):
        return "[" + ",".join([_canonical(element, meter) for element in value])
    if isinstance(value, dict):
        names = metered_sort(value, meter)
        return "{" + ",".join([f"{name}:{_canonical(value[name], meter)}" for name in names])
    return str(value)
