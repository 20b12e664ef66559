"""Reads one stream through any proxy, and resumes it whenever it ends."""

from __future__ import annotations

import asyncio
import sys
from collections import deque
from contextlib import suppress
from math import inf

import orjson
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus

from chaos.history import Connection, Delivery, Frame, StoredAck
from chaos.stage import TRY_LATER, back_off
from pubsub_schemas.limits import MIB
from pubsub_schemas.times import parse_time

_SILENCE_S = 40  # A frame is due every 10 s, and no fault holds one back for the rest.
_REWIND_BYTES = 8 * MIB
_COME_BACK = (None, 1000, 1001, 1006, 1012)


class Reader:
    def __init__(self, stage, name, stream, habits):
        self.name, self.stream, self._habits, self._stage = name, stream, habits, stage
        self._random = stage.random(name)
        self._cursor = None
        self._failures = 0
        self._trail = deque()  # The cursor and size of each recent frame.
        self.reached = 0
        self.hurries = False  # It drops its habits, so that the run need not wait for it.

    async def run(self):
        while True:
            with suppress(OSError, InvalidHandshake):
                await self._connect()
            await back_off(self._failures)
            self._failures += 1

    async def _connect(self):
        stage, stream = self._stage, self.stream
        after = None if stream.consumer else self._start()
        proxy = self._random.choice(stage.proxies)
        connection = Connection(
            self.name, stream, proxy, after and stage.position(after), stage.now()
        )
        try:
            socket = await stage.dial(stream.identity, proxy, _query(stream, after))
        except InvalidStatus as refusal:
            if refusal.response.status_code not in TRY_LATER:
                stage.report("wrong_answer", f"{connection} got {refusal.response.body.decode()}")
            return
        stage.history.connections.append(connection)
        self._failures = 0
        try:
            await self._read(socket, connection)
            if stream.consumer:
                await socket.close()
        except ConnectionClosed as closed:
            if (closed.rcvd and closed.rcvd.code) not in _COME_BACK:
                stage.report("wrong_answer", f"{connection} was closed with {closed.rcvd}")
        except TimeoutError:
            stage.report("stuck", f"{connection} had no frame for {_SILENCE_S} s")
        finally:
            socket.transport.abort()
        if stream.consumer:
            await self._ask_for_stored_ack(proxy)

    def _start(self):
        if self._habits.rewinds and self._trail and not self.hurries:
            self._cursor = self._trail[0][0]
            self._trail.clear()
        return self._cursor

    async def _read(self, socket, connection):
        stage, habits, random = self._stage, self._habits, self._random
        leaves_s = inf
        while stage.now() < leaves_s or self.hurries:
            async with asyncio.timeout(_SILENCE_S):
                text = await socket.recv(decode=False)
            document = orjson.loads(text)
            if document["type"] == "standby":
                continue
            if document["type"] == "ready" and habits.stay_s:
                leaves_s = stage.now() + habits.stay_s * random.uniform(0.2, 1.8)
            self._handle(connection, document, len(text))
            if self.stream.consumer and random.random() < 0.3:
                connection.acks.append((stage.now(), self.reached))
                await socket.send(orjson.dumps({"type": "ack", "cursor": self._cursor}), text=True)
            stalls = random.random() < 0.01 or (habits.rewinds and document["type"] == "ready")
            await self._dawdle(random.uniform(0, habits.stall_s if stalls else habits.frame_s))

    async def _dawdle(self, duration_s):
        until_s = self._stage.now() + duration_s
        await asyncio.sleep(0)
        while not self.hurries and (left_s := until_s - self._stage.now()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(min(left_s, 0.1))

    def _handle(self, connection, document, size):
        stage, events = self._stage, document.get("events", [])
        kind = f"gap:{document['reason']}" if document["type"] == "gap" else document["type"]
        self._cursor, self.reached = document["cursor"], stage.position(document["cursor"])
        deliveries = tuple(_delivery(each, stage.position(each["cursor"])) for each in events)
        connection.frames.append(Frame(kind, self.reached, stage.now(), size, deliveries))
        if events and self.name == "witness":
            stage.recent_times.append(events[-1]["time"])
        if self._habits.rewinds:
            self._trail.append((self._cursor, size))
            excess = sum(size for _, size in self._trail) - _REWIND_BYTES
            while excess > 0:
                excess -= self._trail.popleft()[1]

    async def _ask_for_stored_ack(self, proxy):
        stage, (identity, _, name, shard) = self._stage, self.stream
        if shard:
            name += f":{shard.index}/{shard.count}:{shard.by}"
        answer = await stage.attempt(identity, proxy, "GET", "/v1/consumers", timeout_s=0.5)
        for item in answer.json()["items"] if answer else ():
            if item["id"] == name and item["cursor"]:
                stored = StoredAck(self.stream, stage.position(item["cursor"]), stage.now())
                stage.history.stored_acks.append(stored)


def _query(stream, after):
    query = {"subscription": stream.subscription, "consumer": stream.consumer, "after": after}
    if shard := stream.shard:
        query |= {"shard": f"{shard.index}/{shard.count}", "by": shard.by}
    return {name: value for name, value in query.items() if value}


def _delivery(event, position):
    """A long run holds a million of these, so equal strings are shared."""
    data = {k: sys.intern(v) if isinstance(v, str) else v for k, v in event["data"].items()}
    ids = tuple(map(sys.intern, event["subscriptions"]))
    origin = sys.intern(event["publisher"]), event.get("sender")
    return Delivery(
        position, sys.intern(event["cursor"]), ids, *origin, parse_time(event["time"]), data
    )
