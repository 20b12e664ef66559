"""The packets that a client sends, and the protocol's numbers."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypedDict

from pubsub_proxy.service.publishing import Message

V3, V5 = 4, 5  # The protocol levels of 3.1.1 and 5.0.
NEVER_S = 0xFFFFFFFF  # As a session's expiry interval.


class Kind(IntEnum):
    """A packet's first byte (2.1.2). That of a PUBLISH has flags in its low four bits."""

    CONNECT = 0x10
    CONNACK = 0x20
    PUBLISH = 0x30
    PUBACK = 0x40
    PUBREC = 0x50
    PUBREL = 0x62
    PUBCOMP = 0x70
    SUBSCRIBE = 0x82
    SUBACK = 0x90
    UNSUBSCRIBE = 0xA2
    UNSUBACK = 0xB0
    PINGREQ = 0xC0
    PINGRESP = 0xD0
    DISCONNECT = 0xE0
    AUTH = 0xF0


class Reason(IntEnum):
    """The reason codes that the broker sends (2.4). Those from 0x80 up are failures."""

    SUCCESS = 0x00
    GRANTED_QOS_1 = 0x01
    NO_SUBSCRIPTION_EXISTED = 0x11
    UNSPECIFIED_ERROR = 0x80
    MALFORMED_PACKET = 0x81
    PROTOCOL_ERROR = 0x82
    IMPLEMENTATION_SPECIFIC_ERROR = 0x83
    UNSUPPORTED_PROTOCOL_VERSION = 0x84
    CLIENT_IDENTIFIER_NOT_VALID = 0x85
    BAD_USER_NAME_OR_PASSWORD = 0x86
    NOT_AUTHORIZED = 0x87
    SERVER_UNAVAILABLE = 0x88
    SERVER_BUSY = 0x89
    BANNED = 0x8A
    SERVER_SHUTTING_DOWN = 0x8B
    BAD_AUTHENTICATION_METHOD = 0x8C
    KEEP_ALIVE_TIMEOUT = 0x8D
    SESSION_TAKEN_OVER = 0x8E
    TOPIC_FILTER_INVALID = 0x8F
    TOPIC_NAME_INVALID = 0x90
    PACKET_IDENTIFIER_NOT_FOUND = 0x92
    RECEIVE_MAXIMUM_EXCEEDED = 0x93
    TOPIC_ALIAS_INVALID = 0x94
    PACKET_TOO_LARGE = 0x95
    QUOTA_EXCEEDED = 0x97
    PAYLOAD_FORMAT_INVALID = 0x99
    SHARED_SUBSCRIPTIONS_NOT_SUPPORTED = 0x9E
    MAXIMUM_CONNECT_TIME = 0xA0


class Violation(Exception):
    """Ends the connection. `text` is sent to the client, and quotes none of its data."""

    def __init__(self, reason: Reason, text: str) -> None:
        super().__init__(text)
        self.reason, self.text = reason, text


def malformed(text: str) -> Violation:
    return Violation(Reason.MALFORMED_PACKET, text)


def protocol_error(text: str) -> Violation:
    return Violation(Reason.PROTOCOL_ERROR, text)


class Properties(TypedDict, total=False):
    """A packet's properties (2.2.2). In 3.1.1 there are none."""

    payload_format: int
    message_expiry_s: int
    content_type: str
    response_topic: str
    correlation_data: bytes
    subscription_ids: list[int]
    session_expiry_s: int
    assigned_client_id: str
    authentication_method: str
    authentication_data: bytes
    request_problem_information: int
    will_delay_s: int
    request_response_information: int
    server_reference: str
    reason_string: str
    receive_max: int
    topic_alias_max: int
    topic_alias: int
    user_properties: list[tuple[str, str]]
    packet_bytes_max: int
    shared_subscriptions_available: int


@dataclass(slots=True)
class Publish(Message):
    """Any alias for its topic is resolved."""

    packet_id: int = 0  # It is 0 at QoS 0.


class Connect(NamedTuple):
    version: int
    client_id: str
    clean_start: bool
    keep_alive_s: int
    password: bytes | None
    will: Message | None
    will_delay_s: int
    properties: Properties


class TopicFilter(NamedTuple):
    text: str  # Its wildcards are not yet checked.
    qos: int
    no_local: bool = False
    retain_as_published: bool = False
    retain_handling: int = 0


class Subscribe(NamedTuple):
    packet_id: int
    filters: list[TopicFilter]
    properties: Properties


class Unsubscribe(NamedTuple):
    packet_id: int
    filters: list[str]
    properties: Properties


class PubAck(NamedTuple):
    packet_id: int


class PubRel(NamedTuple):
    packet_id: int


class PingReq(NamedTuple):
    pass


class Disconnect(NamedTuple):
    reason: int
    properties: Properties


Packet = Connect | Publish | Subscribe | Unsubscribe | PubAck | PubRel | PingReq | Disconnect
