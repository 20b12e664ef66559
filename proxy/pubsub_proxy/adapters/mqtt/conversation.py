"""One MQTT connection, from its CONNECT to its end.

One task reads packets and answers them in order. It reads nothing while it waits for the log or for
a rate limit, so the packets that arrive meanwhile are stored together, and TCP slows the client.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

from pubsub_proxy.adapters.mqtt import connecting, encoding
from pubsub_proxy.adapters.mqtt.channels import Channel
from pubsub_proxy.adapters.mqtt.counts import MqttCounts
from pubsub_proxy.adapters.mqtt.decoding import Decoder
from pubsub_proxy.adapters.mqtt.packets import (
    V3,
    Connect,
    Disconnect,
    Packet,
    PingReq,
    PubAck,
    Publish,
    PubRel,
    Reason,
    Subscribe,
    Violation,
    protocol_error,
)
from pubsub_proxy.adapters.mqtt.peer import Peer, reason_for
from pubsub_proxy.adapters.mqtt.publishing import Publishing
from pubsub_proxy.adapters.mqtt.sessions import Session, Sessions
from pubsub_proxy.adapters.mqtt.settings import MqttSettings
from pubsub_proxy.adapters.mqtt.wills import Will, Wills
from pubsub_proxy.base.scheduler import HANDSHAKES, Steps
from pubsub_proxy.net.http.bodies import BodyBudget, Reservation
from pubsub_proxy.net.http.replies import log_bug
from pubsub_proxy.service.gateway import Caller, Service
from pubsub_proxy.service.publishing import Message, MqttClient, Publisher
from pubsub_proxy.service.streams import Close
from pubsub_schemas.errors import BrokerError
from pubsub_schemas.limits import KIB

# The most that one commit takes from one connection, but for a packet that is larger by itself.
_PACKETS_AT_ONCE, _BYTES_AT_ONCE = 256, 128 * KIB
_STEP_BYTES = 2 * KIB  # A pause for each small packet would cost half as much as decoding it.
_FREE_BYTES = 16 * KIB  # What a connection may hold without drawing on its org's budget.
_WILL_BYTES = 4 * KIB  # About what a will's task takes while it waits.
_UNREAD_ANSWERS_MAX = 10_000
_KEEP_ALIVE_FACTOR = 1.5  # As 3.1.2.10 says.


@dataclass
class Shared:
    """What all the connections of one proxy share."""

    service: Service
    settings: MqttSettings
    counts: MqttCounts
    sessions: Sessions
    wills: Wills
    budget: BodyBudget = field(default_factory=BodyBudget)


class Conversation:
    """Its unanswered packets, aliases and will draw on a budget of memory that orgs share.

    Overflow: a connection that would pass its org's share is closed.
    """

    def __init__(self, channel: Channel, shared: Shared) -> None:
        self._channel = channel
        self._shared = shared
        self._peer = Peer(channel)
        self._decoder = Decoder(shared.settings)
        self._org = HANDSHAKES
        self._memory = Reservation(shared.budget, self._org)
        self._caller: Caller | None = None
        self._will: Message | None = None
        self._will_bytes = 0
        self._expiry_s = 0
        self._silence_max_s = self._silent_since_s = math.inf
        self._unread_answers = 0
        self._has_said_goodbye = self._has_ended = False

    async def run(self) -> None:
        try:
            if (connect := await self._first_packet()) is not None:
                await self._serve(connect)
        except Exception as error:
            self._fail(error)
        finally:
            self._close()
            self._memory.release()
            ending = self._peer.ending
            by_client = "disconnect" if self._has_said_goodbye else "lost"
            self._shared.counts.endings[ending.name.lower() if ending else by_client] += 1

    def tick(self, now_s: float) -> None:
        """Call it every second, with the monotonic time."""
        if self._has_ended:
            return
        try:
            self._check_credential()
            self._reserve_memory()
        except BrokerError as error:
            self._fail(error)
        is_overdue = now_s - self._silent_since_s > self._silence_max_s
        if is_overdue and not self._channel.connection.is_queued():
            self._peer.disconnect(Reason.KEEP_ALIVE_TIMEOUT, "nothing came within the keep-alive")

    async def _first_packet(self) -> Connect | None:
        try:
            while (packet := self._decoder.next_packet()) is None:
                if not await self._receive():
                    return None
        finally:
            self._peer.version = self._decoder.version or V3
        assert isinstance(packet, Connect)
        return packet

    async def _serve(self, connect: Connect) -> None:
        shared, peer, connection = self._shared, self._peer, self._channel.connection
        peer.follow(connect)
        self._caller = caller = await connecting.authenticate(
            shared.service, connect, connection.certificate
        )
        client_id, self._expiry_s = terms = connecting.terms_of(connect, shared.settings)
        self._admit(caller.identity.org)
        if connect.will is not None:  # A bad one is refused now, while the client can be told.
            size = await caller.acting_as(Publisher).check_message(connect.will)
            self._will_bytes = size + _WILL_BYTES
            self._reserve_memory()
        session = await shared.sessions.open(
            caller, client_id, connect.clean_start, terms.expiry_s, peer
        )
        self._expiry_s, client = session.expiry_s, MqttClient(client_id, session.connection)
        try:
            await shared.wills.settle(caller.identity.owner, client_id, session.is_present)
            publishing = Publishing(
                caller, client, peer, shared.settings, shared.counts, shared.service.scheduler
            )
            told = connecting.connack_properties(connect, terms, session.expiry_s, shared.settings)
            if peer.ending is None:
                self._will = connect.will
                self._silence_max_s = connect.keep_alive_s * _KEEP_ALIVE_FACTOR or math.inf
                peer.accept(session.is_present, told)
                await self._converse(session, publishing)
        except Exception as error:
            self._fail(error)
        finally:
            self._close()
            if self._will is not None:
                self._leave_will(caller, client, self._will, connect.will_delay_s)
            await session.close(self._expiry_s)

    def _admit(self, org: str) -> None:
        connection = self._channel.connection
        connection.admit(org)
        connection.waiting_since_s = None
        connection.say_goodbye = partial(self._peer.disconnect, *reason_for(Close.OVER_SHARE))
        self._memory.release()
        self._org, self._memory = org, Reservation(self._shared.budget, org)

    def _leave_will(
        self, caller: Caller, client: MqttClient, message: Message, delay_s: int
    ) -> None:
        """The will takes over the connection's share of memory."""
        memory, self._memory = self._memory, Reservation(self._shared.budget, self._org)
        memory.resize(min(memory.size, self._will_bytes))
        will = Will(caller, client, message, delay_s, self._expiry_s, memory)
        self._shared.wills.leave(will)

    async def _converse(self, session: Session, publishing: Publishing) -> None:
        scheduler = self._shared.service.scheduler
        self._shared.counts.connections += 1
        try:
            session.start()
            while self._peer.ending is None and not self._has_said_goodbye:
                if not self._decoder.has_news and not await self._receive():
                    return
                packets, violation = await scheduler.run(self._org, self._decode_some(session))
                for kind, run in groupby(packets, type):
                    await self._answer(kind, list(run), session, publishing)
                if violation is not None:
                    raise violation
        finally:
            self._shared.counts.connections -= 1

    async def _receive(self) -> bool:
        """Feeds the decoder, or returns False at the end. Only this wait counts as silence."""
        self._reserve_memory()
        self._silent_since_s = time.monotonic()
        if self._unread_answers > _UNREAD_ANSWERS_MAX:
            await self._peer.has_room.wait()
        connection, data = self._channel.connection, await self._channel.receive()
        self._silent_since_s = math.inf
        if connection.ending.is_set() and not connection.is_lost:
            self._peer.disconnect(*reason_for(Close.RESTARTING))
        elif data is not None:
            self._decoder.feed(data)
            return True
        return False

    def _decode_some(self, session: Session) -> Steps[tuple[list[Packet], Violation | None]]:
        """The next packets that need an answer, and what is wrong with the one after them."""
        packets: list[Packet] = []
        decoder, violation = self._decoder, None
        first_bytes = paused_bytes = decoder.decoded_bytes
        try:
            for _ in range(_PACKETS_AT_ONCE):
                if (packet := decoder.next_packet()) is None:
                    break
                if type(packet) is PubAck:  # In the list, it would part messages into two commits.
                    session.acknowledge(packet.packet_id)
                else:
                    packets.append(packet)
                    if type(packet) is Disconnect:
                        break
                if decoder.decoded_bytes - paused_bytes > _STEP_BYTES:
                    if (paused_bytes := decoder.decoded_bytes) - first_bytes > _BYTES_AT_ONCE:
                        break
                    yield
        except Violation as error:
            violation = error
        has_room = self._peer.has_room.is_set()
        self._unread_answers = 0 if has_room else self._unread_answers + len(packets)
        return packets, violation

    async def _answer(
        self, kind: type, run: list[Any], session: Session, publishing: Publishing
    ) -> None:
        """The packets of a run are all of that kind."""
        self._check_credential()
        if kind is Disconnect:  # It withdraws the will even if a takeover has overtaken it.
            self._follow_disconnect(run[0])
        elif self._peer.ending is not None:
            return
        elif kind is Publish:
            await publishing.publish(run)
        elif kind is PubRel:
            await publishing.release(run)
        elif kind is PingReq:
            self._peer.send(encoding.PINGRESP * len(run))
        else:
            for packet in run:
                await (session.subscribe if kind is Subscribe else session.unsubscribe)(packet)

    def _follow_disconnect(self, packet: Disconnect) -> None:
        expiry_s = packet.properties.get("session_expiry_s", self._expiry_s)
        if expiry_s and not self._expiry_s:
            raise protocol_error("DISCONNECT cannot give an expiry to a session that had none")
        self._expiry_s, self._has_said_goodbye = expiry_s, True
        if packet.reason == Reason.SUCCESS:
            self._will = None

    def _check_credential(self) -> None:
        if self._caller is not None:
            self._caller.check_admitted()
            if time.time() >= self._caller.expires_at_s:
                self._peer.disconnect(*reason_for(Close.EXPIRED))

    def _reserve_memory(self) -> None:
        held = self._decoder.held_bytes + self._channel.unread_bytes
        self._memory.resize(max(0, held - _FREE_BYTES) + self._will_bytes)

    def _close(self) -> None:
        self._has_ended = True
        self._channel.close()

    def _fail(self, error: Exception) -> None:
        if isinstance(error, Violation):
            self._peer.disconnect(error.reason, error.text)
        elif isinstance(error, BrokerError):
            self._peer.disconnect(*reason_for(error))
        else:
            log_bug(error)
            self._peer.disconnect(Reason.UNSPECIFIED_ERROR, "the broker has a fault")
