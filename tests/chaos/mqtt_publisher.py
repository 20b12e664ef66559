"""Publishes numbered messages at QoS 2 through any proxy, and checks that each is stored once."""

from __future__ import annotations

import asyncio
import itertools
from contextlib import suppress
from math import inf

import mqtt5
import orjson
from websockets.exceptions import ConnectionClosed, InvalidHandshake

from chaos.harness import back_off
from chaos.mqtt_reader import packets_from
from pubsub_schemas.identity import Identity

# No policy shows its events to anyone else, so the checker need not know of them.
DEVICE = Identity("fleet", "device", roles=frozenset({"publish", "subscribe"}))

_PAUSE_S = 0.2
_SILENCE_S = 10
_PACKET_IDS = 12  # So few that one which is wrongly kept soon costs a message.
_EXPIRY_S = 7 * 86400
_FAILURES = OSError, InvalidHandshake, ConnectionClosed


class MqttPublisher:
    """It often leaves without reading its answers, so that it must send again what was stored."""

    def __init__(self, harness):
        self._harness, self._random = harness, harness.random("mqtt-publisher")
        self._numbers = itertools.count()
        self._unreceived = {}  # The numbers that have no PUBREC, by packet id, oldest first.
        self._uncompleted = set()  # The packet ids that have no PUBCOMP.
        self._received = []

    async def run(self):
        harness, failures = self._harness, 0
        own = {"filter": [{"key": "$publisher", "op": "eq", "val": DEVICE.org}]}
        route = DEVICE, harness.proxies[0], "PUT", "/v1/subscriptions/own"
        await harness.retry_until_answered(*route, json={**own, "start": "earliest"})
        while not (harness.ending.is_set() and self._received and not self._unreceived):
            with suppress(*_FAILURES):
                socket = await harness.dial_mqtt(self._random.choice(harness.proxies))
                try:
                    failures = 0 if await self._converse(socket) else failures + 1
                finally:
                    socket.transport.abort()
            await back_off(failures)
        self._check(await self._read_back())

    async def _converse(self, socket):
        """Returns whether it was accepted."""
        harness, random = self._harness, self._random
        packets = packets_from(socket, harness, "the MQTT publisher", _SILENCE_S)
        options = {"password": harness.token(DEVICE).encode(), "session_expiry_interval": _EXPIRY_S}
        await socket.send(mqtt5.ConnectPacket("device", **options).write())
        if (connack := await anext(packets, None)) is None:
            return False
        if not connack.session_present:  # A step of a clock can end it. The rest is then in doubt.
            self._unreceived, self._uncompleted = {}, set()
        while True:
            free = set(range(1, _PACKET_IDS + 1)) - self._unreceived.keys() - self._uncompleted
            for packet_id in sorted(free)[: random.randint(1, 6)]:
                self._unreceived[packet_id] = next(self._numbers)
            await socket.send(self._unanswered())
            if not harness.ending.is_set() and random.random() < 0.2:
                await asyncio.sleep(random.choice([0, 0.01, 0.1]))
                harness.history.unanswered_mqtt_sends += 1
                return True
            for _ in range(len(self._unreceived) + len(self._uncompleted)):
                if (answer := await anext(packets, None)) is None:
                    return True
                if isinstance(answer, mqtt5.PubRecPacket):
                    self._received.append(self._unreceived.pop(answer.packet_id))
                    self._uncompleted.add(answer.packet_id)
                else:
                    self._uncompleted.remove(answer.packet_id)
            if not await harness.goes_on_after(random.expovariate(1 / _PAUSE_S)):
                return True

    def _unanswered(self):
        packets = [mqtt5.PubRelPacket(each) for each in self._uncompleted]
        for packet_id, number in self._unreceived.items():
            options = {"qos": mqtt5.QoS.EXACTLY_ONCE, "packet_id": packet_id}
            packets.append(mqtt5.PublishPacket("count", orjson.dumps({"n": number}), **options))
        return b"".join(each.write() for each in packets)

    async def _read_back(self):
        """The numbers that the log holds, up to an event that marks its end."""
        harness = self._harness
        for failures in itertools.count():
            route = DEVICE, self._random.choice(harness.proxies), "POST", "/v1/events"
            await harness.retry_until_answered(*route, json={"end": failures})
            with suppress(*_FAILURES):
                socket, numbers = await harness.dial(*route[:2], {}), []
                try:
                    while True:
                        frame = orjson.loads(await socket.recv())
                        for data in (each["data"] for each in frame.get("events", ())):
                            if data.get("end") == failures:
                                return numbers
                            numbers += [data["n"]] if "n" in data else []
                        if frame["type"] == "gap":
                            numbers.clear()
                finally:
                    socket.transport.abort()
            await back_off(failures)
        return None

    def _check(self, stored):
        report = self._harness.report
        if len(set(stored)) < len(stored):
            report("stored_twice", "a message at QoS 2 was stored twice")
        elif stored != sorted(stored):
            report("reordered", "messages at QoS 2 were stored out of order")
        first = min(stored, default=inf) if self._harness.history.retention_bytes else 0
        if lost := {number for number in self._received if number >= first} - set(stored):
            report("lost", f"{len(lost)} messages at QoS 2 got a PUBREC, and are not in the log")
