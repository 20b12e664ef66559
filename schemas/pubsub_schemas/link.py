"""The link between a proxy and a matcher.

A frame is two big-endian 32-bit lengths, a JSON header and a body. The matcher speaks first, with
`hello`. It then takes messages in order, and answers each `match` and nothing else. All that a
matcher knows belongs to one connection, so a proxy that reconnects sends it again.

| `type`        | Header                                       | Body                           |
|---------------|----------------------------------------------|--------------------------------|
| `hello`       | `version`, `interpreter`                     |                                |
| `grant`       |                                              | `[org, id, policy]` a line     |
| `revoke`      | `org`, `id`                                  |                                |
| `reader`      | `reader` (a number), `org`, `name`, `groups` |                                |
| `forget`      | `reader`; its subscriptions go with it       |                                |
| `subscribe`   | `reader`                                     | `[id, start, filter]` a line   |
| `unsubscribe` | `reader`, `id`                               |                                |
| `match`       | `runs` (see `Run`), `readers` (null for all) | the events, in an array a line |
| `matched`     | see `Answer`                                 |                                |

A reader is an identity with the groups of one credential: streams that see the same share one.
`reader`, `grant` and `subscribe` replace whatever had that number or id.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

VERSION = 1
# The name in every matcher's certificate. Which matcher answers is a matter of speed, not of trust.
MATCHER_NAME = "matcher.pubsub-sgx.internal"

PREFIX = struct.Struct(">II")
FRAME_BYTES_MAX = 512 * 1024 * 1024
# Enough for PyPy's parser to learn their keys, and few enough to be matched while in the cache.
_EVENTS_A_LINE = 256

WHOLE = -1  # In `Hits.views`: the event as it was published.


class LinkError(Exception):
    """The peer broke the protocol."""


class Run(NamedTuple):
    """Events that follow one another in the log and came in one request."""

    length: int
    position: int  # of the first; each later one adds 1
    time_ns: int
    org: str
    name: str
    to: list[str] | None


class Hits(NamedTuple):
    """What one reader gets from a batch. The three lists run in parallel."""

    reader: int
    events: list[int]  # indexes into the batch, rising
    views: list[int]  # indexes into `Answer.cuts`, or WHOLE
    ids: list[bytes]  # the matching subscriptions, joined by spaces


class Answer(NamedTuple):
    # A matcher stops early when its answer grows large. The rest of the batch must be sent again.
    events_done: int
    hits: list[Hits]
    cuts: list[bytes]  # events cut down to a view, as JSON


def encode(header: dict[str, Any], body: bytes = b"") -> bytes:
    return frame(json.dumps(header, separators=(",", ":")).encode(), body)


def frame(head: bytes, body: bytes) -> bytes:
    return b"".join([PREFIX.pack(len(head), len(body)), head, body])


def decode_prefix(prefix: bytes) -> tuple[int, int]:
    """The sizes of the header and the body that follow."""
    header_bytes, body_bytes = PREFIX.unpack(prefix)
    if header_bytes + body_bytes > FRAME_BYTES_MAX:
        raise LinkError("a frame is too large")
    return header_bytes, body_bytes


def decode_header(head: bytes) -> dict[str, Any]:
    try:
        header = json.loads(head)
    except (ValueError, RecursionError):
        raise LinkError("a frame's header is not JSON") from None
    if not isinstance(header, dict) or not isinstance(header.get("type"), str):
        raise LinkError("a frame's header has no type")
    return header


def events_body(events: list[bytes]) -> bytes:
    starts = range(0, len(events) or 1, _EVENTS_A_LINE)
    return b"\n".join([b"[%b]" % b",".join(events[i : i + _EVENTS_A_LINE]) for i in starts])


def rows(body: bytes) -> Iterator[Any]:
    """One at a time, so that each is garbage before it outlives PyPy's nursery."""
    return map(json.loads, body.split(b"\n"))


def encode_answer(answer: Answer) -> bytes:
    """Cuts and ids travel as lines of the body, so the proxy forwards them without parsing."""
    lines = list(answer.cuts)
    for hits in answer.hits:
        lines.extend(hits.ids)
    header = {
        "type": "matched",
        "done": answer.events_done,
        "cuts": len(answer.cuts),
        "hits": [[hits.reader, hits.events, hits.views] for hits in answer.hits],
    }
    return encode(header, b"\n".join(lines))


def decode_answer(header: dict[str, Any], body: bytes) -> Answer:
    if header["type"] != "matched":
        raise LinkError("an answer was expected")
    lines = body.split(b"\n")
    hits, end = [], header["cuts"]
    for reader, events, views in header["hits"]:
        start, end = end, end + len(events)
        hits.append(Hits(reader, events, views, lines[start:end]))
    return Answer(header["done"], hits, lines[: header["cuts"]])
