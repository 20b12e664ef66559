"""Compiles expressions such as `speed * 1.852` to functions on columns. `eval` is never used."""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from pubsub_pipelines._columns import arithmetic
from pubsub_pipelines._columns.batch import Batch, Name, top_name
from pubsub_pipelines._columns.column import Column
from pubsub_pipelines._columns.conversions import convert
from pubsub_pipelines._errors import PipelineError
from pubsub_schemas.filter_parser import check_key
from pubsub_schemas.limits import Limits
from pubsub_schemas.paths import Key
from pubsub_schemas.times import SECOND_NS, parse_time
from pubsub_schemas.values import as_lowercase, as_number

Expression = Callable[[Batch], Column]

_CHARS_MAX = 400  # This also bounds the recursion.
_DIGITS_MAX = 15
_OPERATIONS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.true_divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.remainder,
}


def _seconds(column: Column) -> Column:
    second = arithmetic.constant(SECOND_NS, len(column))
    return arithmetic.calculate(np.true_divide, convert(column, parse_time), second)


_FUNCTIONS: dict[str, Callable[[Column], Column]] = {
    "abs": arithmetic.absolute,
    "round": arithmetic.rounded,
    "sqrt": arithmetic.square_root,
    "number": partial(convert, conversion=as_number),
    "lowercase": partial(convert, conversion=as_lowercase),
    "seconds": _seconds,
}


class Compiler:
    """For one expression. `reads` gathers the fields that it names."""

    def __init__(self, place: str) -> None:
        self.place = place
        self.reads: set[Name] = set()
        self._text = ""

    def parse(self, text: object) -> ast.expr:
        if not isinstance(text, str) or len(text) > _CHARS_MAX:
            fix = f"give a string of up to {_CHARS_MAX} characters"
            raise PipelineError(self.place, "this is not an expression", fix)
        self._text = text.strip()
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self._text, mode="eval").body
        except (SyntaxError, ValueError):
            fix = "check its brackets, and write an unusual name as field('the name')"
            raise PipelineError(self.place, "this expression cannot be read", fix) from None

    def compile(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(value) if _is_json(value):
                return lambda batch: arithmetic.constant(value, len(batch))
            case ast.UnaryOp(ast.USub(), operand):
                return self.compile(ast.BinOp(ast.Constant(0), ast.Sub(), operand))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATIONS:
                operation, a, b = _OPERATIONS[type(sign)], self.compile(left), self.compile(right)
                return lambda batch: arithmetic.calculate(operation, a(batch), b(batch))
            case ast.Call(ast.Name("round"), [operand, ast.Constant(int(digits))], []):
                inner = self.compile(operand)
                return lambda batch: arithmetic.rounded(inner(batch), min(digits, _DIGITS_MAX))
            case ast.Call(ast.Name(name), [operand], []) if name in _FUNCTIONS:
                inner = self.compile(operand)
                return lambda batch: _FUNCTIONS[name](inner(batch))
        key = self.key(node)
        self.reads.add(top_name(key))
        return lambda batch: batch.at(key)

    def key(self, node: ast.expr) -> Key:
        match node:
            case ast.Name():
                return (self._name(node),)
            case ast.Attribute(parent) if isinstance(path := self.key(parent), tuple):
                return (*path, self._name(node))
            case ast.Call(ast.Name("field"), [ast.Constant(str(text))], []):
                return check_key(text, self.place, Limits(), PipelineError)
        fix = f"use fields, numbers, 'text', + - * / // %, and {', '.join(_FUNCTIONS)}; or use lua"
        raise PipelineError(self.place, "expressions cannot do this", fix)

    def _name(self, node: ast.expr) -> str:
        """A name as it was written. Python's parser normalises names, and turns `nº` into `no`."""
        written = ast.get_source_segment(self._text, node) or ""
        return written.rpartition(".")[2].split()[-1]


def _is_json(value: object) -> bool:
    if isinstance(value, int | float):
        return abs(value) <= sys.float_info.max
    return isinstance(value, str) and not any("\ud800" <= c <= "\udfff" for c in value)
