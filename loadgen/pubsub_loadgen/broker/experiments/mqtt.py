"""What MQTT publishing costs the server, beside Mosquitto: in a burst, and from many devices."""

from __future__ import annotations

import asyncio
import itertools
import ssl
import statistics
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from time import perf_counter
from typing import NamedTuple

import orjson

from pubsub_loadgen.broker import bare_app, mqtt
from pubsub_loadgen.broker.connection import allow_connections, connections
from pubsub_loadgen.broker.deployment import (
    PUBLISHER,
    Deployment,
    client_tls,
    deployed,
    drop,
    next_events,
    open_stream,
)
from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.experiments.fan_out import locate, small_event
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.fan_out import mosquitto
from pubsub_loadgen.broker.usage import Meter
from pubsub_loadgen.report.result import Cell, Result, at_most, bars
from pubsub_proxy.base.waiting import wait_at_most
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import KIB

_IN_FLIGHT = 100
_TOPICS = 1000
_OPENED_AT_ONCE = 16
_DELIVERY_TIMEOUT_S = 60
_READER = Identity(PUBLISHER.org, "desk", roles=frozenset({"subscribe"}))
_TERMS = (
    "Both use MQTT 3.1.1 over TLS, and 200-byte JSON. Ours seals each message and syncs it before "
    "its PUBACK; Mosquitto has no persistence and no access control. CPU time is that of all the "
    "server's processes. Every delivery is checked, and all of our log is read back."
)


class Size(NamedTuple):
    burst: int  # Messages in each round. One more round comes first, as a warm-up.
    rounds: int
    devices: int
    period_s: float
    periods: int


FULL = Size(burst=50_000, rounds=5, devices=10_000, period_s=10, periods=3)
QUICK = Size(burst=300, rounds=1, devices=20, period_s=0.1, periods=2)


class _Side:
    """One server, and the messages that it has been sent."""

    def __init__(self, name: str, port: int, meter: Meter, *tls: ssl.SSLContext) -> None:
        self.name, self.port, self.meter = name, port, meter
        self.publisher_tls, self.reader_tls = tls
        self.sent: list[bytes] = []

    def messages(self, count: int) -> list[mqtt.Message]:
        numbers = range(len(self.sent), len(self.sent) + count)
        self.sent += [orjson.dumps(small_event(n)) for n in numbers]
        return [(b"trucks/%d/position" % (n % _TOPICS), self.sent[n]) for n in numbers]


async def publish_cost(size: Size) -> Result:
    """Server CPU time for each publish at QoS 1, with nobody subscribed and with one subscriber."""
    peer, skipped = locate("Mosquitto", mosquitto.find)
    async with AsyncExitStack() as stack:
        sides = [await stack.enter_async_context(each) for each in _sides(peer)]
        bare = stack.enter_context(bare_app.serving(bare_app.Kind.MQTT_SYNCED))
        floor = _Side("Parsing and syncing", bare.port, bare.meter, bare.tls, bare.tls)
        cases = [*itertools.product(sides, (False, True)), (floor, False)]
        rounds = [
            [await _burst(side, size.burst, reads) for side, reads in cases]
            for _ in range(1 + size.rounds)
        ]
    costs = dict(zip(cases, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True))
    ours, *peers = (costs[side, False] for side in sides)
    columns = ["system", "CPU µs a publish", "with its delivery to one subscriber"]
    return report(
        f"Publishing at QoS 1 on one connection, with {_IN_FLIGHT} in flight",
        columns,
        [[side.name, costs[side, False], costs.get((side, True))] for side in (*sides, floor)],
        *(at_most("CPU a publish, against Mosquitto's", ours / theirs, 1) for theirs in peers),
        plot=bars("system", columns[1:]),
        note=f"{skipped}{_TERMS} Medians of {size.rounds} rounds of {size.burst:,} messages, taken "
        "in turns. The subscriber asks for QoS 0. The last row is a server on the proxy's own TLS "
        "code that only parses each message, and syncs a plain file before its PUBACK.",
    )


async def many_devices(size: Size) -> Result:
    """The memory and CPU time that many connections take, each publishing now and then."""
    allow_connections(size.devices + _OPENED_AT_ONCE)
    peer, skipped = locate("Mosquitto", mosquitto.find)
    rows: list[list[Cell]] = []
    for opening in _sides(peer):
        async with opening as side:
            rows.append([side.name, *(figures := await _fleet(side, size))])
        if len(rows) == 1:
            target = at_most("KiB a connection", figures[1], 100)
    columns = ["system", "% of a core", "KiB a connection", "99% of PUBACKs within, ms"]
    return report(
        f"{size.devices:,} connections that each publish every {size.period_s:g} s",
        columns,
        rows,
        target,
        plot=bars("system", columns[1:3]),
        note=f"{skipped}{_TERMS} One subscriber gets every message. Memory is the growth of the "
        f"processes' resident size, after {size.periods} messages from each connection.",
    )


def _sides(peer: str | None) -> Iterator[AbstractAsyncContextManager[_Side]]:
    yield _ours()
    if peer is not None:
        yield _mosquitto(peer)


@asynccontextmanager
async def _ours() -> AsyncIterator[_Side]:
    with deployed(1, None, "--mqtt-port", "0") as broker:
        await broker.put_policy("own", {"group": f"org:{_READER.org}"})
        tls = broker.publisher_tls, client_tls(broker.folder, _READER)
        yield (side := _Side("PubSub-SGX", broker.mqtt_port, broker.meter, *tls))
        await _check_log(broker, side)


@asynccontextmanager
async def _mosquitto(executable: str) -> AsyncIterator[_Side]:
    with mosquitto.serving(executable) as server:
        yield _Side(server.name, server.port, server.meter, server.tls, server.tls)


async def _burst(side: _Side, count: int, has_subscriber: bool) -> float:
    """Returns the CPU µs for each message."""
    async with AsyncExitStack() as stack:
        publisher = await stack.enter_async_context(mqtt.connected(side.port, side.publisher_tls))
        messages = side.messages(count)
        reader = await _subscribe(side, stack) if has_subscriber else None
        before = side.meter.read()
        await publisher.publish(messages, _IN_FLIGHT)
        if reader and await _take(reader, count) != side.sent[-count:]:
            raise WrongDelivery(f"{side.name} delivered other messages than were published")
        return sum(side.meter.read().cpu_s_since(before).values()) / count * 1e6


async def _fleet(side: _Side, size: Size) -> tuple[float, float, float]:
    """Returns the share of a core in percent, the KiB for each device, and the p99 in ms."""
    waits_s: list[float] = []
    devices: list[mqtt.MqttConnection] = []

    async def open_some(indexes: Iterator[int]) -> None:
        for _ in indexes:
            opening = mqtt.connected(side.port, side.publisher_tls)
            devices.append(await stack.enter_async_context(opening))

    async def report_in(device: mqtt.MqttConnection, first_s: float) -> None:
        for period in range(size.periods):
            await asyncio.sleep((due_s := first_s + period * size.period_s) - perf_counter())
            await device.publish(side.messages(1), 1)
            waits_s.append(perf_counter() - due_s)

    async with AsyncExitStack() as stack:
        reader, indexes = await _subscribe(side, stack), iter(range(size.devices))
        empty = side.meter.read()
        await asyncio.gather(*map(open_some, itertools.repeat(indexes, _OPENED_AT_ONCE)))
        before = side.meter.read()
        async with asyncio.TaskGroup() as tasks:
            for index, device in enumerate(devices):
                tasks.create_task(
                    report_in(device, before.time_s + (1 + index / size.devices) * size.period_s)
                )
            await asyncio.sleep(size.period_s)
            before = side.meter.read()
        if sorted(await _take(reader, len(side.sent))) != sorted(side.sent):
            raise WrongDelivery(f"{side.name} delivered other messages than were published")
        after = side.meter.read()
    cpu_s = after.cpu_s_since(before)
    grown = sum(after.resident_bytes[name] - empty.resident_bytes[name] for name in cpu_s)
    percent = 100 * sum(cpu_s.values()) / (after.time_s - before.time_s)
    return percent, grown / KIB / size.devices, 1000 * statistics.quantiles(waits_s, n=100)[-1]


async def _subscribe(side: _Side, stack: AsyncExitStack) -> mqtt.MqttConnection:
    reader = await stack.enter_async_context(mqtt.connected(side.port, side.reader_tls))
    await reader.subscribe("trucks/+/position")
    return reader


async def _take(reader: mqtt.MqttConnection, count: int) -> list[bytes]:
    """The payloads that it has got, once they are so many, or have stopped coming."""
    arrived = asyncio.Event()
    reader.on_delivery = arrived.set
    while len(reader.payloads) < count and await wait_at_most(_DELIVERY_TIMEOUT_S, arrived):
        arrived.clear()
    return reader.payloads


async def _check_log(broker: Deployment, side: _Side) -> None:
    async with connections(1, broker.port, side.reader_tls) as [connection]:
        await connection.call(b"PUT /v1/subscriptions/all", b'{"filter":[],"start":"earliest"}')
    async with connections(1, broker.port, side.publisher_tls) as [connection]:
        await connection.publish(b"{}")  # It marks the end.
    stream, stored = await open_stream(broker.port, side.reader_tls, query=""), list[bytes]()
    while stored[-1:] != [b"{}"]:
        stored += [orjson.dumps(event["data"]) for event in await next_events(stream)]
    await drop(stream)
    if sorted(stored[:-1]) != sorted(side.sent):
        raise WrongDelivery("the log holds other messages than were acknowledged")
