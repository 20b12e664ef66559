"""How far behind the matchers and the streams are, as the age of the next record that they need."""

from __future__ import annotations

import asyncio
import math
import time
from typing import NamedTuple

from pubsub_proxy.delivery.stream import StreamState
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.positions import next_record
from pubsub_proxy.log.rewinds import corrected_time
from pubsub_proxy.log.seek import timed_records
from pubsub_proxy.service.broker import Broker
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.times import SECOND_NS

_READ_TIMEOUT_S = 1


class Lag(NamedTuple):
    matching_s: float  # Of matching for live streams, which no slow reader can hold back.
    stream_s: float  # Of the stream that is furthest behind


async def measure_lag(broker: Broker) -> Lag:
    router, log = broker.router, broker.log
    matched = sent = log.head
    for stream in router.streams:
        if stream.state is StreamState.STANDBY or stream.pace:  # It is behind on purpose.
            continue
        reached, unsent = router.reached(stream), stream.first_unsent
        sent = min(sent, reached if unsent is None else unsent - 1)
        if stream.state is StreamState.LIVE:
            matched = min(matched, reached)
    ages_s = await asyncio.gather(*(_age_s(log, each, log.head) for each in (matched, sent)))
    return Lag(*ages_s)


async def _age_s(log: Log, after: int, head: int) -> float:
    """The age of the first record past the position `after`. NaN if it cannot be read."""
    after = max(after, log.start.position)
    if after >= head:
        return 0
    try:
        async with asyncio.timeout(_READ_TIMEOUT_S):
            records = await timed_records(log.read, next_record(after), log.head_number)
    except (TimeoutError, Unavailable):
        return math.nan
    if not records:
        return 0
    time_ns = corrected_time(log.rewinds, records[0].number, records[0].entries[0].time_ns)
    return max(0, time.time_ns() - time_ns) / SECOND_NS
