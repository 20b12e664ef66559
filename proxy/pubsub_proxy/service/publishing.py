"""What the role `publish` allows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import ClassVar, NamedTuple

from pubsub_proxy.ingest.ingest import Publish
from pubsub_proxy.log.messages import Message, Properties
from pubsub_proxy.service.roles import Role
from pubsub_proxy.state import mqtt_publishing
from pubsub_proxy.state.mqtt_session_commands import Holder
from pubsub_proxy.state.mqtt_sessions import session_key
from pubsub_proxy.state.publishing_messages import Stored

__all__ = ["Message", "MqttClient", "Properties", "Publisher", "Stored"]

_PACKET_ID_BITS_BYTES = (1 << 16) // 8


class MqttClient(NamedTuple):
    id: str
    connection: str | None = None  # Its connection to a stored session, if it has one.


class Publisher(Role):
    ROLE: ClassVar[str] = "publish"

    def prepare(
        self,
        to: list[str],
        idempotency_key: bytes | None = None,
        id_path: str | None = None,
        topic: str | None = None,
    ) -> Publish:
        """Starts one request. Give its body to the function that this returns.

        There are two steps so that a request can be refused before its body is read.
        """
        if to:  # Naming recipients shares the events, as a policy would.
            self._credential.require("grant")
        return self._broker.ingest.prepare(self._credential, to, idempotency_key, id_path, topic)

    async def publish_messages(
        self, run: Sequence[Message], client: MqttClient, packet_ids: Sequence[int] = ()
    ) -> Stored:
        """Stores one MQTT client's messages in order, up to the first that is refused.

        It returns once they are on disk. If it raises, the cause is in no one message, and none is
        stored, unless it is Unavailable. To keep their order, a client's next run must wait.

        A stored session keeps the `packet_ids` until they are released. Those of 0 are left out.
        """
        command = None
        if (holder := self._holder(client)) and any(packet_ids):
            command = partial(mqtt_publishing.publish_once, holder, packet_ids)
        return await self._broker.ingest.publish_messages(self._credential, run, client.id, command)

    def unreleased_ids(self, client: MqttClient) -> int:
        """The packet ids that the client's session keeps, as the bits of a number."""
        bits = bytearray(_PACKET_ID_BITS_BYTES)
        key = session_key(self._owner, client.id)
        for packet_id in map(int, self._broker.state.mqtt_sessions.unreleased.of(key)):
            bits[packet_id >> 3] |= 1 << (packet_id & 7)
        return int.from_bytes(bits, "little")

    async def release_ids(self, client: MqttClient, packet_ids: list[int]) -> None:
        if holder := self._holder(client):
            command = partial(mqtt_publishing.release, holder, packet_ids)
            await self._broker.log_writer.submit(command, self._credential)

    async def check_message(self, message: Message) -> int:
        """Returns about how many bytes it has. Raises if it would be refused for what it holds."""
        encoded, refusal = await self._broker.ingest.encode_messages(self._owner.org, [message], 0)
        if refusal is not None:
            raise refusal
        return len(encoded[0][0])

    async def publish_will(self, will: Message, client: MqttClient, is_expiry: bool) -> Stored:
        """With a stored session, nothing is stored if the client has connected again."""
        holder = self._holder(client)
        command = holder and partial(mqtt_publishing.publish_will, holder, is_expiry)
        ingest = self._broker.ingest
        return await ingest.publish_messages(self._credential, [will], client.id, command)

    def _holder(self, client: MqttClient) -> Holder | None:
        return Holder(self._owner, client.id, client.connection) if client.connection else None
