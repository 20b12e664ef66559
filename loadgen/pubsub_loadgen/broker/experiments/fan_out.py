"""Compares the cost of delivering one event to many subscribers with Mosquitto and Centrifugo."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from random import Random
from typing import NamedTuple

import orjson

from pubsub_loadgen.broker.connection import allow_connections
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.fan_out import centrifugo, mosquitto, ours
from pubsub_loadgen.broker.fan_out.ours import GROUPS
from pubsub_loadgen.broker.fan_out.timing import Audience, Cost, median, time_events
from pubsub_loadgen.broker.request_source import SEQ
from pubsub_loadgen.peers import toolchains
from pubsub_loadgen.peers.rules import Unavailable
from pubsub_loadgen.report.result import Cell, Result, at_most, bars
from pubsub_loadgen.workloads import Event

_SMALL_EVENT_BYTES = 200
# This event is wide enough that projecting and serialising it once for each stream would be
# measurable beside the cost of sending it.
_WIDE_FIELDS = tuple(f"sensor{number}" for number in range(100))
_TIMING = (
    "While an event is timed, the load generator only stores each subscriber's encrypted bytes, "
    "and it decrypts and checks them afterwards."
)


class Run(NamedTuple):
    subscribers: int
    events: int  # In each round.
    rounds: int
    warm_up_rounds: int = 1  # These come first, and do not count.


class Size(NamedTuple):
    small_events: Run
    wide_events: Run


# A matcher compiles its code during its first hundred small batches, which is a cost of starting.
FULL = Size(Run(900, events=30, rounds=5, warm_up_rounds=4), Run(5000, events=3, rounds=3))
QUICK = Size(Run(20, events=3, rounds=1), Run(30, events=2, rounds=1))


async def delivery_cost(size: Size) -> Result:
    """Server CPU time for each delivery of a small event, against Mosquitto's."""
    run = size.small_events
    allow_connections(3 * run.subscribers)
    peer, skipped = locate("Mosquitto", mosquitto.find)
    async with AsyncExitStack() as stack:
        sides = [(await stack.enter_async_context(ours.streams(run.subscribers))).audience]
        sides += [await stack.enter_async_context(ours.mqtt_audience(run.subscribers))]
        if peer:
            sides += [await stack.enter_async_context(mosquitto.audience(peer, run.subscribers))]
        costs = await _in_turns(sides, map(small_event, itertools.count()), run)
    targets = [
        at_most(f"CPU {delivery}, against Mosquitto's", own.cpu_ms / theirs.cpu_ms, 1.5)
        for theirs in costs[2:]
        for delivery, own in zip(["a delivery", "an MQTT delivery"], costs[:2], strict=True)
    ]
    columns = ["system", "CPU µs a delivery", "the matcher's part", "ms to the last subscriber"]
    to_us = 1000 / run.subscribers
    return report(
        f"One {_SMALL_EVENT_BYTES}-byte event at a time to {run.subscribers:,} subscribers",
        columns,
        [
            [side.name, to_us * cpu_ms, to_us * matcher_ms or None, last_ms]
            for side, (last_ms, cpu_ms, matcher_ms) in zip(sides, costs, strict=True)
        ],
        *targets,
        plot=bars("system", [columns[1]]),
        note=f"{skipped}All use TLS. Ours syncs each event to its log, and checks a policy for "
        "each subscriber; Mosquitto has no persistence and no access control. MQTT is 3.1.1 at "
        "QoS 0, and the first row is websockets. "
        f"Medians of {run.rounds} rounds of {run.events} events, taken in turns, after "
        f"{run.warm_up_rounds * run.events} events to warm up. {_TIMING}",
    )


async def many_streams(size: Size) -> Result:
    """One wide event to many streams, against Centrifugo, and with fields hidden."""
    run, events = size.wide_events, map(_wide_event, itertools.count())
    allow_connections(2 * run.subscribers)
    peer, skipped = locate("Centrifugo", toolchains.centrifugo)
    async with ours.streams(run.subscribers) as streams:
        async with AsyncExitStack() as stack:
            sides = [streams.audience]
            if peer:
                opening = centrifugo.audience(peer, run.subscribers)
                sides += [await stack.enter_async_context(opening)]
            whole, *theirs = await _in_turns(sides, events, run)
        hidden = _WIDE_FIELDS[:GROUPS]
        await streams.grant([[SEQ, *(f for f in _WIDE_FIELDS if f != field)] for field in hidden])
        [views] = await _in_turns([streams.audience], events, run, hidden)
    names = [*(side.name for side in sides), f"PubSub-SGX, {GROUPS} views"]
    rows: list[list[Cell]] = [
        [name, cost.last_arrival_ms, cost.cpu_ms, cost.matcher_cpu_ms or None]
        for name, cost in zip(names, [whole, *theirs, views], strict=True)
    ]
    return report(
        f"One event of {len(_WIDE_FIELDS)} fields to {run.subscribers:,} open streams",
        ["system", "ms to the last stream", "server CPU ms", "the matcher's part"],
        rows,
        at_most("ms to the last stream", whole.last_arrival_ms, 250),
        *(at_most("CPU, against Centrifugo's", whole.cpu_ms / each.cpu_ms, 1) for each in theirs),
        # A whole event is forwarded as it was received. This target fails if the broker projects
        # the event once for each stream, and not once for each view.
        at_most(f"CPU with {GROUPS} views, against none", views.cpu_ms / whole.cpu_ms, 1.5),
        at_most("KiB an idle stream", streams.idle_stream_kib, 100),
        plot=bars("system", ["ms to the last stream", "server CPU ms"]),
        note=f"{skipped}Both use websockets over TLS. Centrifugo keeps no history, and may use "
        f"every core. Each view hides one field. Medians of {run.rounds} rounds of {run.events} "
        f"events, taken in turns. {_TIMING}",
    )


def locate(name: str, find: Callable[[], str]) -> tuple[str | None, str]:
    """A peer's executable, or else a sentence that says why the peer is skipped."""
    try:
        return find(), ""
    except Unavailable as reason:
        return None, f"{name} was skipped: {reason}. "


async def _in_turns(
    sides: Sequence[Audience],
    events: Iterator[Event],
    run: Run,
    hidden: Sequence[str | None] = (None,),
) -> list[Cost]:
    rounds = []
    for _ in range(run.warm_up_rounds + run.rounds):
        some = list(itertools.islice(events, run.events))
        rounds.append([await time_events(side, some, hidden) for side in sides])
    return [median(costs) for costs in zip(*rounds[run.warm_up_rounds :], strict=True)]


def small_event(seq: int) -> Event:
    bare = {SEQ: seq, "padding": ""}
    return {**bare, "padding": "x" * (_SMALL_EVENT_BYTES - len(orjson.dumps(bare)))}


def _wide_event(seq: int) -> Event:
    random = Random(seq)
    return {SEQ: seq, **{field: round(random.uniform(0, 1000), 2) for field in _WIDE_FIELDS}}
