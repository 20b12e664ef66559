"""How the log holds an event that has a topic, with what MQTT adds to a message.

An event without a topic is one line: its JSON object. One with a topic is the line

    [TOPIC,<tab>[FLAGS,ORIGIN] or [FLAGS,ORIGIN,TEXT,PROPERTIES],<tab>EVENT]

It is valid JSON, so it goes to the matchers as it is. Compact JSON has no tab, so the proxy can
take the event out without parsing it. Such a line needs feature level 2.

    FLAGS        the QoS, plus 4 if it is retained, plus 8 times the payload's `Form`
    ORIGIN       `origin_of` the MQTT client that sent it, or 0
    TEXT         the payload, if it is a JSON value that EVENT spells otherwise; or else null
    PROPERTIES   the fields of `Properties` as a list, with the correlation data in base64; or null
"""

from __future__ import annotations

import math
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple

import orjson

from pubsub_schemas.identity import Owner
from pubsub_schemas.times import SECOND_NS

LEVEL = 2

VALUE_EVENT = b'{"payload":%b}'
BINARY_EVENT = b'{"payload_base64":"%b"}'

_LINE = b"[%b,\t[%d,%b%b],\t%b]"
_QOS_MASK, _RETAINED, _FORM_SHIFT = 3, 4, 3
_DEFAULT_QOS = 1  # Of an event that came over HTTP, and of any that a view does not show whole.
_PAIR_BYTES = 8
_VALUE_START = VALUE_EVENT.index(b"%")


class Form:
    """What a message's payload was, and so how to get it back from the event.

    It is no enum, whose members are slow to look up.
    """

    OBJECT = 0  # The event itself.
    VALUE = 1  # Any other JSON, as `payload`.
    TEXT = 2  # Any other UTF-8, as a string at `payload`.
    BINARY = 3  # Anything else, as `payload_base64`.


class Properties(NamedTuple):
    """Those of MQTT 5 that go from a publisher to its subscribers. Their order is stored."""

    content_type: str | None = None
    payload_format: int | None = None
    response_topic: str | None = None
    correlation_data: bytes | None = None
    user_properties: Sequence[tuple[str, str]] = ()
    expiry_s: int | None = None

    @property
    def size(self) -> int:
        """About how many bytes they take."""
        texts = self.content_type, self.response_topic, self.correlation_data
        pairs = sum([len(name) + len(value) + _PAIR_BYTES for name, value in self.user_properties])
        return pairs + sum([len(each) for each in texts if each])


@dataclass(slots=True)
class Message:
    topic: str
    payload: bytes
    qos: int = _DEFAULT_QOS
    retain: bool = False
    properties: Properties | None = None


@dataclass(slots=True, eq=False)
class Topical:
    """What a view that has an event's topic shows of it, beside its data."""

    topic: str
    retain: bool
    origin: int  # For MQTT's No Local option. It is not to be sent.
    time_ns: int
    is_whole: bool = False  # Only a whole view has the fields below.
    qos: int = _DEFAULT_QOS
    properties: Properties | None = None
    _form: int = Form.OBJECT
    _text: str | None = None

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        size = len(self.topic) + len(self._text or "")
        return size + (self.properties.size if self.properties else 0)

    def payload(self, data: bytes) -> bytes:
        """The bytes for an MQTT subscriber, given the event's data in this view."""
        if self._form == Form.OBJECT:
            return data
        if self._form == Form.VALUE:
            return data[_VALUE_START:-1] if self._text is None else self._text.encode()
        [text] = orjson.loads(data).values()
        return str(text).encode() if self._form == Form.TEXT else b64decode(text)


def origin_of(owner: Owner, client_id: str) -> int:
    """Tells MQTT clients apart, in 63 bits."""
    return int.from_bytes(blake2b(orjson.dumps([*owner, client_id]), digest_size=8).digest()) >> 1


def encode_properties(properties: Properties) -> bytes:
    return orjson.dumps(tuple(properties), default=lambda data: b64encode(data).decode())


def line_of(
    message: Message, origin: bytes, event: bytes, form: int, properties: bytes | None
) -> bytes:
    """`origin` is in decimal, `event` is compact JSON, and `properties` are encoded."""
    text = more = b""
    if form == Form.VALUE and event[_VALUE_START:-1] != message.payload:
        text = orjson.dumps(message.payload.decode())
    if text or properties:
        more = b",%b,%b" % (text or b"null", properties or b"null")
    flags = message.qos | message.retain * _RETAINED | form << _FORM_SHIFT
    return _LINE % (orjson.dumps(message.topic), flags, origin, more, event)


def line_ends(topic: str) -> tuple[bytes, bytes]:
    """What goes before and after an event to give it that topic, and nothing else."""
    before, after = line_of(Message(topic, b""), b"0", b"\n", Form.OBJECT, None).split(b"\n")
    return before, after


def has_topic(line: bytes) -> bool:
    return line[:1] == b"["


def read_line(line: bytes, time_ns: int, is_whole: bool = True) -> tuple[Topical, bytes]:
    """What a whole or a partial view shows of a line that `has_topic`; and the whole event."""
    end = line.rindex(b",\t")
    topic, (flags, origin, *more) = orjson.loads(line[:end] + b"]")
    topical = Topical(topic, bool(flags & _RETAINED), origin, time_ns, is_whole)
    if is_whole:
        topical.qos, topical._form = flags & _QOS_MASK, flags >> _FORM_SHIFT
        if more:
            topical._text, topical.properties = more[0], more[1] and _decode_properties(more[1])
    return topical, line[end + 2 : -1]


def void_from_ns(line: bytes, time_ns: int) -> float:
    """From when a retained message leaves its topic with none, being empty or having expired."""
    topical, event = read_line(line, time_ns)
    if topical._form == Form.TEXT and event == VALUE_EVENT % b'""':
        return -math.inf
    expiry_s = topical.properties.expiry_s if topical.properties else None
    return math.inf if expiry_s is None else time_ns + expiry_s * SECOND_NS


def _decode_properties(fields: list[Any]) -> Properties:
    content_type, payload_format, response_topic, correlation, pairs, expiry_s = fields
    data = None if correlation is None else b64decode(correlation)
    user_properties = [(name, value) for name, value in pairs]
    return Properties(content_type, payload_format, response_topic, data, user_properties, expiry_s)
