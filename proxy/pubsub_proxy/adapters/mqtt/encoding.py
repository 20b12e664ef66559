"""Writes the packets that the broker sends. In 3.1.1, what only MQTT 5 has is left out."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from pubsub_proxy.adapters.mqtt import fields
from pubsub_proxy.adapters.mqtt.packets import V5, Kind, Properties, Publish, Reason
from pubsub_proxy.adapters.mqtt.properties import write as write_properties

PINGRESP = bytes([Kind.PINGRESP, 0])
ACK_BY_QOS = 0, Kind.PUBACK.value, Kind.PUBREC.value

_PUBLISH = Kind.PUBLISH.value  # An enum's member is slow to look up.
_SHORT_ACK = struct.Struct(">BBH").pack

# The return codes of 3.1.1 (its section 3.2.2.3). Any other refusal closes without a CONNACK.
_RETURN_CODES = {
    Reason.SUCCESS: 0,
    Reason.UNSUPPORTED_PROTOCOL_VERSION: 1,
    Reason.CLIENT_IDENTIFIER_NOT_VALID: 2,
    Reason.SERVER_UNAVAILABLE: 3,
    Reason.QUOTA_EXCEEDED: 3,
    Reason.BAD_USER_NAME_OR_PASSWORD: 4,
    Reason.NOT_AUTHORIZED: 5,
    Reason.BANNED: 5,
}


def connack(version: int, reason: Reason, is_present: bool, properties: Properties) -> bytes:
    if version == V5:
        return _packet(Kind.CONNACK, bytes([is_present, reason]) + _block(properties))
    code = _RETURN_CODES.get(reason)
    return b"" if code is None else _packet(Kind.CONNACK, bytes([is_present, code]))


def publish(
    version: int,
    topic: bytes,
    payload: bytes,
    qos: int,
    packet_id: int,
    retain: bool = False,
    dup: bool = False,
    properties: bytes = b"",
) -> bytes:
    """`properties` is a result of `properties.write`, or several joined."""
    head = fields.binary(topic) + packet_id.to_bytes(2) if qos else fields.binary(topic)
    if version == V5:
        head += fields.varint(len(properties)) + properties
    return _packet(_PUBLISH | dup << 3 | qos << 1 | retain, head + payload)


def ack(kind: int, packet_id: int) -> bytes:
    """A PUBACK, PUBREC or PUBCOMP that reports success. It is the same in both versions."""
    return _SHORT_ACK(kind, 2, packet_id)


def acks(stored: Sequence[Publish]) -> bytes:
    """The `ack` for each of these packets that asks for one."""
    return b"".join([_SHORT_ACK(ACK_BY_QOS[p.qos], 2, p.packet_id) for p in stored if p.qos])


def failed_ack(kind: int, packet_id: int, reason: Reason, text: str) -> bytes:
    """Only MQTT 5 has these."""
    return _packet(kind, packet_id.to_bytes(2) + reason.to_bytes() + _explanation(text))


def suback(version: int, packet_id: int, reasons: Sequence[int], text: str = "") -> bytes:
    if version == V5:
        return _packet(Kind.SUBACK, packet_id.to_bytes(2) + _explanation(text) + bytes(reasons))
    return _packet(Kind.SUBACK, packet_id.to_bytes(2) + bytes(min(each, 0x80) for each in reasons))


def unsuback(version: int, packet_id: int, reasons: Sequence[int], text: str = "") -> bytes:
    rest = _explanation(text) + bytes(reasons) if version == V5 else b""
    return _packet(Kind.UNSUBACK, packet_id.to_bytes(2) + rest)


def disconnect(version: int, reason: Reason, text: str) -> bytes:
    if version != V5:
        return b""
    return _packet(Kind.DISCONNECT, reason.to_bytes() + _explanation(text))


def _explanation(text: str) -> bytes:
    return _block({"reason_string": text} if text else {})


def _block(properties: Properties) -> bytes:
    written = write_properties(properties)
    return fields.varint(len(written)) + written


def _packet(first: int, body: bytes) -> bytes:
    return first.to_bytes() + fields.varint(len(body)) + body
