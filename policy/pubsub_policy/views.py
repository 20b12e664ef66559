"""Views: the fields of an event that a subscriber may see."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Optional

from pubsub_schemas.paths import Event, Path

# Each field name maps to the tree of what is shown under it. None shows the whole value.
_Tree = Optional[dict[str, Any]]


class View:
    """Shows the given paths, each with all that lies under it. The empty path shows everything."""

    def __init__(self, fields: Iterable[Path]) -> None:
        self.fields = frozenset(fields)
        self.whole = () in self.fields
        self._tree: dict[str, Any] = {}
        # Longest first, so that a field replaces those that lie under it.
        for path in sorted(self.fields - {()}, key=len, reverse=True):
            node = self._tree
            for name in path[:-1]:
                node = node.setdefault(name, {})
            node[path[-1]] = None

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

    def cut(self, event: Event) -> Event:
        """Returns the projected event: the event with only the fields that this view shows."""
        return event if self.whole else _cut(event, self._tree) or {}


WHOLE = View([()])


def union(views: list[View]) -> View:
    if views.count(views[0]) == len(views):
        return views[0]
    return _union(frozenset(views))


@lru_cache(maxsize=1024)
def _union(views: frozenset[View]) -> View:
    if any(view.whole for view in views):
        return WHOLE
    return View(path for view in views for path in view.fields)


def _cut(value: Any, tree: dict[str, Any]) -> Any:
    """Projects a value that lies on the way to a shown field. Returns None if nothing is left.

    An object or list that ends up empty is dropped too: it would reveal that fields were hidden.
    """
    if isinstance(value, list):
        return [kept for element in value if (kept := _cut(element, tree))] or None
    if not isinstance(value, dict):
        return None
    shown = {}
    for name, child in value.items():
        if name not in tree:
            continue
        if tree[name] is None:
            shown[name] = child
        elif kept := _cut(child, tree[name]):
            shown[name] = kept
    return shown or None
