"""The codec, against the `mqtt5` library and the standard's rules for bad packets."""

import mqtt5
import pytest

from fuzz.mqtt import PLAIN_PACKETS, RICH_PACKETS, assert_same, decoded
from pubsub_proxy.adapters.mqtt import encoding, fields, properties
from pubsub_proxy.adapters.mqtt.packets import Kind, Reason
from pubsub_proxy.adapters.mqtt.peer import reason_for
from pubsub_proxy.service.streams import Close
from support.mqtt import framed, read_311, string, write_311

MALFORMED, PROTOCOL = Reason.MALFORMED_PACKET, Reason.PROTOCOL_ERROR
HELLO = {4: write_311(mqtt5.ConnectPacket("")), 5: mqtt5.ConnectPacket("").write()}


def read(data):
    packet, size = mqtt5.read(memoryview(data))
    assert size == len(data)
    return packet


def publish(block):
    return framed(0x30, string("t") + fields.varint(len(block)) + block)


def connect(version, flags, rest):
    return framed(0x10, string("MQTT") + bytes([version, flags, 0, 0]) + rest)


@pytest.mark.parametrize(
    ("sent", "write"),
    [
        (PLAIN_PACKETS, write_311),
        (PLAIN_PACKETS, lambda packet: packet.write()),
        (RICH_PACKETS, lambda packet: packet.write()),
    ],
)
def test_it_reads_what_the_library_writes(sent, write):
    for ours, theirs in zip(decoded(*map(write, sent)), sent, strict=True):
        assert_same(ours, theirs)


def test_no_property_is_dropped():
    hello, message, *_ = decoded(*(each.write() for each in RICH_PACKETS))
    assert hello.properties.keys() == properties.OF_CONNECT | {"user_properties"}
    assert all(message.properties)
    assert (hello.will.properties, hello.will_delay_s) == (message.properties, 5)


@pytest.mark.parametrize("size", [0, 120, 125, 16_380, 16_384, 2**21])
def test_the_library_reads_a_publish(size):
    given = {"subscription_ids": [1, 300], "user_properties": [("a", "b")], "content_type": "c"}
    arguments = "é".encode(), b"x" * size, 1, 258, True, True, properties.write(given)
    new = read(encoding.publish(5, *arguments))
    old = encoding.publish(4, *arguments)
    for each in new, read_311(old[0], old[fields.read_varint(old, 1)[1] :]):
        assert (each.topic, each.payload, each.packet_id) == ("é", b"x" * size, 258)
        assert (each.qos, each.retain, each.duplicate) == (1, True, True)
    assert {name: getattr(new, name) for name in given} == given


def test_the_library_reads_answers():
    failed = read(encoding.failed_ack(Kind.PUBREC, 7, Reason.NOT_AUTHORIZED, "why"))
    assert (failed.packet_id, failed.reason_code, failed.reason_str) == (7, 0x87, "why")
    assert read(encoding.suback(5, 7, [1, 0x9E], "why")).reason_codes == [1, 0x9E]
    assert encoding.suback(4, 7, [1, 0x9E], "why") == b"\x90\4\0\7\1\x80"
    assert read(encoding.unsuback(5, 7, [0x11])).reason_codes == [0x11]
    assert encoding.unsuback(4, 7, [0x11]) == b"\xb0\2\0\7"
    for reason, text in map(reason_for, Close):
        assert read(encoding.disconnect(5, reason, text)).reason_code == reason


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"\0\0", MALFORMED),  # A reserved type.
        (b"\x60\2\0\1", MALFORMED),  # PUBREL's flags must be 2.
        (b"\x80\0", MALFORMED),  # And SUBSCRIBE's.
        (b"\xc0\1\0", MALFORMED),  # PINGREQ has no body.
        (b"\x30\xff\xff\xff\xff", MALFORMED),
        (framed(0x38, string("t") + b"\0"), MALFORMED),  # DUP at QoS 0.
        (framed(0x30, b"\0\5t"), MALFORMED),
        (framed(0x30, string(b"\xed\xa0\x80") + b"\0"), MALFORMED),  # A surrogate.
        (framed(0x30, string(b"\xc0\xaf") + b"\0"), MALFORMED),  # An overlong slash.
        (framed(0x30, string("a\0") + b"\0"), MALFORMED),
        (framed(0x30, string("") + b"\0"), PROTOCOL),
        (framed(0x32, string("t") + b"\0\0\0"), PROTOCOL),  # The packet id 0.
        (b"\x20\2\0\0", PROTOCOL),  # Only a server sends CONNACK.
        (HELLO[5], PROTOCOL),  # A second CONNECT.
        (b"\x30\xfd\xff\x3f", Reason.PACKET_TOO_LARGE),
    ],
)
def test_bad_packets_of_both_versions(version, data, reason):
    assert decoded(HELLO[version], data)[1:] == [reason]


@pytest.mark.parametrize(
    ("version", "data", "reason"),
    [
        (4, b"\x40\3\0\1\0", MALFORMED),  # A reason code.
        (4, framed(0x82, b"\0\1" + string("t") + b"\4"), MALFORMED),  # No Local.
        (4, framed(0xA2, b"\0\1"), PROTOCOL),
        (5, framed(0x82, b"\0\1\0"), PROTOCOL),
        (5, framed(0x82, b"\0\1\0" + string("t") + b"\x40"), MALFORMED),
        (5, framed(0x82, b"\0\1\0" + string("t") + b"\x30"), PROTOCOL),
        (5, framed(0x82, b"\0\1\2\x0b\0" + string("t") + b"\0"), PROTOCOL),
        (5, framed(0x82, b"\0\1\4\x0b\1\x0b\2" + string("t") + b"\0"), PROTOCOL),
        (5, framed(0x82, b"\0\1\0" + (string("t") + b"\0") * 257), Reason.QUOTA_EXCEEDED),
        (5, publish(b"\x7f\0"), MALFORMED),
        (5, publish(b"\x11\0\0\0\0"), MALFORMED),  # A property of CONNECT.
        (5, publish(b"\x02\0"), MALFORMED),
        (5, publish(b"\x01\2"), PROTOCOL),
        (5, publish(b"\x01\1\x01\1"), PROTOCOL),
        (5, publish(b"\x08" + string("a/#")), PROTOCOL),
        (5, publish(b"\x0b\1"), PROTOCOL),
        (5, publish(b"\x23\0\0"), Reason.TOPIC_ALIAS_INVALID),
        (5, publish(b"\x26\0\0\0\0" * 257), Reason.QUOTA_EXCEEDED),
        (5, b"\xf0\0", PROTOCOL),  # AUTH.
    ],
)
def test_bad_packets_of_one_version(version, data, reason):
    assert decoded(HELLO[version], data)[1:] == [reason]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"G", PROTOCOL),  # As HTTP begins.
        (connect(4, 0x01, string("")), MALFORMED),
        (connect(4, 0x20, string("")), MALFORMED),  # A will's flag, and no will.
        (connect(4, 0x1C, string("") * 3), MALFORMED),
        (connect(4, 0x40, string("") * 2), MALFORMED),
        (connect(4, 0x02, string("") + b"x"), MALFORMED),
        (connect(5, 0x02, b"\3\x21\0\0" + string("")), PROTOCOL),
        (connect(5, 0x02, b"\3\x16\0\0" + string("")), PROTOCOL),
        (connect(5, 0x02, bytes(128 * 1024))[:20], Reason.PACKET_TOO_LARGE),
    ],
)
def test_bad_first_packets(data, reason):
    assert decoded(data) == [reason]


def test_a_packet_of_the_largest_size_is_read():
    data = framed(0x30, string("t") + bytes(2**20 - 7))
    assert (len(data), decoded(HELLO[4], data)[1].topic) == (2**20, "t")
