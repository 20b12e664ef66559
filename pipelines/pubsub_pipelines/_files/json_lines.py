"""Reads JSON into batches, with two fast paths for files that have one event a line."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, repeat

import numpy as np
import orjson
import pyarrow.json

from pubsub_files.events import json_events
from pubsub_pipelines._columns.batch import Batch
from pubsub_pipelines._columns.column import Column, literal, pa
from pubsub_pipelines._files.blocks import BLOCK_CHARS, blocks, has, in_batches
from pubsub_schemas.paths import Event

# What rules out orjson: integers that it would read as floats, and an escaped colon, which would
# defeat the check for repeated keys in `_plain`.
_NOT_FOR_ORJSON = r"[:,\[\s](\d{20}|-\d{19})|\\u003[aA]"
# Values that Arrow reads as the strict parser does.
_SIMPLE = {
    int: (r"-?(?:0|[1-9]\d{0,17})", pa.int64()),
    float: (r"-?(?:0|[1-9]\d{0,17})\.\d+", pa.float64()),
    str: (r'"[^"\\\x00-\x1f]*"', pa.string()),
    bool: ("(?:true|false)", pa.bool_()),
}
_FIELDS_MAX = 100


def read_json(chunks: Iterator[str]) -> Iterator[Batch]:
    unread, lines = blocks(chunks), 0
    for block in unread:
        batch = _uniform(block) or _plain(block)
        if batch is None:
            # Blank lines stand for those already read, so that an error has the right place.
            full, rest = divmod(lines, BLOCK_CHARS)
            blank = chain(repeat("\n" * BLOCK_CHARS, full), ["\n" * rest])
            yield from in_batches(event for event, _ in json_events(chain(blank, [block], unread)))
            return
        lines += _count(block.encode(), "\n")
        yield batch


def _uniform(block: str) -> Batch | None:
    """Parse with Arrow. None unless every line has the first one's fields, with simple values."""
    try:
        first = orjson.loads(block[: block.find("\n")])
        kinds = {name: _SIMPLE[type(value)] for name, value in first.items()}
    except (orjson.JSONDecodeError, AttributeError, KeyError):
        return None
    fields = [f"{literal(orjson.dumps(n).decode())}: ?{form}" for n, (form, _) in kinds.items()]
    with suppress(pa.ArrowInvalid):  # The pattern may be too long.
        if 0 < len(fields) <= _FIELDS_MAX and has(block, rf"\A(?:\{{{', ?'.join(fields)}\}}\n)+\z"):
            data, schema = block.encode(), pa.schema((n, kind) for n, (_, kind) in kinds.items())
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pa.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pa.json.ParseOptions(explicit_schema=schema),
            )
            columns = {name: Column(table[name].combine_chunks()) for name in kinds}
            return Batch.untimed(len(table), columns)
    return None


def _plain(block: str) -> Batch | None:
    """Parse with orjson. None unless each line is one object that it reads as `publish` would."""
    if has(block, _NOT_FOR_ORJSON):
        return None
    # One array parses faster than many lines, so join the lines with a random number between them.
    # If every second item is then that number, each line was exactly one value.
    data, between = block.strip("\n").encode(), secrets.randbits(30)
    breaks = _count(data, "\n")
    try:
        values = orjson.loads(b"[%s]" % data.replace(b"\n", b"\n,%d," % between))
        events: list[Event] = values[::2]
        # A repeated key is an error, but orjson drops it. Its output then has fewer colons.
        is_whole = _count(orjson.dumps(events), ":") == _count(data, ":")
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None
    is_plain = is_whole and values[1::2] == [between] * breaks and set(map(type, events)) <= {dict}
    return Batch.of_events(events) if is_plain else None


def _count(data: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))
