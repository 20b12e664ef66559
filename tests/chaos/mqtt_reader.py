"""Reads a persistent MQTT session through any proxy, over a websocket."""

from __future__ import annotations

import asyncio
import secrets
import sys
from contextlib import suppress
from math import inf

import mqtt5
import orjson
from websockets.exceptions import ConnectionClosed, InvalidHandshake

from chaos.harness import back_off
from chaos.history import MqttConnection, MqttMessage, MqttSession

_SILENCE_S = 20  # Then it connects anew, as MQTT has no heartbeat to show a stream's progress.
_RECEIVE_MAX = 200
_EXPIRY_S = 7 * 86400
# The server is unavailable, busy or stopping; an earlier try has taken over; there was a gap.
_COME_BACK = 0x88, 0x89, 0x8B, 0x8E, 0x83


class MqttReader:
    """It acknowledges a few messages late, so that each connection leaves some to be resent."""

    def __init__(self, harness, name, stream, topic_filters):
        self.name, self.stream, self._harness = name, stream, harness
        self._filters = [mqtt5.TopicFilter(each) for each in topic_filters]
        self._gets_broadcasts = "$from/#" in topic_filters
        self._random = harness.random(name)
        self._session = None  # Until it has a SUBACK.
        self._failures = 0
        self._last_id = None
        self.hurries = False

    @property
    def reached(self):
        """The position of the last event that it got, once its request has been answered."""
        if not self._gets_broadcasts:  # Nothing need ever show how far it has come.
            return inf
        for request in reversed(self._harness.history.requests):
            for followers, event in enumerate(reversed(request.events)):
                if event["id"] == self._last_id:
                    return request.position - followers if request.position else 0
        return 0

    async def run(self):
        while True:
            with suppress(OSError, InvalidHandshake, ConnectionClosed):
                proxy = self._random.choice(self._harness.proxies)
                opened_s, socket = self._harness.now(), await self._harness.dial_mqtt(proxy)
                try:
                    await self._converse(socket, proxy, opened_s)
                finally:
                    socket.transport.abort()
            await back_off(self._failures)
            self._failures += 1

    async def _converse(self, socket, proxy, opened_s):
        harness, session = self._harness, self._session
        packets = packets_from(socket, harness, self.name)
        # A new session has a new id, since a try that a proxy still holds may subscribe any time.
        client_id = session.client_id if session else secrets.token_hex(8)
        options = {"session_expiry_interval": _EXPIRY_S, "receive_max": _RECEIVE_MAX}
        token = harness.token(self.stream.identity).encode()
        await socket.send(mqtt5.ConnectPacket(client_id, password=token, **options).write())
        if (connack := await anext(packets, None)) is None:
            return
        if session and not connack.session_present:
            session.lost_s, self._session = harness.now(), None
            return
        if session is None:
            sent_s = harness.now()
            await socket.send(mqtt5.SubscribePacket(1, self._filters).write())
            if (suback := await anext(packets, None)) is None:
                return
            if suback.reason_codes != [1] * len(self._filters):
                harness.report("wrong_answer", f"{self.name} got {suback}")
                return
            session = MqttSession(self.name, self.stream, client_id, sent_s, harness.now())
            harness.history.mqtt_sessions.append(session)
        self._session, self._failures = session, 0
        session.connections.append(connection := MqttConnection(proxy, opened_s))
        await self._read(socket, packets, connection)

    async def _read(self, socket, packets, connection):
        harness, messages = self._harness, connection.messages
        stay_s, lag = self._harness.paced(self._random.uniform(0.3, 4)), self._random.randrange(4)
        async for packet in packets:
            data = orjson.loads(packet.payload)
            data = {k: sys.intern(v) if isinstance(v, str) else v for k, v in data.items()}
            topic, size = sys.intern(packet.topic), len(packet.payload)
            fields = packet.packet_id, packet.duplicate, harness.now(), size
            messages.append(MqttMessage(topic, data, *fields))
            self._last_id = data.get("id")
            if len(messages) > lag:
                connection.acked_count += 1
                await socket.send(mqtt5.PubAckPacket(messages[-1 - lag].packet_id).write())
            if harness.now() >= messages[0].received_s + stay_s and not self.hurries:
                return


async def packets_from(socket, harness, name, silence_s=_SILENCE_S):
    """Ends at a refusal or a DISCONNECT. The broker writes only whole packets to a message."""
    while True:
        async with asyncio.timeout(silence_s):
            unread = memoryview(await socket.recv())
        while unread:
            packet, size = mqtt5.read(unread)
            unread = unread[size:]
            reason = int(getattr(packet, "reason_code", 0))
            # A PUBREL that is sent again finds its id released already, which is no fault.
            if reason >= 0x80 and not isinstance(packet, mqtt5.PubCompPacket):
                if reason not in _COME_BACK:
                    harness.report("wrong_answer", f"{name} got {packet}")
                return
            yield packet
