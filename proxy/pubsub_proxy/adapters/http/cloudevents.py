"""Turns a CloudEvent in binary HTTP mode into its JSON form, so that filters see its attributes.

The structured and batched modes are JSON already.
"""

from __future__ import annotations

import base64
import codecs
import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import unquote_to_bytes

from werkzeug.http import parse_options_header, unquote_header_value

from pubsub_schemas import strict_json
from pubsub_schemas.documents import quotable
from pubsub_schemas.errors import InvalidEvent, InvalidJson
from pubsub_schemas.meter import Meter

_Loads = Callable[[bytes], Any]

_PREFIX = b"ce-"
_REQUIRED = ("specversion", "id", "source", "type")
_REQUIRED_HEADERS = frozenset(_PREFIX + name.encode() for name in _REQUIRED)
_NAME = re.compile(r"[a-z0-9]+")
# `curl -d` sends this type whatever the body is, so it counts as no type.
_CURL_DEFAULT_TYPE = "application/x-www-form-urlencoded"


def attributes_of(headers: dict[bytes, bytes]) -> dict[str, str] | None:
    """The CloudEvent's attributes, or None if the request is not in binary mode."""
    if _REQUIRED_HEADERS.isdisjoint(headers):
        return None
    content_type = headers.get(b"content-type", b"").decode("latin-1")
    if content_type.lower().startswith("application/cloudevents"):
        return None
    attributes = dict(_attribute(*pair) for pair in headers.items() if pair[0].startswith(_PREFIX))
    for name in _REQUIRED:
        if not attributes.get(name):
            fix = "add it, or send no ce- headers"
            raise InvalidEvent(f"ce-{name}", "a CloudEvent needs this header", fix)
    stated = content_type not in ("", _CURL_DEFAULT_TYPE)
    if stated and attributes.setdefault("datacontenttype", content_type) != content_type:
        raise InvalidEvent("ce-datacontenttype", "it differs from Content-Type", "leave it out")
    return attributes


def structured(attributes: dict[str, str], body: bytes, meter: Meter, nesting_max: int) -> bytes:
    loads = partial(strict_json.loads, nesting_max=nesting_max - 1, meter=meter)
    data = _data(body, attributes.get("datacontenttype"), loads)
    # Sorted, so that a retry matches its idempotency key in whichever order its headers come.
    return strict_json.dumps(dict(sorted(attributes.items())) | data, meter=meter).encode()


def _attribute(header: bytes, value: bytes) -> tuple[str, str]:
    field = header.decode("latin-1")
    name = field.removeprefix("ce-")
    if name == "data" or not _NAME.fullmatch(name):
        fix = "name it with letters and digits alone, and not `data`"
        raise InvalidEvent(quotable(field), "this is not an attribute of a CloudEvent", fix)
    try:
        text = value.decode()
    except UnicodeDecodeError:
        # The binding demands percent-encoding, but the JavaScript SDK and Python's `cloudevents.v1`
        # leave it out, and their HTTP libraries write headers in Latin-1.
        text = value.decode("latin-1")
    try:
        return name, unquote_to_bytes(unquote_header_value(text)).decode()
    except UnicodeDecodeError:
        fix = "percent-encode the value's UTF-8 bytes, and write a percent sign as %25"
        raise InvalidEvent(quotable(field), "its %XX escapes are not UTF-8", fix) from None


def _data(body: bytes, content_type: str | None, loads: _Loads) -> dict[str, Any]:
    if not body:
        return {}
    if content_type is None:
        return _untyped_data(body, loads)
    media_type, options = parse_options_header(content_type.lower())
    if media_type.endswith(("/json", "+json")):
        try:
            return {"data": loads(body)}
        except InvalidJson as error:
            # The JavaScript SDK labels even text and bytes as JSON, unless it is given a type.
            raise _not_json(error, "its Content-Type says so") from None
    is_text = media_type.startswith("text/") or media_type.endswith(("/xml", "+xml"))
    if is_text and options.get("charset", "utf-8") in ("utf-8", "us-ascii"):
        return _text_or_bytes(body)
    return _bytes(body)


def _untyped_data(body: bytes, loads: _Loads) -> dict[str, Any]:
    """The Python SDK sends no type unless it is given one, whether for JSON, text or bytes."""
    try:
        return {"data": loads(body)}
    except InvalidJson as error:
        data = _text_or_bytes(body)
        # Faulty JSON is refused. Stored as text, its fields would silently escape every filter.
        # Binary data may start with a bracket by chance, so it needs a longer prefix to count.
        openings = (b"{", b"[") if "data" in data else (b'{"', b'[{"')
        if body.removeprefix(codecs.BOM_UTF8).lstrip().startswith(openings):
            raise _not_json(error, "it has no Content-Type and starts as JSON does") from None
        return data


def _text_or_bytes(body: bytes) -> dict[str, Any]:
    try:
        return {"data": body.decode()}
    except UnicodeDecodeError:
        return _bytes(body)


def _bytes(body: bytes) -> dict[str, Any]:
    return {"data_base64": base64.b64encode(body).decode()}


def _not_json(error: InvalidJson, reason: str) -> InvalidJson:
    """Adds to the parser's error why the data was read as JSON, and how to avoid that."""
    place = error.field or "body"
    complaint = error.detail.removeprefix(f"{place}: ")
    problem = f"the CloudEvent's data was read as JSON, since {reason}: {complaint}"
    fix = "for text or bytes, set datacontenttype to text/plain or application/octet-stream"
    return InvalidJson(place, problem, fix)
