"""A client's session: its subscriptions, and the messages that go out to it."""

from __future__ import annotations

from functools import partial

from pubsub_proxy.adapters.mqtt import encoding
from pubsub_proxy.adapters.mqtt.outbound import subscribing
from pubsub_proxy.adapters.mqtt.outbound.rendering import Packets
from pubsub_proxy.adapters.mqtt.outbound.retained import RetainedSender
from pubsub_proxy.adapters.mqtt.outbound.sink import PublishSink
from pubsub_proxy.adapters.mqtt.outbound.subscribing import Refusal
from pubsub_proxy.adapters.mqtt.packets import Reason, Subscribe, Unsubscribe
from pubsub_proxy.adapters.mqtt.peer import Peer
from pubsub_proxy.service.gateway import Caller, Service
from pubsub_proxy.service.mqtt_sessions.session import (
    ClientSession,
    SessionHolder,
    SessionSubscription,
)
from pubsub_schemas.errors import Forbidden, Invalid, OverQuota

_ALWAYS, _IF_NEW = 0, 1  # The values of Retain Handling that send retained messages.
# The errors that a SUBACK reports. Any other ends the connection, as the log may have the change.
_REFUSALS = {
    Forbidden: Reason.NOT_AUTHORIZED,
    OverQuota: Reason.QUOTA_EXCEEDED,
    Invalid: Reason.IMPLEMENTATION_SPECIFIC_ERROR,
}


class Sessions:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._packets = Packets()

    async def open(
        self, caller: Caller, client_id: str, clean_start: bool, expiry_s: int, peer: Peer
    ) -> Session:
        """Takes the session over from any other connection. The caller must `close` it."""
        text = "another connection has this identity and client id"
        on_takeover = partial(peer.disconnect, Reason.SESSION_TAKEN_OVER, text)
        holder = caller.acting_as(SessionHolder)
        held = await holder.connect(client_id, clean_start, expiry_s, on_takeover)
        session = Session(self._service, caller, peer, held, self._packets)
        try:
            await session.resume()
        except BaseException:
            await session.close(held.former_expiry_s)  # A refused CONNECT must not end it.
            raise
        return session


class Session:
    """Its coroutines are called one at a time. It has no stream or task until it subscribes."""

    def __init__(
        self, service: Service, caller: Caller, peer: Peer, held: ClientSession, packets: Packets
    ) -> None:
        self._service = service
        self._peer = peer
        self._held = held
        self._sink = PublishSink(peer, held, packets)
        self._retained = RetainedSender(caller, held, self._sink)
        self.acknowledge = self._sink.acknowledge
        self.is_present, self.expiry_s = held.is_present, held.expiry_s
        self.connection = held.connection  # None unless the session is stored.
        self._sink.pause()

    async def resume(self) -> None:
        if self._held.subscriptions:
            await self._held.open_stream(self._sink)

    def start(self) -> None:
        """Call it once the CONNACK is written."""
        self._retained.add(self._held.subscriptions.values(), self._held.resumed_at.position)
        self._sink.unpause()

    async def subscribe(self, packet: Subscribe) -> None:
        """Every event that is published after the SUBACK is matched with the new subscriptions."""
        service, held, sink = self._service, self._held, self._sink
        read = partial(subscribing.read_subscribe, packet, held.owner.org, service.settings)
        try:
            outcomes = await service.workers.run(held.owner.org, subscribing.size_of(packet), read)
            await held.open_stream(sink)
            handlings = (each.retain_handling for each in packet.filters)
            outcomes = list(map(self._completed, outcomes, handlings))
            put = {each.id: each for each in outcomes if not isinstance(each, Refusal)}
            through = await self._change(list(put.values()), [])
        except (Forbidden, OverQuota, Invalid) as error:
            reason = next(code for kind, code in _REFUSALS.items() if isinstance(error, kind))
            outcomes, put, through = [Refusal(reason, str(error))] * len(packet.filters), {}, 0
        reasons = [each.reason if isinstance(each, Refusal) else each.qos for each in outcomes]
        text = next((each.text for each in outcomes if isinstance(each, Refusal)), "")
        text = self._peer.fit(text, len(reasons))
        self._peer.send(encoding.suback(self._peer.version, packet.packet_id, reasons, text))
        self._retained.add((held.subscriptions[each] for each in put), through)

    async def unsubscribe(self, packet: Unsubscribe) -> None:
        found = self._held.subscriptions.keys() & packet.filters
        if found:
            await self._change([], list(found))
        reasons = [
            Reason.SUCCESS if each in found else Reason.NO_SUBSCRIPTION_EXISTED
            for each in packet.filters
        ]
        self._peer.send(encoding.unsuback(self._peer.version, packet.packet_id, reasons))

    async def close(self, expiry_s: int) -> None:
        self._retained.stop()
        self._sink.pause()
        await self._held.close(self._sink.progress(), 0 if self._sink.has_gap else expiry_s)

    async def _change(self, put: list[SessionSubscription], removed: list[str]) -> int:
        """The stream writes nothing until the caller next awaits, so an ack can come first."""
        self._sink.pause()
        try:
            through = await self._held.change(put, removed)
            self._sink.reroute()
        finally:
            self._sink.unpause()
        return through

    def _completed(
        self, asked: SessionSubscription | Refusal, retain_handling: int
    ) -> SessionSubscription | Refusal:
        """Adds what depends on the session and the broker's state."""
        if isinstance(asked, Refusal) or not asked.matched_as:
            return asked
        if not asked.filter and self._held.stored_filter(asked.matched_as) is None:
            text = "you have no subscription with this id; create it first"
            return Refusal(Reason.TOPIC_FILTER_INVALID, text)
        old = self._held.subscriptions.get(asked.id)
        if retain_handling == _ALWAYS or (retain_handling == _IF_NEW and old is None):
            return asked._replace(retained_number=self._retained.next_number())
        is_same = old is not None and old.matched_as == asked.matched_as
        return asked._replace(retained_number=old.retained_number) if old and is_same else asked
