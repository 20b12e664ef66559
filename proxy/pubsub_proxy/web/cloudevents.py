"""Turns a CloudEvent in binary HTTP mode into its JSON form, so that filters see its attributes.

The structured and batched modes are JSON already.
"""

from __future__ import annotations

import base64
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_to_bytes

from werkzeug.http import parse_options_header, unquote_header_value

from pubsub_schemas import strict_json
from pubsub_schemas.documents import quotable
from pubsub_schemas.errors import InvalidEvent

_PREFIX = b"ce-"
_REQUIRED = ("specversion", "id", "source", "type")
_SIGNS = frozenset(_PREFIX + name.encode() for name in _REQUIRED)
_NAME = re.compile(r"[a-z0-9]+")
_CURLS_DEFAULT = "application/x-www-form-urlencoded"  # It says nothing of the body.


def attributes_of(headers: dict[bytes, bytes]) -> dict[str, str] | None:
    """None if the request is not in binary mode."""
    if _SIGNS.isdisjoint(headers):
        return None
    content_type = headers.get(b"content-type", b"").decode("latin-1")
    if content_type.lower().startswith("application/cloudevents"):
        return None
    attributes = dict(_attribute(*pair) for pair in headers.items() if pair[0].startswith(_PREFIX))
    for name in _REQUIRED:
        if not attributes.get(name):
            fix = "add it, or send no ce- headers"
            raise InvalidEvent(f"ce-{name}", "a CloudEvent needs this header", fix)
    stated = content_type not in ("", _CURLS_DEFAULT)
    if stated and attributes.setdefault("datacontenttype", content_type) != content_type:
        raise InvalidEvent("ce-datacontenttype", "it differs from Content-Type", "leave it out")
    return attributes


def structured(attributes: dict[str, str], body: bytes, nesting_max: int) -> bytes:
    data = _data(body, attributes.get("datacontenttype", "application/json"), nesting_max - 1)
    # Sorted, so that a repeat is the same request in whichever order its headers come.
    return strict_json.dumps(dict(sorted(attributes.items())) | data).encode()


def _attribute(header: bytes, value: bytes) -> tuple[str, str]:
    field = header.decode("latin-1")
    name = field.removeprefix("ce-")
    if name == "data" or not _NAME.fullmatch(name):
        fix = "name it with letters and digits alone, and not `data`"
        raise InvalidEvent(quotable(field), "this is not an attribute of a CloudEvent", fix)
    try:
        return name, unquote_to_bytes(unquote_header_value(value.decode())).decode()
    except UnicodeDecodeError:
        fix = "percent-encode its UTF-8 bytes"
        raise InvalidEvent(quotable(field), "invalid Unicode", fix) from None


def _data(body: bytes, content_type: str, nesting_max: int) -> dict[str, Any]:
    if not body:
        return {}
    media_type, options = parse_options_header(content_type.lower())
    if media_type.endswith(("/json", "+json")):
        return {"data": strict_json.loads(body, nesting_max)}
    is_text = media_type.startswith("text/") or media_type.endswith(("/xml", "+xml"))
    if is_text and options.get("charset", "utf-8") in ("utf-8", "us-ascii"):
        with suppress(UnicodeDecodeError):
            return {"data": body.decode()}
    return {"data_base64": base64.b64encode(body).decode()}
