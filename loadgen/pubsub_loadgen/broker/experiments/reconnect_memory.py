"""Measures the proxy's resident memory while one subscriber reconnects thousands of times."""

from __future__ import annotations

from typing import NamedTuple

import orjson

from pubsub_loadgen.broker.connection import connections
from pubsub_loadgen.broker.deployment import (
    client_tls,
    deployed,
    drop,
    next_events,
    open_stream,
    subscribe,
)
from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.report.result import Cell, Plot, Result, at_most
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import KIB

_IDENTITY = Identity("shipper", "app", roles=frozenset({"publish", "subscribe"}))
_EVENT = {"id": "truck-1"}
_SAMPLES = 8


class Size(NamedTuple):
    reconnects: int


FULL = Size(8000)
QUICK = Size(40)


async def measure(size: Size) -> Result:
    step = size.reconnects // _SAMPLES
    with deployed() as broker:
        tls = client_tls(broker.folder, _IDENTITY)
        await subscribe(broker.port, tls, [[]])
        async with connections(1, broker.port, tls) as [publisher]:
            await publisher.publish(orjson.dumps(_EVENT))
        resident_mib = [broker.meter.read().resident_mib("proxy")]
        for count in range(1, step * _SAMPLES + 1):
            # Each stream replays the same event, so the log and its cache do not grow.
            stream = await open_stream(broker.port, tls, query="")
            if [event["data"] for event in await next_events(stream)] != [_EVENT]:
                raise WrongDelivery("a new stream did not get just the one event in the log")
            await (drop(stream) if count % 2 else stream.close())
            if count % step == 0:
                resident_mib.append(broker.meter.read().resident_mib("proxy"))
    half = _SAMPLES // 2
    late_growth_kib = KIB * (resident_mib[-1] - resident_mib[half]) / (step * half)
    rows: list[list[Cell]] = [[step * i, round(mib, 1)] for i, mib in enumerate(resident_mib)]
    return report(
        "The proxy's memory while a stream reconnects",
        ["reconnects", "proxy MiB"],
        rows,
        at_most("growth over the second half, in KiB for each reconnect", late_growth_kib, 1),
        plot=Plot(x="reconnects", y=["proxy MiB"], log_x=False, log_y=False),
        note="Each connection shows a client certificate and receives one event. Half of them end "
        "with the websocket closing handshake, and half are dropped.",
    )
