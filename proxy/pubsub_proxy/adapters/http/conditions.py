"""Reads a request's preconditions: its `If-Match` and `If-None-Match`, and a body's `etag`."""

from __future__ import annotations

import re

from pubsub_proxy.net.http.replies import Headers
from pubsub_proxy.service.values import ANY, Precondition
from pubsub_schemas.errors import Invalid

# The grammar of RFC 9110, sections 8.8.3 and 5.6.1. A tag may hold a comma, and a list may have
# empty elements.
_ETAG = re.compile(r'(?:W/)?"[\x21\x23-\x7e\x80-\xff]*+"')
_ETAGS = re.compile(rf"[ \t,]*+(?:{_ETAG.pattern}[ \t]*+(?:,[ \t,]*+|\Z))++")
_FIX = "send the ETag as the broker gave it, with its double quotes"


def header_preconditions(headers: Headers) -> list[Precondition]:
    """In the order in which they are to be checked.

    A header that cannot be read is refused, since to ignore it would make the write unconditional.
    """
    found = []
    for name, must_match in (("If-Match", True), ("If-None-Match", False)):
        wanted = name.lower().encode()
        if lines := [value for each, value in headers if each == wanted]:
            text = b",".join(lines).decode("latin-1").strip(" \t")
            if text != ANY and not _ETAGS.fullmatch(text):
                raise Invalid(name, "this is neither * nor a list of ETags", _FIX)
            found.append(Precondition(name, must_match, frozenset(_ETAG.findall(text) or [ANY])))
    return found


def body_precondition(etag: object, place: str) -> Precondition:
    if not isinstance(etag, str) or not _ETAG.fullmatch(etag):
        raise Invalid(place, "this is not an ETag", _FIX)
    return Precondition(place, True, frozenset([etag]))
