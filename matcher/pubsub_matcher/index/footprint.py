"""Estimates the most that a set of filters can add to the index search for one event.

Filters that test the same attributes in the same way, each for its own values, have one *form*.
Those of a form that also want the same values are one *bucket*. An event without lists has one
value for each attribute, so it reaches only one bucket of each form. The estimate is therefore the
largest bucket of every form, plus the cost of reading each attribute.

Any number of filters on one truck each come to a few dozen steps at most. Thresholds, copies of one
filter, and filters that each test another path cost as many steps as there are filters.

The estimate depends on these filters alone: not on events, nor on what else is in the index.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Hashable
from itertools import product

from pubsub_matcher.index.attributes import Attribute, Axis
from pubsub_matcher.index.grid import box_of, width
from pubsub_matcher.index.plans import Alternatives
from pubsub_matcher.index.terms import Among, Prefix, Range, Terms, copies
from pubsub_schemas.meter import Meter

# The tree may meet a filter's terms in any order, and its depth is limited. So it is sure to tell
# filters apart cheaply only if they have at most this many keyed terms.
_KEYED_TERMS_MAX = 4
_TERMS_PER_STEP = 4
_INDIRECT_STEPS = 8


class _Buckets:
    """The sizes of the buckets of one form."""

    def __init__(self, terms: Terms) -> None:
        self.attributes = {t.axis if isinstance(t, Range) else t.attribute for t in terms}
        self.steps_each = 1 + len(terms) // _TERMS_PER_STEP
        self.sizes: dict[int, int] = {}  # Keyed by hash, so values made to collide share a bucket.
        self.largest = 0  # The largest size ever reached. Removals do not lower it.


class Footprint:
    def __init__(self) -> None:
        self.steps = 0
        self._forms: dict[Hashable, _Buckets] = {}
        self._attributes: Counter[Attribute | Axis] = Counter()  # How many forms use each.

    def add(self, alternatives: Alternatives, meter: Meter) -> None:
        for terms in alternatives:
            meter.spend(4 * (copies(terms) + len(terms)))
            form, hashes = _classify(terms)
            if not hashes:
                continue
            buckets = self._forms.get(form)
            if buckets is None:
                buckets = self._forms[form] = _Buckets(terms)
                self.steps += sum(
                    _steps(a) for a in buckets.attributes if a not in self._attributes
                )
                self._attributes.update(buckets.attributes)
            for bucket in hashes:
                size = buckets.sizes[bucket] = buckets.sizes.get(bucket, 0) + 1
                if size > buckets.largest:
                    buckets.largest = size
                    self.steps += buckets.steps_each

    def remove(self, alternatives: Alternatives, meter: Meter) -> None:
        for terms in alternatives:
            meter.spend(4 * (copies(terms) + len(terms)))
            form, hashes = _classify(terms)
            if not hashes:
                continue
            buckets = self._forms[form]
            for bucket in hashes:
                if size := buckets.sizes.pop(bucket) - 1:
                    buckets.sizes[bucket] = size
            if not buckets.sizes:
                del self._forms[form]
                self._attributes -= Counter(buckets.attributes)
                self.steps -= sum(
                    _steps(a) for a in buckets.attributes if a not in self._attributes
                )
                self.steps -= buckets.largest * buckets.steps_each


def _classify(terms: Terms) -> tuple[Hashable, list[int]]:
    """Returns the filter's form, and the hashes of the buckets that the filter is in."""
    form: list[object] = []
    values: list[Collection[Hashable]] = []
    piece = 0
    for term in terms:
        if isinstance(term, Range):
            form.append(term.axis)
        elif isinstance(term, Among) and not term.is_key:
            form += term.attribute, None
        elif isinstance(term, Among) and term.piece:
            # A long list is taken to overlap every other, which saves a bucket for each value.
            form += term.attribute, -1
            values.append([None])
            piece = term.piece
        else:
            form += term.attribute, len(term.text) if isinstance(term, Prefix) else 0
            values.append(term.keys)
    if box := box_of(terms):
        # Boxes of about one size share a bucket if they start in the same square of that size.
        x, y = (4.0 ** -(math.frexp(width(side))[1] // 2) for side in box)
        form += box[0].axis, x, box[1].axis, y
        values.append([(math.floor(box[0].low * x), math.floor(box[1].low * y))])
    if len(values) > _KEYED_TERMS_MAX:
        return tuple(form), [0]
    if piece > 1:  # An event's value is in only one piece, so the first stands for all.
        return tuple(form), []
    return tuple(form), [hash(each) for each in product(*values)]


def _steps(attribute: Attribute | Axis) -> int:
    return 1 if attribute.is_direct else _INDIRECT_STEPS
