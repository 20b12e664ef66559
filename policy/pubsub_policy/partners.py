"""An entry of an org's register of partners: as it is written, as it is stored, and parsed.

The entry, each tag and each value count only for events published since they were added. So the
stored form has a start for each:

    {"since": S, "tags": [[TAG, S], ...], "values": {NAME: [[VALUE, S], ...]}}

S is the `since` of the request that added it: a time as text, or null for all history. If the
request gave none, S is the log's time in nanoseconds, which a rewind of that time may correct.
Whether the partner is suspended is stored beside this, so that a suspension is a small write.

The default entry, `*`, has nothing but that flag. It stands for each publisher that has no entry.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, Union

from pubsub_policy.audience import ANY_TAG, Audience, audience_of_tag
from pubsub_policy.policies import parse_time_field
from pubsub_schemas.documents import check_object, member, quotable
from pubsub_schemas.errors import InvalidPartner
from pubsub_schemas.filters import EqualsRef
from pubsub_schemas.identity import check_name
from pubsub_schemas.limits import Limits
from pubsub_schemas.meter import UNMETERED, Meter, metered
from pubsub_schemas.times import format_time, parse_time
from pubsub_schemas.values import Conversion, convert_all, equality_key, is_scalar

Start = Union[int, str, None]
Stored = dict[str, Any]

DEFAULT_ENTRY = "*"  # No org can have this name.

_VALUE_STEPS = 8


class Suspendable(Protocol):
    @property
    def suspended(self) -> bool: ...


class PartnerRequest(NamedTuple):
    """The body of a PUT. It replaces all tags and values."""

    tags: list[str]
    values: dict[str, dict[Hashable, Any]]  # Each list's values, by their `equality_key`.
    suspended: bool | None  # None keeps it as it is.
    since: str | None
    since_given: bool


class Partner:
    """`org` keeps the register. It is a `pubsub_schemas.evaluator.PartnerLists`."""

    def __init__(self, org: str, stored: Stored, suspended: bool, meter: Meter = UNMETERED) -> None:
        self.suspended = suspended
        # The time from which the partner is in each audience.
        self.audiences: dict[Audience, float] = {
            audience_of_tag(org, tag): _start_ns(start)
            for tag, start in [(ANY_TAG, stored["since"]), *stored["tags"]]
        }
        self._every_audience, self._last_start_ns = (
            list(self.audiences),
            max(self.audiences.values()),
        )
        self._lists: dict[str, list[list[Any]]] = stored["values"]
        self._starts: dict[tuple[str, Conversion | None], dict[Hashable, float]] = {}
        for name in self._lists:
            self._starts_in(name, None, meter)

    def audiences_at(self, time_ns: int) -> list[Audience]:
        """Returns a list that nobody may alter."""
        if time_ns >= self._last_start_ns:
            return self._every_audience
        return [audience for audience, start_ns in self.audiences.items() if start_ns <= time_ns]

    def listed(self) -> Iterator[tuple[str, Hashable]]:
        """Yields the name of each list with the `equality_key` of each of its values."""
        return ((name, key) for name in self._lists for key in self._starts[name, None])

    def keys_in(self, name: str, conversion: Conversion | None, meter: Meter) -> Iterable[Hashable]:
        """Returns the `equality_key` of each value of a list, after that conversion."""
        return self._starts_in(name, conversion, meter) if name in self._lists else ()

    def has_any(self, ref: EqualsRef, values: list[Any], time_ns: int, meter: Meter) -> bool:
        name = ref.partner_list
        if name is None or name not in self._lists:
            return False
        starts = self._starts_in(name, ref.source.conversion, meter)
        for value in values:
            meter.spend(1)
            start_ns = starts.get(equality_key(value))
            if start_ns is not None and start_ns <= time_ns:
                return True
        return False

    def _starts_in(
        self, name: str, conversion: Conversion | None, meter: Meter
    ) -> dict[Hashable, float]:
        """The time from which each value of a list counts, by its key after that conversion."""
        starts = self._starts.get((name, conversion))
        if starts is None:
            starts = {}
            for value, start in metered(self._lists[name], meter, _VALUE_STEPS):
                for key in map(equality_key, convert_all([value], conversion, meter)):
                    starts[key] = min(_start_ns(start), starts.get(key, math.inf))
            self._starts[name, conversion] = starts
        return starts


def is_suspended(
    publisher: str, reader: str, entry_of: Callable[[str, str], Suspendable | None]
) -> bool:
    """Whether either org's register keeps the publisher's events from the reader.

    `entry_of` takes the register's org and the entry's name. The publisher's default entry has no
    say, since its policies already name all who get its events.
    """
    if publisher == reader:
        return False
    outgoing = entry_of(publisher, reader)
    incoming = entry_of(reader, publisher) or entry_of(reader, DEFAULT_ENTRY)
    return bool((outgoing and outgoing.suspended) or (incoming and incoming.suspended))


def read_partner(document: Any, limits: Limits, meter: Meter = UNMETERED) -> PartnerRequest:
    check_object(document, "", [], ["tags", "values", "suspended", "since"], InvalidPartner)
    tags = _checked_list(document.get("tags", []), "tags", limits.max_partner_tags, "tags")
    for i, tag in enumerate(tags):
        check_name(tag, f"tags[{i}]", InvalidPartner)
    if not isinstance(document.get("suspended", False), bool):
        raise InvalidPartner("suspended", "this is not a boolean", "give true or false")
    parse_time_field(document.get("since"), "since", InvalidPartner)
    return PartnerRequest(
        list(dict.fromkeys(tags)),
        _read_values(document.get("values", {}), limits, meter),
        document.get("suspended"),
        document.get("since"),
        "since" in document,
    )


def updated(old: Stored | None, request: PartnerRequest, now_ns: int) -> Stored:
    """Returns the entry to store. Whatever the old one has too keeps its start."""
    start: Start = request.since if request.since_given else now_ns
    old = old or {"since": start, "tags": [], "values": {}}
    old_tags, values = dict(old["tags"]), {}
    for name, by_key in request.values.items():
        kept = {equality_key(value): since for value, since in old["values"].get(name, ())}
        values[name] = [[value, kept.get(key, start)] for key, value in by_key.items()]
    tags = [[tag, old_tags.get(tag, start)] for tag in request.tags]
    return {"since": old["since"], "tags": tags, "values": values}


def as_written(stored: Stored) -> dict[str, Any]:
    """Returns `tags` and `values` without their starts, as a PUT takes them."""
    values = {name: [value for value, _ in pairs] for name, pairs in stored["values"].items()}
    return {"tags": [tag for tag, _ in stored["tags"]], "values": values}


def starts_as_text(stored: Stored) -> dict[str, Any]:
    """Returns the entry's start, and each tag's and value's in the place that `as_written` has."""
    texts = {each: format_time(each) if type(each) is int else each for each in starts_of(stored)}
    values = {name: [texts[at] for _, at in pairs] for name, pairs in stored["values"].items()}
    tags = [texts[start] for _, start in stored["tags"]]
    return {"entry": texts[stored["since"]], "tags": tags, "values": values}


def starts_of(stored: Stored) -> set[Start]:
    lists = [stored["tags"], *stored["values"].values()]
    return {stored["since"], *(start for pairs in lists for _, start in pairs)}


def redated(stored: Stored, new_time: Callable[[int], int]) -> Stored:
    """Returns the entry with a new time for each start that the broker assigned."""

    def moved(pairs: list[list[Any]]) -> list[list[Any]]:
        return [[each, new_time(start) if type(start) is int else start] for each, start in pairs]

    [[_, since]] = moved([[None, stored["since"]]])
    values = {name: moved(pairs) for name, pairs in stored["values"].items()}
    return {"since": since, "tags": moved(stored["tags"]), "values": values}


def _start_ns(start: Start) -> float:
    time_ns = start if isinstance(start, int) else parse_time(start)
    return -math.inf if time_ns is None else time_ns


def _read_values(document: Any, limits: Limits, meter: Meter) -> dict[str, dict[Hashable, Any]]:
    if not isinstance(document, dict):
        raise InvalidPartner("values", "this is not an object", 'give {"NAME": [VALUE, ...]}')
    _checked_list(list(document), "values", limits.max_partner_tags, "lists")
    lists, count = dict[str, dict[Hashable, Any]](), 0
    for name, values in document.items():
        place = member("values", quotable(name))
        by_key = lists[check_name(name, place, InvalidPartner)] = {}
        count += len(_checked_list(values, place, limits.max_partner_values, "values"))
        if count > limits.max_partner_values:
            problem = f"over {limits.max_partner_values} values in all lists together"
            raise InvalidPartner(place, problem, "remove those that no longer apply")
        for i, value in enumerate(metered(values, meter, _VALUE_STEPS)):
            if not is_scalar(value):
                fix = "give a string, number, boolean or null"
                raise InvalidPartner(f"{place}[{i}]", "this is a list or an object", fix)
            by_key.setdefault(equality_key(value), value)
    return lists


def _checked_list(document: Any, place: str, count_max: int, noun: str) -> list[Any]:
    if not isinstance(document, list):
        raise InvalidPartner(place, "this is not a list", f"put the {noun} in [ ]")
    if len(document) > count_max:
        raise InvalidPartner(place, f"over {count_max} {noun}", "remove those that no longer apply")
    return document
