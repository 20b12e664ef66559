"""The steps of which scenarios are made. Each is plain data, and its `repr` describes it in full.

What a step sends is drawn from a generator seeded with that `repr`, so it is the same in each run,
but for the times at which policies expire. A step ends at its first refusal. In `who` and `group`,
`{}` stands for a running index.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import inf
from random import Random
from time import perf_counter, time_ns
from urllib.parse import quote

import orjson

from pubsub_loadgen.broker.errors import Refused
from pubsub_loadgen.broker.isolation.checker import NUMBER, org_of
from pubsub_loadgen.broker.isolation.shapes.connections import CONNECTIONS, SELIS_LINES
from pubsub_loadgen.broker.isolation.shapes.events import EVENTS
from pubsub_loadgen.broker.isolation.shapes.filters import FILTERS
from pubsub_loadgen.broker.isolation.shapes.mqtt import MQTT
from pubsub_loadgen.broker.isolation.shapes.policies import POLICIES
from pubsub_loadgen.broker.isolation.shapes.requests import REQUESTS, TOKEN, Request, with_json
from pubsub_loadgen.broker.isolation.shapes.shape import LIMITS
from pubsub_loadgen.broker.isolation.tenants import Failed, Tenants
from pubsub_loadgen.broker.probe import QUIET_ORG
from pubsub_loadgen.workloads import Event
from pubsub_schemas.limits import MIB
from pubsub_schemas.times import SECOND_NS, format_time

COSTLY_ORG = "costly"
COSTLY = f"{COSTLY_ORG}/app"
POLL_S = 0.02

_AT_ONCE = 16
_SUBSCRIPTIONS_A_REQUEST = 1000
_NUMBER_BYTES = 20
_EXPIRY_MAX_S = 3
_DELAY_MAX_S = 2  # Of a stream that is read, and so must be waited for.


@dataclass(frozen=True)
class Step:
    async def run(self, tenants: Tenants) -> None:
        """Raises Failed if the broker refuses."""
        raise NotImplementedError

    async def attempt(self, tenants: Tenants) -> None:
        with suppress(Failed):
            await self.run(tenants)

    @cached_property
    def _random(self) -> Random:
        return Random(repr(self))


@dataclass(frozen=True)
class Subscribe(Step):
    """Stores `count` filters of one shape."""

    shape: str
    count: int
    size: int = 1
    who: str = COSTLY

    async def run(self, tenants: Tenants) -> None:
        for items in self._requests():
            body = b'{"subscriptions":[%b]}' % b",".join(items)
            await tenants.call(self.who, Request("POST /v1/subscriptions:batch", body))

    def _requests(self) -> Iterator[list[bytes]]:
        items: list[bytes] = []
        total_bytes = 0
        for index in range(self.count):
            made = FILTERS[self.shape].make(self._random, self.size)
            item = orjson.dumps({"id": f"{self.shape}-{index}" if index else "0", "filter": made})
            if items and (len(items) == _SUBSCRIPTIONS_A_REQUEST or total_bytes + len(item) > MIB):
                yield items
                items, total_bytes = [], 0
            items.append(item)
            total_bytes += len(item)
        yield items


@dataclass(frozen=True)
class Grant(Step):
    """Stores `count` policies of one shape. It must come before the org publishes."""

    shape: str
    group: str
    count: int = 1
    size: int = 1

    async def run(self, tenants: Tenants) -> None:
        async def put(index: int) -> None:
            policy = POLICIES[self.shape].make(self._random, self.size, index)
            policy |= {"group": self.group.format(index), "since": None}
            await tenants.call(COSTLY, with_json("POST /v1/policies", policy))
            tenants.history.grant(org_of(COSTLY), policy)

        await _for_each(self.count, put)


@dataclass(frozen=True)
class RewritePolicy(Step):
    """Replaces one policy with another for the same group. Neither shows a field that exists."""

    group: str

    async def run(self, tenants: Tenants) -> None:
        fields = [f"absent{self._random.getrandbits(32)}"]
        policy = {"group": self.group.format(0), "fields": fields, "since": None}
        await tenants.call(COSTLY, with_json("PUT /v1/policies/rewritten", policy))


@dataclass(frozen=True)
class PartnersOnly(Step):
    """Has the quiet org take events only from its partners, of which it has none."""

    async def run(self, tenants: Tenants) -> None:
        request = with_json("PUT /v1/partners/*", {"suspended": True})
        await tenants.call(f"{QUIET_ORG}/admin", request)


@dataclass(frozen=True)
class Expire(Step):
    """Stores `count` policies that expire within seconds. None shows a field that exists."""

    group: str
    count: int = 1

    async def run(self, tenants: Tenants) -> None:
        async def put(index: int) -> None:
            expires = format_time(time_ns() + self._random.randrange(_EXPIRY_MAX_S * SECOND_NS))
            policy = {"group": self.group.format(index), "fields": ["absent"], "expires": expires}
            await tenants.call(COSTLY, with_json("POST /v1/policies", policy))

        await _for_each(self.count, put)


@dataclass(frozen=True)
class Publish(Step):
    """Publishes one batch of `count` numbered events, or as many as fit in a request.

    With `in_flight`, they go as MQTT messages at QoS 1, on a new connection.
    """

    shape: str
    count: int
    size: int = 1
    to: str | None = None
    who: str = COSTLY
    in_flight: int = 0

    async def run(self, tenants: Tenants) -> None:
        events, templates = self._events
        to = self.to and self.to.format(0)
        batch = tenants.history.send(self.who, events, to)
        lines = (
            b'{"%b":%d,%b' % (NUMBER.encode(), number, template)
            for number, template in enumerate(templates, batch.first)
        )
        if self.in_flight:  # Any number of the first may be stored, whatever goes wrong.
            async with tenants.mqtt(self.who) as connection:
                await connection.publish(((b"t", line) for line in lines), self.in_flight)
            tenants.history.accepted.append(batch)
            return
        try:
            route = f"POST /v1/events?to={quote(to)}" if to else "POST /v1/events"
            await tenants.call(self.who, Request(route, b"\n".join(lines)))
        except Failed as failure:
            # After a 503 or a lost answer, the events may or may not be stored.
            cause = failure.__cause__
            batch.refused = isinstance(cause, Refused) and cause.status < 500
            raise
        tenants.history.accepted.append(batch)

    @cached_property
    def _events(self) -> tuple[list[Event], list[bytes]]:
        """The events, and the JSON of each without its opening brace."""
        events, templates, free_bytes = [], [], LIMITS.max_request_bytes
        for _ in range(self.count):
            event = EVENTS[self.shape].make(self._random, self.size)
            template = orjson.dumps(event)[1:]
            free_bytes -= len(template) + _NUMBER_BYTES
            if free_bytes < 0:
                break
            events.append(event)
            templates.append(template)
        return events, templates


@dataclass(frozen=True)
class Index(Step):
    """Indexes the org's events by a path, and waits until the retained ones are indexed too."""

    path: str

    async def run(self, tenants: Tenants) -> None:
        await _build_index(tenants, f"kept-{self.path}", self.path)


@dataclass(frozen=True)
class Reindex(Step):
    """Builds an index as `Index` does and deletes it, so that the next turn starts from nothing."""

    path: str

    async def run(self, tenants: Tenants) -> None:
        name = f"brief-{self._random.getrandbits(32)}"
        await _build_index(tenants, name, self.path, tenants.load_ends_s)
        await tenants.call(COSTLY, Request(f"DELETE /v1/indexes/{name}"))


@dataclass(frozen=True)
class Open(Step):
    """Opens `count` streams that stay open.

    `sharded` gives each its own `by=`, and two shards. `delayed` gives each its own `delay_s`.
    `throttled` shards them too, and has all their events held to the end of each second.
    """

    count: int = 1
    who: str = COSTLY
    transport: str = "websocket"
    sharded: bool = False
    paused: bool = False
    delayed: bool = False
    throttled: bool = False

    async def run(self, tenants: Tenants) -> None:
        async def open_one(index: int) -> None:
            by = f"key{index}" if self.sharded or self.throttled else None
            delay_s = _DELAY_MAX_S * (index + 1) / self.count
            who, pace = self.who.format(index), {"delay_s": str(delay_s)} if self.delayed else {}
            pace |= {"every_s": "1"} if self.throttled else {}
            reader = await tenants.open(who, self.transport, by, self.paused, **pace)
            tenants.readers.append(reader)

        await _for_each(self.count, open_one)


@dataclass(frozen=True)
class Webhooks(Step):
    """Puts `count` webhooks, which are due all that the org has published, to one receiver."""

    receiver: str
    count: int = 1

    async def run(self, tenants: Tenants) -> None:
        webhook = await tenants.start_receiver(self.receiver)

        async def put(index: int) -> None:
            route = f"PUT /v1/webhooks/{self.receiver}{index}"
            await tenants.call(COSTLY, with_json(route, webhook))

        await tenants.subscribe_to_all(COSTLY)
        await _for_each(self.count, put)


@dataclass(frozen=True)
class Visit(Step):
    """Opens a stream and closes it again. With `replay`, it first reads all that is in the log."""

    who: str = COSTLY
    transport: str = "websocket"
    replay: bool = False

    async def run(self, tenants: Tenants) -> None:
        accepted = len(tenants.history.accepted) if self.replay else 0
        reader = await tenants.open(self.who, self.transport)
        while not reader.has_reached(accepted):  # noqa: ASYNC110 (the checker has no I/O to await)
            await asyncio.sleep(POLL_S)
        await tenants.stop(reader)


@dataclass(frozen=True)
class Seek(Step):
    """Opens and closes a stream with `after=now` and a delay, whose start takes a search."""

    delay_max_s: int = 10

    async def run(self, tenants: Tenants) -> None:
        delay_s = str(self._random.uniform(0, self.delay_max_s))
        reader = await tenants.open(COSTLY, "websocket", paused=True, after="now", delay_s=delay_s)
        await tenants.stop(reader)


@dataclass(frozen=True)
class Call(Step):
    """Sends one request of a shape."""

    shape: str
    size: int = 1

    async def run(self, tenants: Tenants) -> None:
        await tenants.call(COSTLY, REQUESTS[self.shape].make(self._random, self.size))


@dataclass(frozen=True)
class Hold(Step):
    """Opens `count` connections, writes bytes of a shape on each, and leaves them open."""

    shape: str
    count: int
    size: int = 1

    async def run(self, tenants: Tenants) -> None:
        if selis := self.shape == SELIS_LINES:
            everything = {"authHash": TOKEN, "data": []}
            await tenants.call(COSTLY, with_json("POST /subscribe", everything, selis=True))
        parts = CONNECTIONS[self.shape].make(self._random, self.size)
        await _for_each(
            self.count, lambda _: tenants.hold(COSTLY, parts, selis, self.shape in MQTT)
        )


@dataclass(frozen=True)
class Page(Step):
    """Pages through a list, until its end or the end of the load."""

    items: str

    async def run(self, tenants: Tenants) -> None:
        after = ""
        while perf_counter() < tenants.load_ends_s:
            answer = await tenants.call(COSTLY, Request(f"GET /v1/{self.items}?limit=1000{after}"))
            if (last := orjson.loads(answer)["next"]) is None:
                return
            after = f"&after={quote(str(last))}"


@dataclass(frozen=True)
class Repeat(Step):
    """Has each of `clients` take a step again and again until the load ends, refused or not."""

    step: Step
    clients: int = 1
    pause_s: float = 0

    async def run(self, tenants: Tenants) -> None:
        async def keep_going() -> None:
            while perf_counter() < tenants.load_ends_s:
                await self.step.attempt(tenants)
                await asyncio.sleep(self.pause_s)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(self.clients):
                tasks.create_task(keep_going())


async def _build_index(tenants: Tenants, name: str, path: str, until_s: float = inf) -> None:
    answer = await tenants.call(COSTLY, with_json(f"PUT /v1/indexes/{name}", {"path": path}))
    while not orjson.loads(answer)["ready"] and perf_counter() < until_s:
        await asyncio.sleep(POLL_S)
        answer = await tenants.call(COSTLY, Request(f"GET /v1/indexes/{name}"))


async def _for_each(count: int, act: Callable[[int], Awaitable[None]]) -> None:
    """Calls `act` with each index, several at once, and starts no more once one has failed."""
    indexes, failed = itertools.count(), False

    async def work() -> None:
        nonlocal failed
        try:
            while not failed and (index := next(indexes)) < count:
                await act(index)
        except Failed:
            failed = True

    async with asyncio.TaskGroup() as tasks:
        for _ in range(_AT_ONCE):
            tasks.create_task(work())
    if failed:
        raise Failed
