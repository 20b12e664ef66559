"""The sink of an MQTT client's stream: it writes PUBLISH packets, and follows their PUBACKs.

No message is kept for resending. The session's position moves only up to the oldest packet that is
not acknowledged, and the next connection has the log matched again from there.
"""

from __future__ import annotations

import asyncio
import sys
import time

from pubsub_proxy.adapters.mqtt.outbound.rendering import Packets, seconds_left
from pubsub_proxy.adapters.mqtt.outbound.routing import Route, Routes
from pubsub_proxy.adapters.mqtt.packets import Reason
from pubsub_proxy.adapters.mqtt.peer import Peer, reason_for
from pubsub_proxy.service.mqtt_sessions.session import ClientSession, Progress
from pubsub_proxy.service.streams import Close, Delivery, Events, Notice, origin_of
from pubsub_schemas.errors import BrokerError
from pubsub_schemas.limits import KIB

_IN_FLIGHT_MAX = 1024  # Unless the client's Receive Maximum is lower.
_PACKET_ID_MAX = 0xFFFF

# An event that matches many subscriptions is much more work than its size in a frame. So a write
# ends once such events have cost this many bytes, and the rest follows in the subscriber's time.
_WRITE_BYTES = 256 * KIB
_PACKET_BYTES = 1 * KIB  # What one more packet counts for, beside its size.
_ID_BYTES = 256  # Likewise for one more subscription that has matched.


class _Room:
    """Set while the socket and the client's window can take a packet, and nothing pauses it."""

    __slots__ = "_changed", "_of_socket", "pauses", "window"

    def __init__(self, of_socket: asyncio.Event, window: int) -> None:
        self._of_socket = of_socket
        self._changed = asyncio.Event()
        self.window = window  # How many more packets may be in flight.
        self.pauses = 0

    def is_set(self) -> bool:
        return self.window > 0 and not self.pauses and self._of_socket.is_set()

    def wake(self) -> None:
        self._changed.set()

    async def wait(self, *, even_if_paused: bool = False) -> None:
        while True:
            if not self._of_socket.is_set():
                await self._of_socket.wait()
            elif self.window and (even_if_paused or not self.pauses):
                return
            else:
                self._changed.clear()
                await self._changed.wait()


class PublishSink:
    def __init__(self, peer: Peer, session: ClientSession, packets: Packets) -> None:
        self._peer = peer
        self._session = session
        self._packets = packets
        self._org = sys.intern(session.owner.org)
        self.has_room = _Room(peer.has_room, min(peer.receive_max, _IN_FLIGHT_MAX))
        self.has_gap = False
        # The sink has written all that it is due up to this position, and the retained messages of
        # the subscriptions up to this number.
        self._position, self.retained_number, self._sent_before = session.resumed_at
        # By packet id, oldest first: those two as they were before the packet was written.
        self._in_flight: dict[int, tuple[int, int]] = {}
        # An event with several packets may not fit at once: its position, and the routes done.
        self._unfinished: tuple[int, set[str]] = 0, set()
        self._bytes_free = 0  # Of the write under way.
        self.reroute()

    def reroute(self) -> None:
        """Call it once the session's subscriptions have changed."""
        origin = origin_of(self._session.owner, self._session.client_id)
        self.routes = Routes(self._session.subscriptions.values(), self._org, origin)

    def pause(self) -> None:
        """The stream's events wait in its outbox until each pause has had its `unpause`."""
        self.has_room.pauses += 1

    def unpause(self) -> None:
        self.has_room.pauses -= 1
        self.has_room.wake()

    def window(self) -> int:
        return self.has_room.window

    def progress(self) -> Progress:
        acknowledged = next(iter(self._in_flight.values()), (self._position, self.retained_number))
        return Progress(*acknowledged, max(self._sent_before, self._position, self._unfinished[0]))

    def acknowledge(self, packet_id: int) -> None:
        """An unknown id may be that of an earlier connection's packet, which was since revoked."""
        if self._in_flight.pop(packet_id, None) is not None:
            self.has_room.window += 1
            self.has_room.wake()
            self._session.save_soon()

    def end(self, reason: Close | BrokerError) -> None:
        self._peer.disconnect(*reason_for(reason))

    def write(self, item: Events | Notice) -> Events | None:
        if self._peer.ending is not None:
            return None
        if isinstance(item, Notice):
            self._note(item)
            return None
        packets: list[bytes] = []
        unsent, self._bytes_free = None, _WRITE_BYTES
        for n, delivery in enumerate(item):
            position, routes = delivery[0], self.routes.of(delivery)
            is_repeat = position <= self._sent_before
            is_simple = len(routes) == 1 and b" " not in delivery[4] and not self._unfinished[0]
            if is_simple and self.has_room.window:
                packets.append(self._packet(delivery, routes[0], is_repeat, is_repeat))
            elif not self._add_some(packets, delivery, routes, is_repeat):
                unsent = item[n:]
                break
            self._position = position
        if data := b"".join(packets):
            self._peer.send(data)
        return unsent

    def write_retained(self, deliveries: Events, route: Route, is_repeat: bool) -> None:
        """There must be no more of them than the `window`."""
        self._peer.send(b"".join([self._packet(d, route, is_repeat, False) for d in deliveries]))

    def _note(self, notice: Notice) -> None:
        if notice.kind == "gap":
            self.has_gap = True
            text = f"messages are missing ({notice.reason}), so the session has ended"
            self._peer.disconnect(Reason.IMPLEMENTATION_SPECIFIC_ERROR, text)
        else:
            self._position = self._session.passed

    def _add_some(
        self, packets: list[bytes], delivery: Delivery, routes: list[Route], is_repeat: bool
    ) -> bool:
        """Adds the event's packets as far as there is room. Returns whether that was all."""
        position, done = self._unfinished
        if position != delivery[0]:
            done = set()
        if self._bytes_free <= 0:
            return False
        for route in routes:
            if route.stored_id not in done:
                if not self.window() or self._bytes_free <= 0:
                    self._unfinished = delivery[0] if done else 0, done
                    return False
                packets.append(self._packet(delivery, route, is_repeat, is_repeat))
                done.add(route.stored_id)
                self._bytes_free -= _PACKET_BYTES + len(packets[-1])
        self._unfinished = 0, set()
        self._bytes_free -= _ID_BYTES * delivery[4].count(b" ")
        return True

    def _packet(self, delivery: Delivery, route: Route, is_repeat: bool, is_once: bool) -> bytes:
        """Empty if it is to be skipped. With `is_once`, one of QoS 0 may have been sent before."""
        _, cursor, org, _, _, data, topical = delivery
        left_s = None
        if topical is not None and topical.properties is not None:
            left_s = seconds_left(topical, time.time_ns())
            if left_s is not None and left_s < 0:
                return self._skip("expired")
        packet_id = 0
        if route.qos and (topical is None or topical.qos):
            # An event's cursor is random and never changes. So any proxy gives a resent packet its
            # id again, without a write, and all clients with the same view can share the packet.
            packet_id = int(cursor[:4], 16) or 1
            while packet_id in self._in_flight:
                packet_id = packet_id % _PACKET_ID_MAX + 1
        elif is_once:
            return b""
        peer, is_dup = self._peer, is_repeat and packet_id > 0
        packet = self._packets[
            peer.version, route, org, org == self._org, topical, data, packet_id, is_dup, left_s
        ]
        if len(packet) > peer.packet_bytes_max:
            return self._skip("too_large")
        if packet_id:
            self._in_flight[packet_id] = self._position, self.retained_number
            self.has_room.window -= 1
        return packet

    def _skip(self, reason: str) -> bytes:
        self._session.skipped[reason] += 1
        return b""
