"""Turns a SELIS publication into an event, and back.

A typed publication, which is a list of keys with values and types, becomes a flat event, so that
filters and policies read it like any other. The original list is kept as the member `$publication`,
so that SELIS subscribers get it as it was sent. A policy with `fields` hides it like any member.
"""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from pubsub_proxy.adapters.selis.values import typed_value
from pubsub_schemas import strict_json
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import InvalidEvent
from pubsub_schemas.meter import UNMETERED, Meter, metered

_MEMBER_STEPS = 32
_LIST = "$publication"
_LIST_KEY_JSON = f'"{_LIST}":'.encode()


def event_of(body: bytes, meter: Meter = UNMETERED) -> bytes:
    document = strict_json.loads(body, meter=meter)
    if not isinstance(document, dict):
        raise InvalidEvent("body", "this is not a JSON object", "send one publication a request")
    if not isinstance(members := document.get("publication"), list):
        return body
    check_object(document, "", ["publication"], error=InvalidEvent)
    return strict_json.dumps(_flatten(members, meter), meter=meter).encode()


def line_of(data: bytes) -> bytes:
    """An event as a SELIS line. It is ASCII, since the Java client reads in its default charset."""
    if data.isascii() and _LIST_KEY_JSON not in data:
        return data + b"\n"
    return json.dumps(_as_published(json.loads(data)), separators=(",", ":")).encode() + b"\n"


def _as_published(event: dict[str, Any]) -> Any:
    """The event's original list, if it has one, and otherwise the event.

    Any publisher can write a `$publication` member. So the list is used only if it flattens to this
    very event, which is what filters and policies have tested.
    """
    if isinstance(members := event.get(_LIST), list):
        with suppress(InvalidEvent):
            if json.dumps(_flatten(members), sort_keys=True) == json.dumps(event, sort_keys=True):
                return members
    return event


def _flatten(members: list[Any], meter: Meter = UNMETERED) -> dict[str, Any]:
    event: dict[str, Any] = {}
    for i, member in enumerate(metered(members, meter, _MEMBER_STEPS)):
        place = f"publication[{i}]"
        key = check_object(member, place, ["key", "val"], ["type"], InvalidEvent)["key"]
        if not isinstance(key, str) or key in event or key == _LIST:
            problem = f"this is not text, is repeated, or is {_LIST}"
            raise InvalidEvent(f"{place}.key", problem, "give each member a name of its own")
        event[key] = typed_value(member, place, InvalidEvent)
    return {**event, _LIST: members}
