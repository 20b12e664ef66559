"""Turns MQTT messages into lines of the log. It does no I/O.

A JSON object is the event. Any other payload is wrapped in one, so a payload need not be JSON.
JSON that a request would be refused for, such as an object with a repeated key, is text.
"""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from itertools import chain

import orjson

from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.ingest.events import rewrite_value
from pubsub_proxy.log.messages import (
    BINARY_EVENT,
    VALUE_EVENT,
    Form,
    Message,
    Properties,
    encode_properties,
    line_of,
)
from pubsub_proxy.state.publishing_messages import Encoded
from pubsub_schemas.errors import BrokerError, Invalid, TooLarge
from pubsub_schemas.limits import KIB, Limits
from pubsub_schemas.meter import UNMETERED, Meter
from pubsub_schemas.topics import check_characters, check_topic

_STEP_BYTES = 4 * KIB  # A pause for each small message would cost more than the message.
_OPENING_BRACE = ord("{")

Prefix = tuple[list[Encoded], BrokerError | None]  # The messages before the first bad one, and why.


def encode_messages(
    messages: Sequence[Message], origin: int, limits: Limits, meter: Meter = UNMETERED
) -> Steps[Prefix]:
    encoded, size, origin_digits = list[Encoded](), 0, b"%d" % origin
    try:
        for message in messages:
            line = _line(message, origin_digits, limits, meter)
            encoded.append((line, message.topic if message.retain else None))
            if (size := size + len(line) + len(message.payload)) > _STEP_BYTES:
                size = 0
                yield
    except BrokerError as refusal:
        return encoded, refusal
    return encoded, None


def encode_large_messages(
    messages: Sequence[Message], origin: int, limits: Limits, meter: Meter
) -> Prefix:
    """For a worker thread, where the parsing of one payload can be paused."""
    steps = encode_messages(messages, origin, limits, meter)
    try:
        while True:
            next(steps)
            meter.spend(_STEP_BYTES)
    except StopIteration as end:
        prefix: Prefix = end.value
        return prefix


def _line(message: Message, origin: bytes, limits: Limits, meter: Meter) -> bytes:
    check_topic(message.topic, limits)
    payload, form = message.payload, Form.OBJECT
    event = rewrite_value(payload, limits.max_nesting, meter)
    if event is None or event[0] != _OPENING_BRACE:
        event, form = _wrapped(payload, event)
    if len(event) > limits.max_event_bytes or len(payload) > limits.max_event_bytes:
        problem = f"it has over {limits.max_event_bytes} bytes, as it is or as JSON"
        raise TooLarge(problem, "split it, or send a link to its bulk", field="payload")
    given = message.properties
    properties = None if given is None else _properties(given, form, limits)
    return line_of(message, origin, event, form, properties)


def _properties(properties: Properties, form: int, limits: Limits) -> bytes:
    """It refuses what MQTT lets a subscriber disconnect on, which would stop its session there."""
    if properties.payload_format and form == Form.BINARY:
        raise Invalid("payload", "it is not UTF-8", "leave out the Payload Format Indicator")
    if len(encoded := encode_properties(properties)) > limits.max_mqtt_properties_bytes:
        problem = f"they have over {limits.max_mqtt_properties_bytes} bytes"
        raise TooLarge(problem, "move some into the payload", field="properties")
    texts = properties.content_type, properties.response_topic, *chain(*properties.user_properties)
    check_characters("".join(filter(None, texts)), "properties")
    return encoded


def _wrapped(payload: bytes, value: bytes | None) -> tuple[bytes, int]:
    """The event and `Form` for a payload that is no JSON object. `value` is its JSON, if any."""
    if value is not None:
        return VALUE_EVENT % value, Form.VALUE
    try:
        return VALUE_EVENT % orjson.dumps(payload.decode()), Form.TEXT
    except UnicodeDecodeError:
        return BINARY_EVENT % b64encode(payload), Form.BINARY
