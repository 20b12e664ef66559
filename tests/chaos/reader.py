"""Reads one stream through any proxy, and resumes it whenever it ends."""

from __future__ import annotations

import asyncio
import sys
from collections import deque
from contextlib import suppress
from math import inf

import orjson
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus

from chaos.harness import TRY_LATER, back_off
from chaos.history import Connection, Delivery, Frame, StoredAck
from pubsub_schemas.times import parse_time
from pubsub_schemas.topics import with_topic

_SILENCE_S = 40  # A frame is due every 10 s, and no fault holds one back for the rest.
_COME_BACK = (None, 1000, 1001, 1006, 1012)


class Reader:
    def __init__(self, harness, name, stream, behaviour):
        self.name, self.stream, self._behaviour, self._harness = name, stream, behaviour, harness
        self._random = harness.random(name)
        self._cursor = None
        self._failures = 0
        self._recent_frames = deque()  # The cursor and size of each recent frame.
        self.reached = 0
        self.hurries = False  # It stops stalling and leaving, so that the run need not wait for it.

    async def run(self):
        while True:
            with suppress(OSError, InvalidHandshake):
                await self._connect()
            await back_off(self._failures)
            self._failures += 1

    async def _connect(self):
        harness, stream = self._harness, self.stream
        after = None if stream.consumer else self._start()
        proxy = self._random.choice(harness.proxies)
        connection = Connection(
            self.name, stream, proxy, after and harness.position(after), harness.now()
        )
        try:
            socket = await harness.dial(stream.identity, proxy, _query(stream, after))
        except InvalidStatus as refusal:
            if refusal.response.status_code not in TRY_LATER:
                harness.report("wrong_answer", f"{connection} got {refusal.response.body.decode()}")
            return
        harness.history.connections.append(connection)
        self._failures = 0
        try:
            await self._read(socket, connection)
            if stream.consumer:
                await socket.close()
        except ConnectionClosed as closed:
            if (closed.rcvd and closed.rcvd.code) not in _COME_BACK:
                harness.report("wrong_answer", f"{connection} was closed with {closed.rcvd}")
        except TimeoutError:
            harness.report("stuck", f"{connection} had no frame for {_SILENCE_S} s")
        finally:
            socket.transport.abort()
        if stream.consumer:
            await self._ask_for_stored_ack(proxy)

    def _start(self):
        if self._behaviour.rewind_bytes and self._recent_frames and not self.hurries:
            self._cursor = self._recent_frames[0][0]
            self._recent_frames.clear()
        return self._cursor

    async def _read(self, socket, connection):
        harness, behaviour, random = self._harness, self._behaviour, self._random
        leaves_s = inf
        while harness.now() < leaves_s or self.hurries:
            async with asyncio.timeout(_SILENCE_S):
                text = await socket.recv(decode=False)
            document = orjson.loads(text)
            if document["type"] == "standby":
                continue
            if document["type"] == "ready" and behaviour.stay_s:
                leaves_s = harness.now() + harness.paced(behaviour.stay_s) * random.uniform(
                    0.2, 1.8
                )
            self._handle(connection, document, len(text))
            if self.stream.consumer and random.random() < 0.3:
                connection.acks.append((harness.now(), self.reached))
                await socket.send(orjson.dumps({"type": "ack", "cursor": self._cursor}), text=True)
            is_replay = behaviour.rewind_bytes and document["type"] == "ready"
            stalls = random.random() < 0.01 or is_replay
            await self._pause(random.uniform(0, behaviour.stall_s if stalls else behaviour.frame_s))

    async def _pause(self, duration_s):
        until_s = self._harness.now() + duration_s
        await asyncio.sleep(0)
        while not self.hurries and (left_s := until_s - self._harness.now()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(min(left_s, 0.1))

    def _handle(self, connection, document, size):
        harness, events = self._harness, document.get("events", [])
        kind = f"gap:{document['reason']}" if document["type"] == "gap" else document["type"]
        self._cursor, self.reached = document["cursor"], harness.position(document["cursor"])
        deliveries = tuple(read_delivery(each, harness.position(each["cursor"])) for each in events)
        connection.frames.append(Frame(kind, self.reached, harness.now(), size, deliveries))
        if events and self.name == "witness":
            harness.recent_times.append(events[-1]["time"])
        if rewind_bytes := self._behaviour.rewind_bytes:
            self._recent_frames.append((self._cursor, size))
            excess = sum(size for _, size in self._recent_frames) - rewind_bytes
            while excess > 0:
                excess -= self._recent_frames.popleft()[1]

    async def _ask_for_stored_ack(self, proxy):
        harness, (identity, _, name, shard, *_) = self._harness, self.stream
        if shard:
            name += f":{shard.index}/{shard.count}:{shard.by}"
        answer = await harness.attempt(identity, proxy, "GET", "/v1/consumers", timeout_s=0.5)
        for item in answer.json()["items"] if answer else ():
            if item["id"] == name and item["cursor"]:
                stored = StoredAck(self.stream, harness.position(item["cursor"]), harness.now())
                harness.history.stored_acks.append(stored)


def _query(stream, after):
    query = {"subscription": stream.subscription, "consumer": stream.consumer, "after": after}
    query |= {"delay_s": stream.delay_s, "by": stream.by}
    query["shard"] = stream.shard and f"{stream.shard.index}/{stream.shard.count}"
    query["every_s"] = stream.throttle and stream.throttle.every_s
    return {name: value for name, value in query.items() if value}


def read_delivery(event, position):
    """A long run holds a million of these, so equal strings are shared."""
    data = {k: sys.intern(v) if isinstance(v, str) else v for k, v in event["data"].items()}
    data = with_topic(data, event.get("topic"))
    ids = tuple(map(sys.intern, event.get("subscriptions", ())))
    origin = sys.intern(event["publisher"]), event.get("sender")
    return Delivery(
        position, sys.intern(event["cursor"]), ids, *origin, parse_time(event["time"]), data
    )
