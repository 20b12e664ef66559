"""Views: the fields of an event that a subscriber may see."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, Optional

from pubsub_schemas.meter import UNMETERED, Meter
from pubsub_schemas.paths import Event, Path

# Each field name maps to the tree of what is shown under it. None shows the whole value.
_Tree = Optional[dict[str, Any]]

_COMPARED_FIELDS_MAX = 256


class View:
    """Shows the given paths, each with all that lies under it. The empty path shows everything."""

    def __init__(self, fields: Iterable[Path], meter: Meter = UNMETERED) -> None:
        self.fields: set[Path] = set()
        self._tree: dict[str, Any] = {}
        for path in fields:
            meter.spend(4 + len(path))
            self.fields.add(path)
            if path:
                _add(path, self._tree)
        self.whole = () in self.fields
        # Views with equal keys show the same. Large ones are told apart by identity, for speed.
        is_small = len(self.fields) <= _COMPARED_FIELDS_MAX
        self.key: Hashable = frozenset(self.fields) if is_small else object()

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

    def shows_part_of(self, path: Path) -> bool:
        """Whether the path is shown, or is the parent of a field."""
        node: _Tree = None if self.whole else self._tree
        for name in path:
            if node is None:
                break
            if name not in node:
                return False
            node = node[name]
        return True

    def cut(self, event: Event, meter: Meter = UNMETERED) -> Event:
        """Returns the projected event: the event with only the fields that this view shows."""
        return event if self.whole else _cut(event, self._tree, meter) or {}


WHOLE = View([()])


def union(views: list[View], meter: Meter = UNMETERED) -> View:
    if views.count(views[0]) == len(views):
        return views[0]
    united = View((path for view in views for path in view.fields), meter)
    return WHOLE if united.whole else united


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
