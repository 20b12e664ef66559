"""The link between a proxy and a matcher.

A frame is two big-endian 32-bit lengths, a JSON header and a body. The matcher speaks first, with
`hello`. All that it knows belongs to one connection, so a proxy that reconnects sends it again.

| `type`   | Header                                      | Body                           |
|----------|---------------------------------------------|--------------------------------|
| `hello`  | `version`, `interpreter`                    | under Gramine, an SGX quote    |
| `change` | `id`, `queue`, `org`                        | a row a line, as listed below  |
| `match`  | `id`, `queue`, `runs`, and those of `Scope` | the events, in an array a line |
| `query`  | those of a `match`, and `views`             | the query's line, then events  |
| `ping`   | `id`                                        |                                |
| `cancel` | the `id` of a `match`                       |                                |
| `done`   | the `id` of a request; the rest is `Answer` |                                |

Each `change`, `match`, `query` and `ping` is a request, and gets one `done`. Those of one `queue`
are worked on in order. Queues share the matcher's time fairly, in short slices, so their answers
come in any order. A `ping` is answered at once. So is a cancelled `match`, with no event done.

A `query` is a `match` for one caller and one filter, which need not be loaded. Its line is
`[org, name, groups, by, filter, having, with_erased]`. Its hits have no ids. With a `by`, each has
a note in their place: a JSON array of 1 or 0, for whether the event passes `having`, and then its
`latest_keys`. Unless `views` is true, no event is projected for the answer. If `with_erased` is
true, an erased event is a hit where it would have been one, but never passes `having`.

An event that has a topic comes as an array: see `topics`.

A `match` sees every change that was answered before it arrived, and none that arrived after it. Of
a change that was under way it sees the first rows, each wholly. All changes of one org must name
the same queue.

| A row of a `change`                | Meaning, for the header's `org`                         |
|------------------------------------|---------------------------------------------------------|
| `["policy", id, policy]`           | Adds or replaces a policy                               |
| `["policy", id, policy, key]`      | The same, with the key of the org's pseudonyms in hex   |
| `["policy", id]`                   | Removes it, if it is there                              |
| `["partner", org, entry, suspended]` | Adds or replaces an entry of its register of partners |
| `["partner", org]`                 | Removes it, if it is there                              |
| `["erasure", id, through, filter]` | Hides its events that match, up to that position        |
| `["erasure", id]`                  | Removes it, if it is there                              |
| `["subscription", name, id, start, filter]` | Adds or replaces one of the identity `name`    |
| `["subscription", name, id]`       | Removes it, if it is there                              |
| `["reader", number, name, groups, by]` | Adds a reader. No number is used twice              |
| `["reader", number, name, groups, by, true]` | The same, for streams that are throttled      |
| `["reader", number]`               | Removes it, if it is there                              |

A reader stands for all streams that have one identity, one set of groups and one `by`, since those
may see the same. It is matched against every subscription of its identity. Its `by`, if not null,
is the path that its streams are sharded or throttled by: that counts as a tested path of each
subscription, and its hits come with keys. Throttled streams have readers of their own, whose hits
also come with `LatestKeys`. Subscriptions of an identity that has no reader match nothing.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pubsub_schemas.meter import UNMETERED, Meter

VERSION = 2
# The name in every matcher's certificate. All matchers are equally trusted, so they share one.
MATCHER_NAME = "matcher.pubsub-sgx.internal"

PREFIX = struct.Struct(">II")
FRAME_BYTES_MAX = 512 * 1024 * 1024
# Enough events for PyPy's JSON parser to reuse their keys, and few enough to be matched while they
# are still in the processor's cache.
_EVENTS_A_LINE = 96
# A matcher parses a line of up to this size in one call, which it cannot interrupt.
LINE_BYTES = 64 * 1024

WHOLE = -1  # In `Hits.views`: the event as it was published.
WITH_TOPIC = b"+"  # Comes before a projected event whose view also shows the event's topic.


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


class Scope(NamedTuple):
    """Which readers a batch is matched for, and which policies count for it."""

    readers: Sequence[int] | None = None  # Only these. If None, all but `without`.
    without: Sequence[int] = ()
    # Whether other orgs wait for this batch, so that work for a costly org must be stopped.
    shared: bool = False
    now_ns: int = 0  # A policy whose `expires` is no later grants nothing.
    expired_ns: Mapping[str, int] | None = None  # Likewise, for the policies of each of these orgs.
    delay_s: float = 0  # Nor does a policy with a longer `delay_s`.


class Hits(NamedTuple):
    """What one reader gets from a batch. The lists run in parallel."""

    reader: int
    events: list[int]  # indexes into the batch, rising
    views: list[int]  # indexes into `Answer.cuts`, or WHOLE
    ids: list[bytes]  # the matching subscriptions, joined by spaces
    keys: list[int]  # `shards.shard_key` of each event; empty if the reader has no `by`


class SameHits(NamedTuple):
    """The `Hits` of readers that get the same, each for one subscription, and have no `by`."""

    readers: list[int]  # not empty
    events: list[int]
    views: list[int]
    ids: list[bytes]  # one for each reader

    def by_reader(self) -> Iterator[Hits]:
        for reader, ids in zip(self.readers, self.ids):
            yield Hits(reader, self.events, self.views, [ids] * len(self.events), [])


class LatestKeys(NamedTuple):
    """The exact keys of a throttled reader's hits. The lists run in parallel."""

    reader: int
    events: list[int]
    keys: list[bytes]  # from `encode_keys`


class Answer(NamedTuple):
    """A matcher's answer to one request. For any but a `match`, only `busy_s` says anything.

    It ends early if it grows large or slow, though never before one event is done. The proxy must
    then ignore hits at or past `events_done`, and send the rest of the batch again.
    """

    events_done: int = 0
    hits: Sequence[Hits] = ()
    cuts: Sequence[bytes] = ()  # Projected events: events reduced to the fields of a view, as JSON.
    busy_s: float = 0.0  # The time that this request took, without its waits.
    # Orgs whose filters took more than their allowance for this batch. Only work on what an org may
    # see counts. If the batch is shared, all of their readers are also `left_out`.
    costly: Sequence[str] = ()
    # Readers for which this answer says nothing, so the whole batch must be matched again for them.
    # Beside the costly, they are those whose hits on the first event found no room in the answer.
    left_out: Sequence[int] = ()
    same: Sequence[SameHits] = ()  # Of further readers. A wide fan-out has most of its hits here.
    latest: Sequence[LatestKeys] = ()

    def all_hits(self) -> list[Hits]:
        """Those of `hits` and of `same`, reader by reader."""
        return [*self.hits, *(hits for same in self.same for hits in same.by_reader())]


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


def decode_header(head: bytes, loads: Callable[[bytes], Any] = json.loads) -> dict[str, Any]:
    try:
        header = loads(head)
    except (ValueError, RecursionError):
        raise LinkError("a frame's header is not JSON") from None
    if not isinstance(header, dict) or not isinstance(header.get("type"), str):
        raise LinkError("a frame's header has no type")
    return header


def events_body(events: list[bytes]) -> bytes:
    starts = range(0, len(events) or 1, _EVENTS_A_LINE)
    return b"\n".join([_lines(events[i : i + _EVENTS_A_LINE]) for i in starts])


def _lines(events: list[bytes]) -> bytes:
    """One line, or as many as it takes for only a line of one event to pass LINE_BYTES."""
    if len(events) > 1 and sum(map(len, events)) + len(events) >= LINE_BYTES:
        middle = len(events) // 2
        return b"\n".join([_lines(events[:middle]), _lines(events[middle:])])
    return b"[%b]" % b",".join(events)


def rows(body: bytes) -> Iterator[Any]:
    """Parses lines one at a time, so that each is freed while still in PyPy's nursery."""
    return map(json.loads, body.split(b"\n"))


def encode_keys(keys: list[str]) -> bytes:
    """One event's `latest_keys`, joined by tabs. As JSON strings they hold no tab or line end."""
    return "\t".join([json.dumps(key) for key in keys]).encode()


def encode_answer(request_id: int, answer: Answer, meter: Meter = UNMETERED) -> bytes:
    """Projected events and ids go as lines of the body, so the proxy need not parse them."""
    lines, hit_rows, same_rows = list(answer.cuts), [], []
    for hits in answer.hits:
        meter.spend(8 + len(hits.events))
        lines.append(b"\n".join(hits.ids))
        # Python writes a list of integers as JSON does, and on PyPy far faster than `json`.
        hit_rows.append(f"[{hits.reader},{hits.events},{hits.views},{hits.keys}]")
    for same in answer.same:
        meter.spend(8 + len(same.events) + len(same.readers) // 4)
        lines.append(b"\n".join(same.ids))
        same_rows.append(f"[{same.readers},{same.events},{same.views}]")
    for latest in answer.latest:
        meter.spend(8 + len(latest.events))
        lines += latest.keys
    latest_rows = [[each.reader, each.events] for each in answer.latest]
    head = (
        f'{{"type":"done","id":{request_id},"done":{answer.events_done},"cuts":{len(answer.cuts)},'
        f'"hits":[{",".join(hit_rows)}],"same":[{",".join(same_rows)}],'
        f'"busy_s":{answer.busy_s:.6f},'
        f'"costly":{json.dumps(answer.costly) if answer.costly else "[]"},'
        f'"left_out":{list(answer.left_out)},"latest":{latest_rows}}}'
    )
    return frame(head.encode(), b"\n".join(lines))


def decode_answer(header: dict[str, Any], body: bytes) -> tuple[int, Answer]:
    """Returns the request's id too."""
    if header["type"] != "done":
        raise LinkError("an answer was expected")
    try:
        return int(header["id"]), _answer_of(header, body.split(b"\n"))
    except (KeyError, TypeError, ValueError):
        raise LinkError("an answer is malformed") from None


def decode_frame(data: bytes) -> tuple[dict[str, Any], bytes]:
    """The header and the body of one whole frame."""
    body_start = PREFIX.size + decode_prefix(data[: PREFIX.size])[0]
    return decode_header(data[PREFIX.size : body_start]), data[body_start:]


def _answer_of(header: dict[str, Any], lines: list[bytes]) -> Answer:
    hits, end = [], header["cuts"]
    for reader, events, views, keys in header["hits"]:
        start, end = end, end + len(events)
        ids = lines[start:end]
        if not len(events) == len(views) == len(ids):
            raise ValueError
        hits.append(Hits(reader, events, views, ids, keys))
    same = []
    for readers, events, views in header["same"]:
        start, end = end, end + len(readers)
        if end > len(lines) or len(events) != len(views):
            raise ValueError
        same.append(SameHits(readers, events, views, lines[start:end]))
    latest = []
    for reader, events in header.get("latest", ()):
        start, end = end, end + len(events)
        if end > len(lines):
            raise ValueError
        latest.append(LatestKeys(reader, events, lines[start:end]))
    cuts, busy_s = lines[: header["cuts"]], header["busy_s"]
    costly, left_out = tuple(header["costly"]), tuple(header["left_out"])
    return Answer(header["done"], hits, cuts, busy_s, costly, left_out, tuple(same), tuple(latest))
