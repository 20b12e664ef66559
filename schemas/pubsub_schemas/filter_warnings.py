"""Warnings about a filter that is valid, but can hardly mean what it says.

A warning has the form of an error, and like one it never quotes a key or a value.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from pubsub_schemas.filter_parser import REFS
from pubsub_schemas.filters import PARTNER_REF, AnyObject, Filter, Not, Or, Within
from pubsub_schemas.geo import Area

WARNINGS_MAX = 20  # In one answer.

_SUSPECT = re.compile(r"[\[*,\s]")  # Most paths have none of these, and need no closer look.
_ESCAPED = re.compile(r"\\.", re.DOTALL)
_IN_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
# As in JSONPath and jq: [0], [-1], [1:3], [], [*], ["name"] and [?(...)]. A unit, as in
# "weight[kg]", is an ordinary part of a column's name.
_SUBSCRIPT = re.compile(r"""\[(?:[-0-9:]*\]|\*\]|['"?])""")
# The marks with which template languages set off a variable, as in "${subscriber.org}".
_TEMPLATE_MARKS = "${}<> "
# Map data often has 179.99999999999994 for 180.
_MERIDIAN_TOLERANCE_DEGREES = 1e-6


class DocumentWarning(NamedTuple):
    code: str
    field: str
    problem: str
    fix: str

    def to_json(self) -> dict[str, str]:
        detail = f"{self.field}: {self.problem}; {self.fix}"
        return {"code": self.code, "field": self.field, "detail": detail}


def warnings_field(warnings: Iterable[DocumentWarning]) -> dict[str, Any]:
    """Returns the `warnings` field to merge into a response, or nothing if there are none."""
    first = [each.to_json() for each in islice(warnings, WARNINGS_MAX)]
    return {"warnings": first} if first else {}


def filter_warnings(
    document: list[Any], constraints: Filter, place: str = "filter", *, refs: bool = False
) -> Iterator[DocumentWarning]:
    """`constraints` is what `parse_filter` made of `document`, with the same `refs`."""
    for i, (item, constraint) in enumerate(zip(document, constraints)):
        here = f"{place}[{i}]"
        if isinstance(constraint, Or):
            for j, branch in enumerate(constraint.branches):
                yield from filter_warnings(item["or"][j], branch, f"{here}.or[{j}]", refs=refs)
        elif isinstance(constraint, Not):
            yield from filter_warnings(item["not"], constraint.inner, f"{here}.not", refs=refs)
        else:
            yield from _key_warnings(item["key"], f"{here}.key")
            if isinstance(constraint, AnyObject):
                yield from filter_warnings(item["val"], constraint.inner, f"{here}.val", refs=refs)
            elif isinstance(constraint, Within):
                yield from _shape_warnings(constraint, f"{here}.val")
            else:
                yield from _value_warnings(item.get("val"), f"{here}.val", refs)


def path_warnings(path: str, place: str) -> Iterator[DocumentWarning]:
    """Warns of syntax that a path takes literally. An escaped character gives no warning."""
    if not _SUSPECT.search(path):
        return
    unescaped = _ESCAPED.sub("_", path)
    names = unescaped.split(".")
    if _SUBSCRIPT.search(unescaped):
        mark, fix = "a bracket", "leave it out, since a list stands for all of its elements"
    elif any(name != name.strip("*") for name in names):
        mark, fix = "a star", "name the parent, or each path in full"
    elif "," in _IN_BRACKETS.sub("", unescaped):
        mark, fix = "a comma", "give each path on its own"
    elif any(name != name.strip() for name in names):
        mark, fix = "a leading or trailing space", "remove it"
    else:
        return
    problem = f"{mark} in a path is taken literally, as part of one key"
    yield DocumentWarning(
        "odd_path", place, problem, f"{fix}, or put a backslash before it if the key has it"
    )


def _key_warnings(key: str | dict[str, str], place: str) -> Iterator[DocumentWarning]:
    if isinstance(key, str):
        yield from path_warnings(key, place)
    else:
        for axis, path in key.items():
            yield from path_warnings(path, f"{place}.{axis}")


def _value_warnings(val: object, place: str, refs: bool) -> Iterator[DocumentWarning]:
    for i, value in enumerate(val if isinstance(val, list) else [val]):
        if isinstance(value, str) and _looks_like_ref(value, refs):
            yield DocumentWarning(
                "ref_as_text",
                f"{place}[{i}]" if isinstance(val, list) else place,
                "this is compared as plain text, and does not stand for the subscriber",
                'use eq, with "ref" in place of "val"'
                if refs
                else "give the name itself, since only a policy can have a ref",
            )


def _looks_like_ref(text: str, is_in_policy: bool) -> bool:
    """`partner.created` may well be an event's type, so it is suspect only in template marks."""
    bare = text.strip(_TEMPLATE_MARKS)
    return bare in REFS or (is_in_policy and bare.startswith(PARTNER_REF) and bare != text.strip())


def _shape_warnings(within: Within, place: str) -> Iterator[DocumentWarning]:
    if not isinstance(within.shape, Area):
        return
    spans = (
        abs(end[0] - start[0])
        for polygon in within.shape.polygons
        for ring in (polygon.outline, *polygon.holes)
        for start, end in zip(ring, ring[1:])
    )
    if any(180 < span < 360 - _MERIDIAN_TOLERANCE_DEGREES for span in spans):
        yield DocumentWarning(
            "crosses_180",
            place,
            "an edge spans over 180° of longitude, so it runs the long way round the Earth",
            "split the polygon at the 180th meridian or, if that is meant, add a point halfway",
        )
