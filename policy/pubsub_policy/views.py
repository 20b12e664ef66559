"""Views: what a subscriber may see of an event.

A plain view only leaves fields out, so whatever it shows is as it was published. A transforming
view also selects elements, rounds numbers or gives pseudonyms. What it shows may depend on the
subscriber, so it must be bound to one before it can project an event.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from typing import Any, Optional

from pubsub_policy.fields import Field, Pseudonymous, leaf_fields, refs_of
from pubsub_policy.transforms import Node, project
from pubsub_schemas.evaluator import Parties
from pubsub_schemas.identity import Owner
from pubsub_schemas.meter import UNMETERED, Meter, metered
from pubsub_schemas.paths import Event, Path

# Each field name maps to the tree of what is shown under it. None shows the whole value.
_Tree = Optional[dict[str, Any]]

_COMPARED_FIELDS_MAX = 256


class View:
    """Shows the given paths, each with all that lies under it. The empty path shows everything."""

    transforms = False

    def __init__(self, fields: Iterable[Path], meter: Meter = UNMETERED) -> None:
        self.fields: set[Path] = set()
        self._tree: dict[str, Any] = {}
        for path in fields:
            meter.spend(4 + len(path))
            self.fields.add(path)
            if path:
                _add(path, self._tree)
        self.whole = () in self.fields
        self.key = _key_of(self.fields)  # Views with equal keys show the same of any one event.

    def entries(self) -> Iterable[Field]:
        return self.fields

    def bind(self, parties: Parties) -> View:
        """Returns this view as it applies to one subscriber, for the events of one envelope."""
        return self

    def unbound(self) -> View:
        """Undoes `bind`. It has the same paths in view."""
        return self

    def plain_part(self, meter: Meter) -> View:
        """Returns the view of those entries that show a value whole."""
        return self

    def shows(self, path: Path) -> bool:
        """Whether the path is a field or lies under one. The parent of a field is not shown."""
        if self.whole:
            return True
        node: _Tree = self._tree
        for name in path:
            if node is None:
                break
            if name not in node:
                return False
            node = node[name]
        return node is None

    def cut(self, event: Event, meter: Meter = UNMETERED) -> Event:
        """Returns the projected event: the event with only the fields that this view shows."""
        return event if self.whole else _cut(event, self._tree, meter) or {}


class TransformingView(View):
    """Its `fields` are the paths that it puts in view, which a filter may therefore test."""

    transforms = True

    def __init__(self, entries: Collection[Field], meter: Meter) -> None:
        leaves = list(metered(leaf_fields(entries), meter, 4))
        super().__init__((path for path, _ in leaves), meter)
        self.key = _key_of(entries)
        self.refs = refs_of(metered(entries, meter))
        self.has_pseudonyms = any(
            isinstance(leaf, Pseudonymous) for _, leaf in metered(leaves, meter)
        )
        self.root = Node().add(entries, meter)
        self._entries = entries
        self._plain_part: View | None = None

    def entries(self) -> Iterable[Field]:
        return self._entries

    def bind(self, parties: Parties) -> View:
        return _BoundView(self, parties)

    def plain_part(self, meter: Meter) -> View:
        if self._plain_part is None:
            paths = (each for each in metered(self._entries, meter) if isinstance(each, tuple))
            self._plain_part = View(paths, meter)
        return self._plain_part

    def cut(self, event: Event, meter: Meter = UNMETERED) -> Event:
        raise TypeError("a view that transforms must be bound to a subscriber first")

    def key_for(self, subscriber: Owner) -> Hashable:
        """The key of the bound view. It has as much of the subscriber as the view depends on."""
        if "subscriber.id" in self.refs:
            return self.key, subscriber
        return (self.key, subscriber.org) if self.refs or self.has_pseudonyms else self.key


class _BoundView(View):
    transforms = True

    def __init__(self, view: TransformingView, parties: Parties) -> None:
        self.fields, self._tree, self.whole = view.fields, view._tree, False
        self.key = view.key_for(parties.subscriber)
        self._view = view
        self._parties = parties

    def entries(self) -> Iterable[Field]:
        return self._view.entries()

    def unbound(self) -> View:
        return self._view

    def plain_part(self, meter: Meter) -> View:
        return self._view.plain_part(meter)

    def cut(self, event: Event, meter: Meter = UNMETERED) -> Event:
        return project(event, self._view.root, self._parties, meter)


def view_of_entries(entries: Iterable[Field], meter: Meter = UNMETERED) -> View:
    distinct = dict.fromkeys(metered(entries, meter)).keys()
    if () in distinct:
        return WHOLE
    paths = [each for each in metered(distinct, meter) if isinstance(each, tuple)]
    return View(paths, meter) if len(paths) == len(distinct) else TransformingView(distinct, meter)


def union(views: list[View], meter: Meter = UNMETERED) -> View:
    """Returns the view that shows all that any of these do. It is not bound."""
    if views.count(views[0]) == len(views):
        return views[0].unbound()
    return view_of_entries((entry for view in views for entry in view.entries()), meter)


def _key_of(entries: Collection[Field]) -> Hashable:
    """Large views are told apart by identity, for speed."""
    return frozenset(entries) if len(entries) <= _COMPARED_FIELDS_MAX else object()


WHOLE = View([()])


def _add(path: Path, tree: dict[str, Any]) -> None:
    """A field replaces those that lie under it, and adds nothing to one that it lies under."""
    for name in path[:-1]:
        tree = tree.setdefault(name, {})
        if tree is None:
            return
    tree[path[-1]] = None


def _cut(value: Any, tree: dict[str, Any], meter: Meter) -> Any:
    """Projects a value that lies on the way to a shown field. Returns None if nothing is left.

    An object or list that ends up empty is dropped too: it would reveal that fields were hidden.
    """
    meter.spend(2)
    if isinstance(value, list):
        return [kept for element in value if (kept := _cut(element, tree, meter))] or None
    if not isinstance(value, dict):
        return None
    shown = {}
    for name, child in value.items():
        meter.spend(1)
        if name not in tree:
            continue
        if tree[name] is None:
            shown[name] = child
        elif kept := _cut(child, tree[name], meter):
            shown[name] = kept
    return shown or None
