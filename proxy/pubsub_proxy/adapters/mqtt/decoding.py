"""Turns a client's bytes into packets.

The two versions differ only in properties, reason codes and a few flags, so one decoder reads both.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import TypeVar

from pubsub_proxy.adapters.mqtt import properties
from pubsub_proxy.adapters.mqtt.fields import Fields, decode_text, read_varint
from pubsub_proxy.adapters.mqtt.packets import (
    V3,
    V5,
    Connect,
    Disconnect,
    Kind,
    Packet,
    PingReq,
    Properties,
    PubAck,
    Publish,
    PubRel,
    Reason,
    Subscribe,
    TopicFilter,
    Unsubscribe,
    Violation,
    malformed,
    protocol_error,
)
from pubsub_proxy.adapters.mqtt.settings import MqttSettings
from pubsub_proxy.service import publishing
from pubsub_schemas.limits import KIB

T = TypeVar("T")

# A client that is not yet authenticated can make the broker hold this much. It has room for the
# largest will that the standard allows, and a token.
CONNECT_BYTES_MAX = 128 * KIB

_PUBLISH = Kind.PUBLISH.value  # An enum's member is slow to look up.
_KINDS = frozenset(Kind)
_NO_PROPERTIES = b"\0"


class Decoder:
    """Decodes what one client sends. After a Violation it must not be used again."""

    def __init__(self, settings: MqttSettings) -> None:
        self.version: int | None = None  # Known once a CONNECT has named one that is spoken here.
        self.has_news = False  # While it is False, `next_packet` has nothing to give.
        self.decoded_bytes = 0
        self._settings = settings
        self._bytes_max = min(settings.max_mqtt_packet_bytes, CONNECT_BYTES_MAX)
        self._items_max = settings.max_mqtt_packet_items
        self._buffer = bytearray()
        self._topics_by_alias: dict[int, str] = {}
        self._alias_chars = 0

    @property
    def held_bytes(self) -> int:
        """What is not yet decoded, and the topics that aliases stand for."""
        return len(self._buffer) + self._alias_chars

    def feed(self, data: bytes) -> None:
        self._buffer += data
        self.has_news = True

    def next_packet(self) -> Packet | None:
        """None until a whole one has been fed. One that is too large is refused by its header."""
        buffer, self.has_news = self._buffer, False
        if self.version is None and buffer and buffer[0] != Kind.CONNECT:
            raise protocol_error("the first packet must be CONNECT")
        if (header := read_varint(buffer, 1)) is None:
            return None
        size, start = header
        if (end := start + size) > self._bytes_max:
            self._refuse_as_too_large(start)
            return None
        if end > len(buffer):
            return None
        first, data = buffer[0], bytes(buffer[start:end])
        del buffer[:end]
        self.decoded_bytes += end
        self.has_news = bool(buffer)
        if first & 0xF0 == _PUBLISH:
            return self._publish(first, data)
        packet = self._other(first, body := Fields(data))
        if body.has_more():
            raise malformed("a packet has bytes after its last field")
        return packet

    def _refuse_as_too_large(self, start: int) -> None:
        """A CONNECT's refusal waits for its version, which says how to answer."""
        if self.version is None:
            if len(head := self._buffer[start : start + 9]) < 9:
                return
            self._read_version(Fields(bytes(head)))
        raise Violation(Reason.PACKET_TOO_LARGE, f"a packet has over {self._bytes_max} bytes")

    def _publish(self, first: int, data: bytes) -> Publish:
        """It does without `Fields` where it can, whose calls would double a message's cost."""
        qos, forwarded = first >> 1 & 3, None
        if qos == 3 or (not qos and first & 0x08):
            raise malformed("a PUBLISH has QoS 3, or is a duplicate at QoS 0")
        topic_end = 2 + (data[0] << 8 | data[1]) if len(data) > 1 else 2
        if (end := topic_end + 2 if qos else topic_end) > len(data):
            raise malformed("a field runs past the end of its packet")
        topic, packet_id = decode_text(data[2:topic_end]), 0
        if qos and not (packet_id := data[topic_end] << 8 | data[topic_end + 1]):
            raise protocol_error("a packet identifier is 0")
        if self.version != V5:
            payload = data[end:]
        elif data[end : end + 1] == _NO_PROPERTIES:
            payload = data[end + 1 :]
        else:
            body = Fields(data[end:])
            found = properties.read(body, properties.OF_PUBLISH, self._items_max)
            payload, forwarded = body.rest(), _forwarded(found)
            if "subscription_ids" in found:
                raise protocol_error("a client's PUBLISH must not have a subscription identifier")
            if "topic_alias" in found:
                topic = self._follow_alias(found["topic_alias"], topic)
        if not topic:
            raise protocol_error("a PUBLISH has no topic, nor an alias that stands for one")
        return Publish(topic, payload, qos, first & 1 == 1, forwarded, packet_id)

    def _follow_alias(self, alias: int, topic: str) -> str:
        """A topic sets the alias, and an empty one asks for it (3.3.2.3.4)."""
        alias_max = self._settings.max_mqtt_topic_aliases
        if not 0 < alias <= alias_max:
            raise Violation(Reason.TOPIC_ALIAS_INVALID, f"a topic alias is 0 or over {alias_max}")
        known = self._topics_by_alias.get(alias, "")
        if topic:
            self._topics_by_alias[alias] = topic
            self._alias_chars += len(topic) - len(known)
        return topic or known

    def _other(self, first: int, body: Fields) -> Packet:
        match first:
            case Kind.PUBACK:
                return PubAck(self._acknowledged_id(body))
            case Kind.PUBREL:
                return PubRel(self._acknowledged_id(body))
            case Kind.PINGREQ:
                return PingReq()
            case Kind.SUBSCRIBE:
                packet_id, found = _packet_id(body), self._properties(body, properties.OF_SUBSCRIBE)
                if len(found.get("subscription_ids", ())) > 1:
                    raise protocol_error("a SUBSCRIBE has several subscription identifiers")
                return Subscribe(packet_id, self._filters(body, self._topic_filter), found)
            case Kind.UNSUBSCRIBE:
                packet_id, found = _packet_id(body), self._properties(body, ())
                return Unsubscribe(packet_id, self._filters(body, Fields.text), found)
            case Kind.DISCONNECT:
                return Disconnect(*self._outcome(body, properties.OF_DISCONNECT))
            case Kind.CONNECT if self.version is None:
                return self._connect(body)
        if first in _KINDS:  # PUBREC and PUBCOMP too, since nothing is delivered at QoS 2.
            raise protocol_error(f"the broker expects no {Kind(first).name} here")
        raise malformed("a packet's first byte has a reserved type or flags")

    def _read_version(self, body: Fields) -> None:
        name, level = body.binary(), body.byte()
        if name != b"MQTT" or level not in (V3, V5):
            self.version = V3  # Clients of every version understand its refusal.
            raise Violation(Reason.UNSUPPORTED_PROTOCOL_VERSION, "use MQTT 3.1.1 or 5")
        self.version = level

    def _connect(self, body: Fields) -> Connect:
        self._read_version(body)
        assert self.version is not None
        self._bytes_max = self._settings.max_mqtt_packet_bytes
        flags, keep_alive_s = body.byte(), body.uint16()
        has_user_name, has_password, has_will = flags & 0x80, flags & 0x40, flags & 0x04
        will_qos, will_retain = flags >> 3 & 3, bool(flags & 0x20)
        if flags & 0x01 or will_qos == 3 or (not has_will and (will_qos or will_retain)):
            raise malformed("the flags of CONNECT are not valid")
        if self.version == V3 and has_password and not has_user_name:
            raise malformed("in 3.1.1 a password needs a user name")
        found, client_id = self._properties(body, properties.OF_CONNECT), body.text()
        if "authentication_data" in found and "authentication_method" not in found:
            raise protocol_error("CONNECT has authentication data, but no method")
        will, will_delay_s = None, 0
        if has_will:
            of_will = self._properties(body, properties.OF_WILL)
            topic, payload = body.text(), body.binary()
            will = publishing.Message(topic, payload, will_qos, will_retain, _forwarded(of_will))
            will_delay_s = of_will.get("will_delay_s", 0)
        if has_user_name:
            body.text()
        password = body.binary() if has_password else None
        clean_start = bool(flags & 0x02)
        return Connect(
            self.version, client_id, clean_start, keep_alive_s, password, will, will_delay_s, found
        )

    def _filters(self, body: Fields, read: Callable[[Fields], T]) -> list[T]:
        filters: list[T] = []
        while body.has_more():
            if len(filters) == self._items_max:
                problem = f"a packet has over {self._items_max} topic filters"
                raise Violation(Reason.QUOTA_EXCEEDED, problem)
            filters.append(read(body))
        if not filters:
            raise protocol_error("a packet names no topic filter")
        return filters

    def _topic_filter(self, body: Fields) -> TopicFilter:
        text, options = body.text(), body.byte()
        if options & (0xC0 if self.version == V5 else 0xFC):
            raise malformed("a subscription's options have a reserved bit set")
        qos, retain_handling = options & 3, options >> 4
        if 3 in (qos, retain_handling):
            raise protocol_error("a subscription's QoS or retain handling is 3")
        return TopicFilter(text, qos, bool(options & 4), bool(options & 8), retain_handling)

    def _acknowledged_id(self, body: Fields) -> int:
        """Whatever its reason code, an acknowledgement ends that step of the exchange (4.4)."""
        packet_id = _packet_id(body)
        if body.has_more():
            self._outcome(body, properties.OF_ACK)
        return packet_id

    def _outcome(self, body: Fields, allowed: Container[str]) -> tuple[int, Properties]:
        """The reason code and properties at a packet's end, both of which may be left out."""
        reason = body.byte() if self.version == V5 and body.has_more() else 0
        return reason, self._properties(body, allowed) if body.has_more() else {}

    def _properties(self, body: Fields, allowed: Container[str]) -> Properties:
        return properties.read(body, allowed, self._items_max) if self.version == V5 else {}


def _forwarded(given: Properties) -> publishing.Properties | None:
    """Those of a message's properties that go on to its subscribers."""
    forwarded = publishing.Properties(
        given.get("content_type"),
        given.get("payload_format"),
        given.get("response_topic"),
        given.get("correlation_data"),
        given.get("user_properties", ()),
        given.get("message_expiry_s"),
    )
    return None if forwarded == publishing.Properties() else forwarded


def _packet_id(body: Fields) -> int:
    if not (packet_id := body.uint16()):
        raise protocol_error("a packet identifier is 0")
    return packet_id
