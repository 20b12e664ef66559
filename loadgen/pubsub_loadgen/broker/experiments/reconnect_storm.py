"""Measures many streams that reconnect at once, far behind the end of the log.

Each stream has its own identity, filter and cursor.
"""

from __future__ import annotations

import asyncio
import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from random import Random
from typing import NamedTuple

import orjson

from pubsub_loadgen.broker.connection import HOST, allow_connections, connections
from pubsub_loadgen.broker.deployment import (
    VALID_FOR_S,
    Deployment,
    client_tls,
    deployed,
    subscribe,
)
from pubsub_loadgen.broker.errors import RunFailed, WrongDelivery
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.recorder import Recorder
from pubsub_loadgen.broker.request_source import SEQ
from pubsub_loadgen.broker.usage import GENERATOR, Reading
from pubsub_loadgen.report.result import Result, at_most
from pubsub_loadgen.workloads import Event, Filter, generate
from pubsub_schemas.identity import Identity

_POLICY = {"group": "org:shipper"}
_BATCH = 500
_STAGGER = 5  # Events between one stream's cursor and the next one's.
_HANDSHAKES_AT_ONCE = 16
_RESUME_TIMEOUT_S = 120
_PROCESSES = "proxy", "matcher-0", GENERATOR


class Size(NamedTuple):
    streams: int
    behind: int  # The least number of events that each stream is behind.
    rounds: int


FULL = Size(1000, 100_000, rounds=3)
QUICK = Size(20, 2000, rounds=1)


class _Subscriber(NamedTuple):
    """A disconnected subscriber: where it resumes, and the events that it must then get."""

    token: str
    cursor: str
    missed: list[Event]


class _Cost(NamedTuple):
    seconds: float
    proxy_cpu_s: float
    matcher_cpu_s: float
    generator_cpu_s: float
    handshakes_s: float


async def measure(size: Size) -> Result:
    allow_connections(size.streams)
    with deployed() as broker:
        subscribers, all_trucks = await _fall_behind(broker, size)
        cases = {
            "1, of one truck": subscribers[:1],
            "1, of all the trucks": [all_trucks],
            f"{size.streams:,}, of one truck each": subscribers,
        }
        rounds = [
            [await _resume(broker, some) for some in cases.values()] for _ in range(1 + size.rounds)
        ]
    costs = [_median(each) for each in zip(*rounds[1:], strict=True)]  # Round 0 is a warm-up.
    one_s, all_trucks_s, many_s = (cost.seconds for cost in costs)
    return report(
        f"Streams that resume {size.behind:,} fleet events behind",
        ["streams", "deliveries", "s", "proxy CPU s", "matcher CPU s", "generator CPU s", "TLS s"],
        [
            [name, sum(len(each.missed) for each in some), *(round(s, 3) for s in cost)]
            for (name, some), cost in zip(cases.items(), costs, strict=True)
        ],
        at_most(f"time of {size.streams:,} streams, against one of them", many_s / one_s, 5),
        at_most("against one that has all their filters", many_s / all_trucks_s, 5),
        note="Each stream has its own identity, follows its own truck, and resumes from its own "
        f"cursor, {_STAGGER} events from the next, so nearly every event goes to one stream. The "
        "time runs from the first request for a websocket to the last event's arrival. TLS "
        "handshakes come before it: `TLS s` has both their sides. Meanwhile the load generator "
        "only stores bytes, and its CPU time is not subtracted. Medians of "
        f"{size.rounds} rounds; the log is in the proxy's cache.",
    )


async def _fall_behind(broker: Deployment, size: Size) -> tuple[list[_Subscriber], _Subscriber]:
    """Subscribes, and then publishes a backlog while no stream is open.

    Returns one subscriber for each truck, and a further one that has the filters of all of them.
    """
    staggered = size.streams * _STAGGER
    _, pool = generate("fleet", size.streams, staggered + size.behind)
    events = [{SEQ: seq, **event} for seq, event in enumerate(pool)]
    by_truck: dict[str, list[Event]] = {}
    for event in events:
        by_truck.setdefault(event["id"], []).append(event)
    await broker.put_policy("all", _POLICY)
    filters: list[Filter] = [[{"key": "id", "op": "eq", "val": truck}] for truck in by_truck]
    tokens = [broker.folder.issue_token(_shipper(truck), VALID_FOR_S) for truck in by_truck]
    await subscribe(broker.port, client_tls(broker.folder, _shipper("all")), filters)
    async with connections(1, broker.port, client_tls(broker.folder)) as [connection]:
        for wanted, token in zip(filters, tokens, strict=True):
            await connection.call(b"POST /v1/subscriptions", orjson.dumps(wanted), token)
    subscribers = []
    async with connections(1, broker.port, broker.publisher_tls) as [connection]:
        for truck, token, start in zip(
            by_truck, tokens, range(0, staggered, _STAGGER), strict=True
        ):
            answer = await connection.publish(orjson.dumps(events[start : start + _STAGGER]))
            missed = [each for each in by_truck[truck] if each[SEQ] >= start + _STAGGER]
            subscribers.append(_Subscriber(token, orjson.loads(answer)["cursor"], missed))
        for start in range(staggered, len(events), _BATCH):
            await connection.publish(orjson.dumps(events[start : start + _BATCH]))
    token = broker.folder.issue_token(_shipper("all"), VALID_FOR_S)
    all_trucks = _Subscriber(token, subscribers[-1].cursor, events[staggered:])
    Random(1).shuffle(subscribers)
    return subscribers, all_trucks


def _shipper(name: str) -> Identity:
    return Identity("shipper", name, roles=frozenset({"subscribe"}))


async def _resume(broker: Deployment, subscribers: list[_Subscriber]) -> _Cost:
    """Reconnects these subscribers at once, times their catch-up, and checks what they got."""
    url, tls = f"wss://{HOST}:{broker.port}/v1/stream?after=", client_tls(broker.folder)
    recorders = [
        Recorder(url + each.cursor, each.token, orjson.dumps(each.missed[-1]))
        for each in subscribers
    ]

    async def shake_hands(pending: Iterator[Recorder]) -> None:
        for recorder in pending:
            await recorder.connect(broker.port, tls)
            stack.callback(recorder.close)

    await _until_idle(broker)
    with ExitStack() as stack:
        began, pending = broker.meter.read(), iter(recorders)
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_HANDSHAKES_AT_ONCE):
                tasks.create_task(shake_hands(pending))
        connected = broker.meter.read()
        for recorder in recorders:
            recorder.request_stream()
        await asyncio.wait([each.done for each in recorders], timeout=_RESUME_TIMEOUT_S)
        ended = broker.meter.read()
    for subscriber, recorder in zip(subscribers, recorders, strict=True):
        _check([each["data"] for each in recorder.events()], subscriber.missed)
    proxy, matcher, generator = (_cpu_s(connected, ended, name) for name in _PROCESSES)
    seconds = ended.time_s - connected.time_s
    return _Cost(seconds, proxy, matcher, generator, connected.time_s - began.time_s)


def _check(got: list[Event], missed: list[Event]) -> None:
    if got != missed[: len(got)]:
        raise WrongDelivery("a stream did not get just what it had missed, in order")
    if len(got) < len(missed):
        problem = f"a stream ended, or had not caught up after {_RESUME_TIMEOUT_S} s"
        raise RunFailed(problem, "run it again on an idle machine")


async def _until_idle(broker: Deployment) -> None:
    """Waits for the proxy to be idle, so that closing the last round's streams is not timed."""
    for _ in range(100):
        before = broker.meter.read()
        await asyncio.sleep(0.1)
        if _cpu_s(before, broker.meter.read(), "proxy") < 0.02:
            return


def _cpu_s(before: Reading, after: Reading, process: str) -> float:
    return after.cpu_s[process] - before.cpu_s[process]


def _median(costs: Sequence[_Cost]) -> _Cost:
    return _Cost(*map(statistics.median, zip(*costs, strict=True)))
