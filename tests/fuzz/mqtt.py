"""Targets for the MQTT decoder, and a comparison of it with the `mqtt5` library's."""

import mqtt5

from pubsub_proxy.adapters.mqtt import packets
from pubsub_proxy.adapters.mqtt.decoding import Decoder
from pubsub_proxy.adapters.mqtt.fields import read_varint
from pubsub_proxy.adapters.mqtt.settings import MqttSettings
from pubsub_proxy.log.messages import Message
from support.mqtt import write_311

SETTINGS = MqttSettings(max_mqtt_topic_aliases=65535)
# Our names for properties, and the library's.
NAMES = {
    "payload_format": "payload_format_indicator",
    "expiry_s": "message_expiry_interval",
    "session_expiry_s": "session_expiry_interval",
    "packet_bytes_max": "max_packet_size",
    "reason_string": "reason_str",
    "request_problem_information": "request_problem_info",
    "request_response_information": "request_response_info",
}


def decoded(*pieces):
    """The packets, and then the reason code of any Violation."""
    decoder, found = Decoder(SETTINGS), []
    try:
        for piece in pieces:
            decoder.feed(piece)
            while decoder.has_news and (packet := decoder.next_packet()) is not None:
                found.append(packet)
    except packets.Violation as violation:
        found.append(violation.reason)
    return found


def assert_same(ours, theirs):
    """Our packet says what the library's does."""
    is_message = isinstance(ours, Message)
    given = getattr(ours, "properties", None) or {}
    for name, value in (given._asdict() if is_message and given else given).items():
        if name == "subscription_ids":
            assert value == [theirs.subscription_id]
        elif value not in (None, ()):
            assert value == getattr(theirs, NAMES.get(name, name)), name
    if is_message:
        assert ours.topic == theirs.topic or theirs.topic_alias
        assert ours.payload == (theirs.payload or b"")
        assert (ours.qos, ours.retain) == (theirs.qos, theirs.retain)
        assert list(given.user_properties if given else []) == theirs.user_properties
    elif isinstance(ours, packets.Connect):
        assert ours[1:5] == (
            theirs.client_id,
            theirs.clean_start,
            theirs.keep_alive,
            theirs.password,
        )
        assert (ours.will is None) == (theirs.will is None)
        if ours.will:
            assert_same(ours.will, theirs.will)
            assert ours.will_delay_s == theirs.will.will_delay_interval
    elif isinstance(ours, packets.Subscribe):
        options = "pattern", "max_qos", "no_local", "retain_as_published", "retain_handling"
        assert ours.filters == [
            tuple(getattr(each, name) for name in options) for each in theirs.topic_filters
        ]
    elif isinstance(ours, packets.Unsubscribe):
        assert ours.filters == theirs.patterns
    elif isinstance(ours, packets.Disconnect):
        assert ours.reason == theirs.reason_code
    if not isinstance(theirs, mqtt5.Will):
        assert f"{type(ours).__name__}Packet" == type(theirs).__name__
        assert getattr(ours, "packet_id", 0) == (getattr(theirs, "packet_id", 0) or 0)


def mqtt_packets(data):
    """All that a client sends. It reads the same in any pieces, and as the library reads it.

    The library refuses more, such as wildcards in a topic, which the broker finds in a later step.
    """
    whole = decoded(data)
    assert decoded(*(data[at : at + 3] for at in range(0, len(data), 3))) == whole
    if not whole or getattr(whole[0], "version", None) != packets.V5:
        return
    for ours in whole:
        if isinstance(ours, packets.Reason):
            return
        end = sum(read_varint(data, 1))
        one, data = data[:end], data[end:]
        try:
            theirs, _ = mqtt5.read(memoryview(one))
        except (ValueError, IndexError):
            continue
        assert_same(ours, theirs)


_PAIRS = {"user_properties": [("a", "b"), ("a", "ü")]}
_OF_MESSAGE = {
    "payload_format_indicator": 1,
    "message_expiry_interval": 70_000,
    "content_type": "text/plain",
    "response_topic": "reply",
    "correlation_data": b"\0\xff",
    **_PAIRS,
}
_PLAIN = {"retain_as_published": False}
_QOS_1, _QOS_2 = mqtt5.QoS.AT_LEAST_ONCE, mqtt5.QoS.EXACTLY_ONCE
# What both versions can say.
PLAIN_PACKETS = [
    mqtt5.ConnectPacket(
        "id",
        username="ann",
        password=b"\xfftoken",
        keep_alive=300,
        will=mqtt5.Will("gone", payload=b"\0", qos=_QOS_2, retain=True),
    ),
    mqtt5.PublishPacket("é/𝄞", b""),
    mqtt5.PublishPacket("t", b"x" * 130, qos=_QOS_2, packet_id=65535, retain=True, duplicate=True),
    mqtt5.PubAckPacket(258),
    mqtt5.PubRelPacket(1),
    mqtt5.SubscribePacket(2, [mqtt5.TopicFilter(each, **_PLAIN) for each in ("a/+", "#")]),
    mqtt5.UnsubscribePacket(3, ["a/+", "#"]),
    mqtt5.PingReqPacket(),
    mqtt5.DisconnectPacket(),
]
RICH_PACKETS = [
    mqtt5.ConnectPacket(
        "",
        password=b"token",
        clean_start=True,
        will=mqtt5.Will("gone", payload=b"", will_delay_interval=5, **_OF_MESSAGE),
        session_expiry_interval=2**32 - 1,
        authentication_method="m",
        authentication_data=b"d",
        request_problem_info=False,
        request_response_info=True,
        receive_max=3,
        topic_alias_max=4,
        max_packet_size=2**20,
        **_PAIRS,
    ),
    mqtt5.PublishPacket("t", b"{}", qos=_QOS_1, packet_id=1, topic_alias=2, **_OF_MESSAGE),
    mqtt5.PublishPacket("", b"1", topic_alias=2),
    mqtt5.PubAckPacket(1, reason_code=mqtt5.PubAckReasonCode.QUOTA_EXCEEDED, reason_str="full"),
    mqtt5.SubscribePacket(
        2,
        [mqtt5.TopicFilter("a", no_local=True, retain_handling=mqtt5.RetainHandling.SEND_NEVER)],
        subscription_id=2**28 - 1,
        **_PAIRS,
    ),
    mqtt5.UnsubscribePacket(3, ["a"], **_PAIRS),
    mqtt5.DisconnectPacket(
        reason_code=mqtt5.DisconnectReasonCode.DISCONNECT_WITH_WILL_MESSAGE,
        session_expiry_interval=0,
        reason_str="bye",
    ),
]
SEEDS = [
    b"".join(map(write_311, PLAIN_PACKETS)),
    b"".join(each.write() for each in PLAIN_PACKETS),
    b"".join(each.write() for each in RICH_PACKETS),
    *(mqtt5.ConnectPacket("").write() + each.write() for each in RICH_PACKETS[1:]),
]
