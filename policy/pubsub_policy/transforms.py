"""Projects an event through entries that select elements, round numbers or give pseudonyms."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pubsub_policy.fields import Field, Pseudonymous, Rounded, Selected
from pubsub_policy.pseudonyms import pseudonym
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filters import Filter
from pubsub_schemas.meter import Meter
from pubsub_schemas.paths import Event
from pubsub_schemas.values import is_number

_HIDDEN = object()  # What is left of a value that is not shown. None is a value.
_ROUND_STEPS = 8


class Node:
    """All that some entries show of the values at one path, and of what lies under them."""

    def __init__(self) -> None:
        self.is_whole = False
        self.digits: int | None = None  # The finest rounding.
        self.pseudonym: Pseudonymous | None = None  # The first by name.
        self.children: dict[str, Node] = {}
        self.selections: list[tuple[Filter, Node]] = []  # Each applies to the objects that match.

    def add(self, fields: Iterable[Field], meter: Meter) -> Node:
        """Adds entries whose paths start here, and returns this node."""
        for entry in fields:
            node, path = self, entry if isinstance(entry, tuple) else entry.path
            meter.spend(8 * (1 + len(path)))
            for name in path:
                node = node.children.get(name) or node.children.setdefault(name, Node())
            if isinstance(entry, Selected):
                node.selections.append((entry.where, Node().add(entry.fields, meter)))
            elif isinstance(entry, Rounded):
                node.round_to(entry.digits)
            elif isinstance(entry, Pseudonymous):
                node.name_by(entry)
            else:
                node.is_whole = True
        return self

    def round_to(self, digits: int | None) -> None:
        if digits is not None and (self.digits is None or digits > self.digits):
            self.digits = digits

    def name_by(self, entry: Pseudonymous | None) -> None:
        if entry is not None and (self.pseudonym is None or entry.name < self.pseudonym.name):
            self.pseudonym = entry


def _united(nodes: list[Node], meter: Meter) -> Node:
    """Returns one node that shows all that any of these do."""
    if len(nodes) == 1:
        return nodes[0]
    united = Node()
    children: dict[str, list[Node]] = {}
    for node in nodes:
        meter.spend(4 + len(node.selections) + len(node.children))
        united.is_whole |= node.is_whole
        united.round_to(node.digits)
        united.name_by(node.pseudonym)
        united.selections += node.selections
        for name, child in node.children.items():
            children.setdefault(name, []).append(child)
    united.children = {name: _united(each, meter) for name, each in children.items()}
    return united


def project(event: Event, root: Node, parties: Parties, meter: Meter) -> Event:
    shown: Event = _Projector(parties, meter).members(event, root)
    return {} if shown is _HIDDEN else shown


class _Projector:
    """An object or list that ends up empty is dropped: it would reveal that something is hidden."""

    def __init__(self, parties: Parties, meter: Meter) -> None:
        self._parties = parties
        self._meter = meter

    def members(self, value: dict[str, Any], node: Node) -> Any:
        shown = {}
        for name, member in value.items():
            self._meter.spend(1)
            child = node.children.get(name)
            if child is not None:
                kept = member if child.is_whole else self._part(member, child)
                if kept is not _HIDDEN:
                    shown[name] = kept
        return shown or _HIDDEN

    def _part(self, value: Any, node: Node) -> Any:
        """What a node that does not show its values whole shows of one."""
        self._meter.spend(2)
        if isinstance(value, list):
            return self._elements(value, node)
        if not isinstance(value, dict):
            return self._scalar(value, node)
        parties, meter = self._parties, self._meter
        if len(node.selections) == 1 and not node.children:  # The usual case: nothing to unite.
            where, node = node.selections[0]
            if not matches(where, value, parties, meter):
                return _HIDDEN
        elif node.selections:
            met = [each for where, each in node.selections if matches(where, value, parties, meter)]
            node = _united([node, *met], meter)
        return value if node.is_whole else self.members(value, node)

    def _elements(self, values: list[Any], node: Node) -> Any:
        shown = []
        for value in values:
            kept = self._part(value, node)
            if kept is not _HIDDEN:
                shown.append(kept)
        return shown or _HIDDEN

    def _scalar(self, value: Any, node: Node) -> Any:
        if node.digits is not None and is_number(value):
            self._meter.spend(_ROUND_STEPS)
            return round(value, node.digits) + 0  # The sum turns -0.0, which has a sign, into 0.0.
        if node.pseudonym is not None and (isinstance(value, str) or is_number(value)):
            key, name = node.pseudonym.key, node.pseudonym.name
            assert key is not None
            return pseudonym(key, self._parties.subscriber.org, name, value, self._meter)
        return _HIDDEN
