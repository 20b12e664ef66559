"""A parsed filter. `filter_parser` builds one, and `evaluator` says what it means."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Union

from pubsub_schemas.geo import Shape
from pubsub_schemas.paths import Key, Meta, Path
from pubsub_schemas.values import Conversion

PARTNER_REF = "partner."  # A list's name follows it.


class Source(NamedTuple):
    """Where a constraint's values come from: its `key` and its `as`."""

    key: Key
    conversion: Conversion | None = None


class LatLon(NamedTuple):
    """A point given as two fields."""

    lat: Source
    lon: Source


@dataclass(frozen=True)
class OneOf:
    """`eq` and `in`."""

    source: Source
    keys: frozenset[Hashable]


@dataclass(frozen=True)
class NoneOf:
    """`ne` and `nin`."""

    source: Source
    keys: frozenset[Hashable]


@dataclass(frozen=True)
class Compare:
    """`lt`, `le`, `gt` and `ge`."""

    source: Source
    relation: Callable[[Any, Any], bool]
    bound: Any


@dataclass(frozen=True)
class Fits:
    """`wildcard`, as the texts between its stars. Also `prefix`, `suffix` and `contains`."""

    source: Source
    parts: tuple[str, ...]


@dataclass(frozen=True)
class Exists:
    source: Source
    wanted: bool


@dataclass(frozen=True)
class EqualsRef:
    """`eq` with a `ref`, in a policy."""

    source: Source
    ref: str

    @property
    def partner_list(self) -> str | None:
        """The name of the list that it refers to, in the publisher's entry for the subscriber."""
        return self.ref[len(PARTNER_REF) :] if self.ref.startswith(PARTNER_REF) else None


@dataclass(frozen=True)
class Within:
    point: Source | LatLon
    shape: Shape


@dataclass(frozen=True)
class AnyObject:
    path: Path
    inner: Filter


@dataclass(frozen=True)
class Or:
    branches: tuple[Filter, ...]


@dataclass(frozen=True)
class Not:
    inner: Filter


Constraint = Union[OneOf, NoneOf, Compare, Fits, Exists, EqualsRef, Within, AnyObject, Or, Not]
Filter = tuple[Constraint, ...]


def leaves(constraints: Filter, base: Path = ()) -> Iterator[tuple[Path, Constraint]]:
    """Yields each constraint that contains no other, with the path that its keys start from."""
    for constraint in constraints:
        if isinstance(constraint, Or):
            for branch in constraint.branches:
                yield from leaves(branch, base)
        elif isinstance(constraint, Not):
            yield from leaves(constraint.inner, base)
        elif isinstance(constraint, AnyObject):
            inner = list(leaves(constraint.inner, base + constraint.path))
            yield from inner
            # With no field to test, `any` still asks whether there is an object at its path.
            if all(isinstance(key, Meta) for _, leaf in inner for key in _keys(leaf)):
                yield base, Exists(Source(constraint.path), True)
        else:
            yield base, constraint


def refs_in(constraints: Filter) -> frozenset[str]:
    return frozenset(leaf.ref for _, leaf in leaves(constraints) if isinstance(leaf, EqualsRef))


def tested_keys(constraints: Filter) -> frozenset[Key]:
    """Returns every key that the filter tests, as a path from the top of the event."""
    return frozenset(
        key if isinstance(key, Meta) else base + key
        for base, leaf in leaves(constraints)
        for key in _keys(leaf)
    )


def _keys(leaf: Constraint) -> list[Key]:
    assert not isinstance(leaf, (Or, Not, AnyObject))
    where = leaf.point if isinstance(leaf, Within) else leaf.source
    return [where.lat.key, where.lon.key] if isinstance(where, LatLon) else [where.key]
