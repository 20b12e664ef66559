"""Sets of policies. Each function makes the policy with one index in its set.

The checker must know every view without evaluating filters. So a policy whose filter is not
ALL_FILTER shows only a field that no event has. And `fields` has only top-level keys, or paths that
no event has, or entries whose `where` no element meets.
"""

from __future__ import annotations

from collections.abc import Callable
from random import Random
from typing import Any, NamedTuple

from pubsub_loadgen.broker.isolation.checker import ALL_FILTER, NUMBER
from pubsub_loadgen.broker.isolation.shapes.filters import FILTERS
from pubsub_loadgen.broker.isolation.shapes.shape import LIMITS, words
from pubsub_loadgen.broker.probe import MARK

Policy = dict[str, Any]

_KEYS = [NUMBER, MARK, "id", "lat", "lon", "goods", "text", "items", "at", "eta"]


class PolicyShape(NamedTuple):
    make: Callable[[Random, int, int], Policy]  # From a size and an index. It has no `group` yet.
    size_max: int = 1


def _own_view(_: Random, __: int, index: int) -> Policy:
    """The bits of `index` pick among eleven fields, so that each view differs in what it shows."""
    return {"fields": [NUMBER, *(f"f{bit}" for bit in range(11) if (index + 1) >> bit & 1)]}


def _many_fields(random: Random, size: int, _: int) -> Policy:
    absent = [f"absent.{name}" for name in words(random, size, 8)]
    return {"fields": [*_KEYS, *absent][: LIMITS.max_fields]}


def _many_wheres(random: Random, size: int, _: int) -> Policy:
    """Each `where` is tried on every item of an event, and again for each subscriber's org."""
    own = {"key": "sku", "op": "eq", "ref": "subscriber.org"}
    wheres = ([{"key": "sku", "op": "ne", "val": sku}, own] for sku in words(random, size, 6))
    return {"fields": [NUMBER, *({"path": "items", "where": each} for each in wheres)]}


def _conditional(make_filter: Callable[[Random, int], Any]) -> Callable[[Random, int, int], Policy]:
    def make(random: Random, size: int, index: int) -> Policy:
        if index == 0:
            return {"fields": _KEYS}
        return {"filter": make_filter(random, size), "fields": [f"absent{index}"]}

    return make


POLICIES: dict[str, PolicyShape] = {
    "whole": PolicyShape(lambda r, n, i: {}),
    "own_view": PolicyShape(_own_view),
    "one_field": PolicyShape(
        lambda r, n, i: {"filter": ALL_FILTER, "fields": [f"f{i}" if i else NUMBER]}
    ),
    "many_fields": PolicyShape(_many_fields, LIMITS.max_fields),
    "many_wheres": PolicyShape(_many_wheres, LIMITS.max_fields - 1),
    "until": PolicyShape(lambda r, n, i: {"until": f"{r.randint(2200, 2260)}-01-01"}),
    "ref": PolicyShape(
        _conditional(lambda r, n: [{"key": "id", "op": "eq", "ref": "subscriber.org"}])
    ),
    **{
        f"if_{name}": PolicyShape(_conditional(shape.make), shape.size_max)
        for name, shape in FILTERS.items()
    },
}
