"""Plans a `reduce` step.

If every aggregate is a count, sum, mean, min or max, then only one row of partial aggregates is
carried for each key in each open window. Otherwise all the window's events are.
"""

from __future__ import annotations

import ast
from ctypes import c_int64
from typing import NamedTuple

from pubsub_edge.dataplane.rules import MISSING, NULL, WIDTH_MAX, Aggregate, Primitive, Term
from pubsub_edge.planning.fields import Field, Type
from pubsub_edge.planning.program import Builder, Stream
from pubsub_edge.planning.terms import LEAST, Terms
from pubsub_pipelines.internal.edge import BOUNDS, WHOLE, Compiler, Options, Windowed
from pubsub_schemas.paths import Meta, Path

# How to merge partial aggregates.
_MERGES: dict[int, Aggregate] = {
    Aggregate.KEY: Aggregate.KEY,
    Aggregate.COUNT: Aggregate.SUM,
    Aggregate.SUM: Aggregate.SUM,
    Aggregate.MIN: Aggregate.MIN,
    Aggregate.MAX: Aggregate.MAX,
}
_ORDERED = (Type.INTEGER, Type.REAL)
# The types that each function takes.
_TAKES = {
    "count": tuple(Type),
    "distinct": (*_ORDERED, Type.TEXT, Type.BOUND),
    "sum": (Type.INTEGER,),
    "mean": (Type.INTEGER,),
    "median": (Type.INTEGER,),
    "min": _ORDERED,
    "max": _ORDERED,
    "top": _ORDERED,
}
_ALL_TIME_NS = 2**64


class _Call(NamedTuple):
    function: str
    arguments: list[Field]  # For `top`, the label if it has one, and then the number.
    keep: int = 0
    names: tuple[str | None, ...] = (None,)


def plan_reduce(builder: Builder, options: Options, operator: Windowed, source: Stream) -> Stream:
    if "zone" in options:
        raise builder.refusal("its windows follow no time zone", "leave `zone` out")
    terms = Terms(builder, source)
    keys = [key_field(builder, terms.field(key)) for key in operator.by.values()]
    calls = {
        name: _parse(builder, terms, Compiler(place), text)
        for name, text, place in options.members("fields")
    }
    stream, placed = terms.project([*keys, *(a for c in calls.values() for a in c.arguments)])
    places, columns = iter(placed), _Columns()

    windows, fields = operator.windows, dict[Path, Field]()
    size_ns, slide_ns = (0, 0) if windows is WHOLE else (windows.size_ns, windows.slide_ns)
    for name in operator.by:
        key = next(places)
        fields[name,] = key.at([columns.add(Aggregate.KEY, *key.cells)])
    for name, call in calls.items():
        fields[name,] = columns.of(call._replace(arguments=[next(places) for _ in call.arguments]))

    segments = builder.then(stream, Primitive.SEGMENT, [Term(x=size_ns, y=slide_ns)])
    reach_ns = source.reach_ns + (size_ns or _ALL_TIME_NS)
    groups = builder.sorted(_aggregate(builder, segments, columns.terms, reach_ns))
    finish = Terms(builder, Stream(groups.rule, groups.width, fields, reach_ns))
    for name, call in calls.items():
        if call.function == "mean":
            total, count = (Field(Type.INTEGER, (cell,)) for cell in fields[name,].cells)
            fields[name,] = finish.arithmetic(ast.Div, total, count)
    if size_ns:
        last_instant = Field(Type.INTEGER, (0,))
        for name, offset_ns in zip(BOUNDS, (1 - size_ns, 1), strict=True):
            bound = finish.arithmetic(ast.Add, last_instant, finish.constant(offset_ns))
            fields[name,] = Field(Type.BOUND, bound.cells)
    return finish.select(fields)


def key_field(builder: Builder, field: Field) -> Field:
    if len(field.cells) > 1:
        raise builder.refusal(f"it uses {field.type.value} as a key")
    return field


def _aggregate(builder: Builder, segments: Stream, terms: list[Term], reach_ns: int) -> Stream:
    """A row for each group of the windows that the watermark closes.

    The control plane chooses where a run begins, so a window that began earlier is dropped.
    Otherwise it could have a few readings of its choice ranked, or their aggregate tested.
    """
    reach = [Term(x=c_int64(min(reach_ns, _ALL_TIME_NS - 1)).value)]  # It is read as unsigned.
    if not all(term.op in _MERGES for term in terms):
        events = builder.then(segments, Primitive.CONCATENATE)
        builder.carry(events, into=events)
        due = builder.then(builder.cut(events, Primitive.BEFORE), Primitive.COMPLETE, reach)
        return builder.then(due, Primitive.AGGREGATE, terms, len(terms))
    partial = builder.then(segments, Primitive.AGGREGATE, terms, len(terms))
    both = builder.then(partial, Primitive.CONCATENATE)
    merges = [Term(_MERGES[term.op], column) for column, term in enumerate(terms)]
    merged = builder.then(both, Primitive.AGGREGATE, merges)
    builder.carry(merged, into=both)
    return builder.then(builder.cut(merged, Primitive.BEFORE), Primitive.COMPLETE, reach)


def _parse(builder: Builder, terms: Terms, compiler: Compiler, text: str) -> _Call:
    match compiler.parse(text):
        case ast.Call(ast.Name("count"), []):
            return _Call("count", [])
        case ast.Call(ast.Name("top"), [value, ast.Constant(int(keep)), label]):
            keys = [compiler.key(label), compiler.key(value)]
            arguments = [key_field(builder, terms.field(key)) for key in keys]
            names = tuple(key[-1] for key in keys if not isinstance(key, Meta))
            call = _Call("top", arguments, keep, names)
        case ast.Call(ast.Name("top"), [value, ast.Constant(int(keep))]):
            call = _Call("top", [terms.expression(compiler, value)], keep)
        case ast.Call(ast.Name(function), [value]) if function in _TAKES:
            call = _Call(function, [terms.expression(compiler, value)])
        case _:
            raise builder.refusal(f"its only aggregates are {', '.join(_TAKES)}")
    number = call.arguments[-1]
    if number.type not in _TAKES[call.function]:
        raise builder.refusal(f"it takes the {call.function} of {number.type.value}")
    return call


class _Columns:
    """The terms of an AGGREGATE, each of which gives a column. The first is the window."""

    def __init__(self) -> None:
        self.terms = [Term(Aggregate.KEY, 0)]

    def add(self, op: Aggregate, a: int = 0, b: int = 0, x: int = 0) -> int:
        self.terms.append(Term(op, a, b, x))
        return len(self.terms) - 1

    def of(self, call: _Call) -> Field:
        """For a mean, the cells of its sum and its count."""
        if not call.arguments:
            return Field(Type.INTEGER, (self.add(Aggregate.COUNT, x=MISSING),))
        kind, column = call.arguments[-1].type, call.arguments[-1].cells[0]
        match call.function:
            case "count":
                return Field(Type.INTEGER, (self.add(Aggregate.COUNT, column, x=NULL),))
            case "distinct":
                return Field(Type.INTEGER, (self.add(Aggregate.DISTINCT, column),))
            case "mean":
                total = self.add(Aggregate.SUM, column)
                return Field(Type.REAL, (total, self.add(Aggregate.COUNT, column, x=LEAST)))
            case "median":
                middles = self.add(Aggregate.MEDIAN, column), self.add(Aggregate.MEDIAN_LOW, column)
                return Field(Type.MEDIAN, (*middles, self.add(Aggregate.COUNT, column, x=LEAST)))
            case "top":
                cells = [self.add(Aggregate.COUNT, x=MISSING)]
                cells += (
                    self.add(Aggregate.TOP, column, each.cells[0], rank)
                    for rank in range(min(call.keep, WIDTH_MAX))  # The builder refuses as many.
                    for each in call.arguments
                )
                members = zip(call.names, (each.type for each in call.arguments), strict=True)
                return Field(Type.TOP, tuple(cells), members=tuple(members))
        return Field(kind, (self.add(Aggregate[call.function.upper()], column),))
