"""The link between a proxy and a matcher.

A frame is two big-endian 32-bit lengths, a JSON header and a body. The matcher speaks first, with
`hello`. It then takes messages in order, and answers each `match` and nothing else. All that a
matcher knows belongs to one connection, so a proxy that reconnects sends it again.

| `type`        | Header                                    | Body                           |
|---------------|-------------------------------------------|--------------------------------|
| `hello`       | `version`, `interpreter`                  | under Gramine, an SGX quote    |
| `grant`       |                                           | `[org, id, policy]` a line     |
| `revoke`      | `org`, `id`                               |                                |
| `reader`      | `reader`, `org`, `name`, `groups`, `by`   |                                |
| `forget`      | `reader`; its subscriptions go with it    |                                |
| `subscribe`   | `reader`                                  | `[id, start, filter]` a line   |
| `unsubscribe` | `reader`                                  | an id a line, known or not     |
| `match`       | `runs` (see `Run`), and the options below | the events, in an array a line |
| `matched`     | see `Answer`                              |                                |

A reader is a number for an identity with the groups of one credential: streams that see the same
share one. Its `by`, if not null, is the path that its streams are sharded by. That counts as a
tested path of its every subscription, and its hits come with keys. `reader`, `grant` and
`subscribe` replace whatever had that number or id.

| Option    | Unless it is null or absent                                                         |
|-----------|-------------------------------------------------------------------------------------|
| `readers` | Only these readers are answered. A batch with runs and without this is a live one   |
| `without` | These readers are left out of a live batch                                          |
| `follows` | If true, this live batch continues the last. If that one's answer ended early, this |
|           | one's ends at once, with no event done                                              |
| `share_s` | The time that one org may take in this batch: see `Answer.costly` and `policy_s`    |
| `limit_s` | The time that one org's subscriptions may take on one event: see `Answer.overran`   |

A `match` with no runs is a ping, and changes nothing.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

VERSION = 1
# The name in every matcher's certificate. All matchers are equally trusted, so they share one.
MATCHER_NAME = "matcher.pubsub-sgx.internal"

PREFIX = struct.Struct(">II")
FRAME_BYTES_MAX = 512 * 1024 * 1024
# Enough events for PyPy's JSON parser to reuse their keys, and few enough to be matched while they
# are still in the processor's cache.
_EVENTS_A_LINE = 256

WHOLE = -1  # In `Hits.views`: the event as it was published.


class LinkError(Exception):
    """The peer broke the protocol."""


class Run(NamedTuple):
    """Events that follow one another in the log and came in one request."""

    length: int
    position: int  # The first event's position in the log. Each later event adds 1.
    time_ns: int
    org: str
    name: str
    to: list[str] | None


class Hits(NamedTuple):
    """What one reader gets from a batch. The lists run in parallel."""

    reader: int
    events: list[int]  # indexes into the batch, rising
    views: list[int]  # indexes into `Answer.cuts`, or WHOLE
    ids: list[bytes]  # the matching subscriptions, joined by spaces
    keys: list[int]  # `shards.shard_key` of each event; empty if the reader has no `by`


class Answer(NamedTuple):
    """A matcher's answer to one batch.

    It ends early if it grows large or slow, or if an org passes its time budget. The proxy must
    then ignore hits at or past `events_done`, and send the batch again from there. An org is
    charged only for work on what it may see, and never for a single long pause.
    """

    events_done: int
    hits: list[Hits]
    cuts: list[bytes]  # Projected events: events reduced to the fields of a view, as JSON.
    busy_s: float = 0.0  # Time spent on this message, and on all others since the last answer.
    # Orgs whose subscriptions took over `share_s`. The answer ends after the event that passed it.
    costly: Sequence[str] = ()
    # Orgs whose subscriptions were stopped at `limit_s`. The answer ends before that event.
    overran: Sequence[str] = ()
    # The time of each org whose policies took over `share_s`. Policies are never stopped, but the
    # answer ends after the event that passed it.
    policy_s: Mapping[str, float] = MappingProxyType({})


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
    """Parses lines one at a time, so that each is freed while still in PyPy's nursery."""
    return map(json.loads, body.split(b"\n"))


def encode_answer(answer: Answer) -> bytes:
    """Projected events and ids go as lines of the body, so the proxy need not parse them."""
    lines = list(answer.cuts)
    for hits in answer.hits:
        lines.extend(hits.ids)
    header = {
        "type": "matched",
        "done": answer.events_done,
        "cuts": len(answer.cuts),
        "hits": [[hits.reader, hits.events, hits.views, hits.keys] for hits in answer.hits],
        "busy_s": answer.busy_s,
        "costly": answer.costly,
        "overran": answer.overran,
        "policy_s": dict(answer.policy_s),
    }
    return encode(header, b"\n".join(lines))


def decode_answer(header: dict[str, Any], body: bytes) -> Answer:
    if header["type"] != "matched":
        raise LinkError("an answer was expected")
    try:
        return _answer_of(header, body.split(b"\n"))
    except (KeyError, TypeError, ValueError):
        raise LinkError("an answer is malformed") from None


def _answer_of(header: dict[str, Any], lines: list[bytes]) -> Answer:
    hits, end = [], header["cuts"]
    for reader, events, views, keys in header["hits"]:
        start, end = end, end + len(events)
        ids = lines[start:end]
        if not len(events) == len(views) == len(ids):
            raise ValueError
        hits.append(Hits(reader, events, views, ids, keys))
    return Answer(
        header["done"],
        hits,
        lines[: header["cuts"]],
        header["busy_s"],
        tuple(header["costly"]),
        tuple(header["overran"]),
        header["policy_s"],
    )
