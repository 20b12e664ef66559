"""Stores what one connection publishes, in order, and acknowledges it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial

from pubsub_proxy.adapters.mqtt import encoding
from pubsub_proxy.adapters.mqtt.counts import MqttCounts
from pubsub_proxy.adapters.mqtt.packets import (
    V5,
    Kind,
    Publish,
    PubRel,
    Reason,
    Violation,
)
from pubsub_proxy.adapters.mqtt.peer import Peer, reason_for
from pubsub_proxy.adapters.mqtt.settings import MqttSettings
from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.base.waiting import wait_at_most
from pubsub_proxy.service.gateway import Caller
from pubsub_proxy.service.publishing import MqttClient, Publisher, Stored
from pubsub_schemas.errors import BrokerError, Forbidden, OverQuota

# About what is spent here, outside the steps that the scheduler times.
_RUN_S, _MESSAGE_S = 0.0001, 0.000001
_RATE_LIMITS = "over_rate", "over_matching_budget"


async def within_rate(
    publish: Callable[[], Awaitable[Stored]], pause: Callable[[float], Awaitable[bool | None]]
) -> Stored | None:
    """Tries again while a rate limit refuses it. None if a pause has returned True, to give up."""
    while True:
        try:
            return await publish()
        except OverQuota as refusal:
            if refusal.code not in _RATE_LIMITS:
                return Stored(0, refusal)
            pause_s = refusal.retry_after_s
        if await pause(pause_s):
            return None


class Publishing:
    """Takes the PUBLISH and PUBREL packets of one connection.

    A message at QoS 2 is stored when it first arrives. Its packet id is then unreleased until the
    PUBREL, and a PUBLISH with that id is a repeat (4.3.3).
    """

    def __init__(
        self,
        caller: Caller,
        client: MqttClient,
        peer: Peer,
        settings: MqttSettings,
        counts: MqttCounts,
        scheduler: FairScheduler,
    ) -> None:
        self._caller = caller
        self._client = client
        self._peer = peer
        self._settings = settings
        self._counts = counts
        self._scheduler = scheduler
        self._unreleased = 0  # A bit for each packet id, so that all of them take only 8 KiB.
        if Publisher.ROLE in caller.identity.roles:
            self._unreleased = caller.acting_as(Publisher).unreleased_ids(client)

    async def publish(self, packets: list[Publish]) -> None:
        """Raises Violation or BrokerError if the connection must end.

        All before the packet at fault is stored and acknowledged first, and nothing after it.
        """
        org, count_max = self._caller.identity.org, len(packets)
        while packets and self._peer.ending is None:
            if packets[0].qos == 2 and self._unreleased >> packets[0].packet_id & 1:
                self._peer.send(encoding.ack(Kind.PUBREC, packets[0].packet_id))
                count = 1
            else:
                count = await self._store(packets[:count_max])
            # Runs are short after a refusal, or each of many would prepare all the rest again.
            packets, count_max = packets[count:], 2 * count
            self._scheduler.charge(org, _RUN_S + count * _MESSAGE_S)
            if packets:
                await self._scheduler.turn(org)

    async def release(self, packets: list[PubRel]) -> None:
        """An id is released in the log first, as the client uses it again after the PUBCOMP."""
        if known := [packet_id for (packet_id,) in packets if self._unreleased >> packet_id & 1]:
            await self._caller.acting_as(Publisher).release_ids(self._client, known)
        acks = []
        for (packet_id,) in packets:
            if self._unreleased >> packet_id & 1 or self._peer.version != V5:
                acks.append(encoding.ack(Kind.PUBCOMP, packet_id))
            else:
                unknown = Reason.PACKET_IDENTIFIER_NOT_FOUND
                acks.append(encoding.failed_ack(Kind.PUBCOMP, packet_id, unknown, ""))
            self._unreleased &= ~(1 << packet_id)
        self._peer.send(b"".join(acks))

    async def _store(self, packets: list[Publish]) -> int:
        """Deals with one or more of the first packets, in one commit, and returns with how many."""
        run = self._next_run(packets)
        ids = [each.packet_id if each.qos == 2 else 0 for each in run]
        try:
            publisher = self._caller.acting_as(Publisher)
        except Forbidden as refusal:
            stored: Stored | None = Stored(0, refusal)
        else:
            publish = partial(publisher.publish_messages, run, self._client, ids)
            stored = await within_rate(publish, partial(wait_at_most, event=self._peer.is_closed))
        if stored is None:
            return len(packets)
        for packet_id in filter(None, ids[: stored.accepted]):
            self._unreleased |= 1 << packet_id
        if acks := encoding.acks(run[: stored.accepted]):
            self._peer.send(acks)
        if stored.refusal is None:
            return stored.accepted
        self._refuse(packets[stored.accepted], stored.refusal)
        return stored.accepted + 1

    def _next_run(self, packets: list[Publish]) -> list[Publish]:
        """The packets up to the next repeat or Violation. One in the first packet is raised."""
        unreleased, count = self._unreleased, self._unreleased.bit_count()
        for index, packet in enumerate(packets):
            if packet.qos == 2:
                if unreleased >> packet.packet_id & 1:
                    return packets[:index]
                try:
                    self._check_receive_maximum(count := count + 1)
                except Violation:
                    if index:
                        return packets[:index]
                    raise
                unreleased |= 1 << packet.packet_id
        return packets

    def _check_receive_maximum(self, unreleased_count: int) -> None:
        """QoS 1 is not counted. It leaves nothing to keep, and some clients ignore the limit."""
        count_max = self._settings.max_mqtt_in_flight
        if unreleased_count > count_max and self._peer.version == V5:
            problem = f"over {count_max} messages at QoS 2 await their PUBREL"
            raise Violation(Reason.RECEIVE_MAXIMUM_EXCEEDED, problem)

    def _refuse(self, packet: Publish, refusal: BrokerError) -> None:
        """Where no acknowledgement can tell of it, closing does, so no loss is silent."""
        self._counts.refusals[refusal.code] += 1
        if self._peer.version != V5 or not packet.qos:
            raise refusal
        reason, text = reason_for(refusal)
        kind, text = encoding.ACK_BY_QOS[packet.qos], self._peer.fit(text)
        self._peer.send(encoding.failed_ack(kind, packet.packet_id, reason, text))
