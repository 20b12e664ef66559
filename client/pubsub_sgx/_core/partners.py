"""Changes to one part of a partner's entry. Each gives the body of a PUT that keeps the rest."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from pubsub_sgx._core import codec
from pubsub_sgx._core.queries import time_text
from pubsub_sgx._errors import InputError
from pubsub_sgx._models import Document, Time

Tags = str | Iterable[str]
Values = Mapping[str, Any] | None

UNREGISTERED: Document = {"tags": [], "values": {}, "suspended": False}


class Items:
    """Tags and values, as sets that keep their order and compare as the broker's filters do."""

    def __init__(self, tags: Tags, values: Values) -> None:
        if not isinstance(values, Mapping | None):
            raise InputError('values must map names to lists, as in {"shipments": ["P7"]}')
        self._tags = _by_key(tags)
        self._values = {name: _by_key(each) for name, each in (values or {}).items()}

    @classmethod
    def of(cls, entry: Document) -> "Items":
        return cls(entry.get("tags", ()), entry.get("values"))

    def added_to(self, entry: Document) -> Document:
        old = Items.of(entry)
        for name, added in self._values.items():
            listed = old._values.setdefault(name, {})
            listed |= _without(added, listed)
        return _entry(old._tags | self._tags, old._values)

    def removed_from(self, entry: Document) -> Document:
        old = Items.of(entry)
        values = {
            name: kept
            for name, each in old._values.items()
            # A list that this empties goes too, or it would still count towards the broker's limit.
            if (kept := _without(each, self._values.get(name, {}))) or name not in self._values
        }
        return _entry(_without(old._tags, self._tags), values)

    def keys(self) -> tuple[set[Hashable], dict[str, set[Hashable]]]:
        return set(self._tags), {name: set(each) for name, each in self._values.items()}


def with_suspension(entry: Document, *, suspended: bool) -> Document:
    return {"tags": entry["tags"], "values": entry["values"], "suspended": suspended}


def since_field(since: Time) -> Document:
    if since == "now":
        return {}
    return {"since": None if since == "earliest" else time_text(since, "since")}


def is_as_sent(stored: Document, sent: Any) -> bool:
    """A `since` cannot be compared, because the broker does not return it."""
    return (
        isinstance(sent, Mapping)
        and Items.of(stored).keys() == Items.of(sent).keys()
        and sent.get("suspended", stored["suspended"]) == stored["suspended"]
    )


def _by_key(given: object) -> dict[Hashable, Any]:
    """One value counts as a list of one. As in filters, 4 equals 4.0, and true is not 1."""
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        given = [given]
    # What the broker will store is the JSON form, in which a UUID, for one, is text.
    values = codec.decode(codec.encode(list(given)))
    if any(isinstance(value, list | dict) for value in values):
        raise InputError("a partner's tag or value cannot be a list or a dict")
    by_key: dict[Hashable, Any] = {}
    for value in values:
        by_key.setdefault((isinstance(value, bool), value), value)
    return by_key


def _without(items: dict[Hashable, Any], unwanted: dict[Hashable, Any]) -> dict[Hashable, Any]:
    return {key: item for key, item in items.items() if key not in unwanted}


def _entry(tags: dict[Hashable, Any], values: dict[str, dict[Hashable, Any]]) -> Document:
    lists = {name: list(each.values()) for name, each in values.items()}
    return {"tags": list(tags.values()), "values": lists}
