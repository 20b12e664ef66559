"""A benchmark's filters and events as compact JSON: generated, written to files, or validated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from pubsub_loadgen import workloads
from pubsub_schemas import strict_json
from pubsub_schemas.errors import Invalid
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.limits import MIB, Limits

SUBSCRIPTIONS_FILE = "subscriptions.ndjson"
EVENTS_FILE = "events.ndjson"
FILE_BYTES_MAX = 256 * MIB

_LIMITS = Limits()

# JSON values, each with the line of its file on which it starts.
Values = Iterable[tuple[Any, int]]


class Dataset(NamedTuple):
    filters: list[bytes]
    events: list[bytes]


def generate(name: str, subscriptions: int, events: int = 20_000, seed: int = 1) -> Dataset:
    """The same workload as `workloads.generate`, serialised as it is drawn to save memory."""
    draw_filter, draw_event = workloads.sources(name, subscriptions, seed)
    return Dataset(
        [compact(draw_filter()) for _ in range(subscriptions)],
        [compact(draw_event()) for _ in range(events)],
    )


def compact(value: object) -> bytes:
    try:
        # Copy the result, because orjson's own may keep its whole working buffer allocated.
        return bytes(memoryview(orjson.dumps(value)))
    except orjson.JSONEncodeError:  # orjson cannot write integers beyond 64 bits.
        return strict_json.dumps(value).encode()


def write(dataset: Dataset, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_lines(dataset.filters, folder / SUBSCRIPTIONS_FILE)
    write_lines(dataset.events, folder / EVENTS_FILE)


def write_lines(lines: Iterable[bytes], path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(line + b"\n" for line in lines)


def check_filters(values: Values) -> list[bytes]:
    """Validates and serialises filters, given bare or as objects that have a `filter` member."""
    return _bounded(_filters(values), "filter")


def check_events(values: Values) -> list[bytes]:
    """Validates and serialises events, given as objects or arrays of objects, as for the broker."""
    return _bounded(_events(values), "event")


def _filters(values: Values) -> Iterator[tuple[bytes, int]]:
    for value, line in values:
        document = value.get("filter", value) if isinstance(value, dict) else value
        try:
            parse_filter(document, _LIMITS)
        except Invalid as error:
            problem, _, fix = error.detail.partition("; ")
            raise Invalid(f"line {line}", problem, fix) from None
        yield compact(document), line


def _events(values: Values) -> Iterator[tuple[bytes, int]]:
    for value, line in values:
        for event in value if isinstance(value, list) else [value]:
            if not isinstance(event, dict):
                raise Invalid(f"line {line}", "an event is a JSON object", "put it in { }")
            if strict_json.nesting(event) > _LIMITS.max_nesting:
                problem = f"this event nests over {_LIMITS.max_nesting} deep"
                raise Invalid(f"line {line}", problem, "leave it out")
            text = compact(event)
            if len(text) > _LIMITS.max_event_bytes:
                problem = f"this event has over {_LIMITS.max_event_bytes} bytes"
                raise Invalid(f"line {line}", problem, "leave it out")
            yield text, line


def _bounded(texts: Iterator[tuple[bytes, int]], noun: str) -> list[bytes]:
    """Collects the texts. Raises Invalid if there are none, or if they exceed FILE_BYTES_MAX."""
    kept, size = [], 0
    for text, line in texts:
        size += len(text) + 1
        if size > FILE_BYTES_MAX:
            problem = f"the file holds over {FILE_BYTES_MAX // MIB} MiB"
            raise Invalid(f"line {line}", problem, "cut it off before this line")
        kept.append(text)
    if not kept:
        raise Invalid("line 1", f"there is no {noun} here", f"write one {noun} a line")
    return kept
