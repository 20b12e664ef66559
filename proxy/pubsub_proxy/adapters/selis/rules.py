"""Turns the rules of a SELIS subscription into a filter."""

from __future__ import annotations

import operator
import re
from typing import Any

from pubsub_proxy.adapters.selis.values import typed_value
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import InvalidFilter
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.limits import Limits

_OPERATORS = ("eq", "ne", "lt", "le", "gt", "ge")
# A SELIS key is literal, so whatever has a meaning in a filter's path must be escaped.
_PATH_SYNTAX = re.compile(r"[\\.]|^\$")


def filter_of(rules: Any, limits: Limits) -> list[dict[str, Any]]:
    if not isinstance(rules, list | None):
        raise InvalidFilter("data", "this is not a list", 'give [{"key", "val", "type", "op"}]')
    constraints = [_constraint(rule, f"data[{i}]") for i, rule in enumerate(rules or ())]
    parse_filter(constraints, limits, "data")
    return constraints


def _constraint(rule: Any, place: str) -> dict[str, Any]:
    check_object(rule, place, ["key", "val", "op"], ["type"], InvalidFilter)
    if not isinstance(rule["key"], str):
        raise InvalidFilter(f"{place}.key", "this is not text", "give the name of a member")
    if (op := str(rule["op"]).lower()) not in _OPERATORS:
        raise InvalidFilter(f"{place}.op", "unknown operator", f"use {', '.join(_OPERATORS)}")
    key = _PATH_SYNTAX.sub(r"\\\g<0>", rule["key"])
    if op == "eq" and rule["val"] == "*":
        return {"key": key, "op": "exists", "val": True}
    value = typed_value(rule, place, InvalidFilter)
    if isinstance(value, str):
        return {"key": key, "op": op, "val": value}
    # The Go client publishes numbers and booleans as text, so a rule must match both forms.
    if isinstance(value, bool):
        wanted = [each for each in (False, True) if getattr(operator, op)(each, value)]
        return {"key": key, "op": "in", "val": [*wanted, *(str(each).lower() for each in wanted)]}
    return {"key": key, "op": op, "val": value, "as": "number"}
