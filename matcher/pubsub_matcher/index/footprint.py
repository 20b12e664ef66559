"""Estimates the most that some filters can add to the search for one event.

Filters that ask the same questions, each for its own answers, have one form. An event without lists
gives one set of answers, so it reaches only those of each form that want the same: one crowd. The
estimate is the largest crowd of every form, plus the reading of every attribute. It is no more than
a few dozen for any number of filters on one truck each, and as large as their number for
thresholds, copies, or filters on as many paths.

It depends on these filters alone: not on events, nor on what else is in the index.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Hashable
from itertools import product

from pubsub_matcher.index.attributes import Attribute, Axis
from pubsub_matcher.index.grid import box_of, width
from pubsub_matcher.index.plans import Alternatives
from pubsub_matcher.index.terms import Among, Prefix, Range, Terms

# The tree may meet a filter's terms in any order, and has a greatest depth. So it is sure to tell
# filters apart cheaply only if they have few.
_TELLING_TERMS_MAX = 4
_TERMS_PER_STEP = 4
_INDIRECT_STEPS = 8


class _Crowds:
    """The filters of one form."""

    def __init__(self, terms: Terms) -> None:
        self.readers = {t.axis if isinstance(t, Range) else t.attribute for t in terms}
        self.steps_each = 1 + len(terms) // _TERMS_PER_STEP
        self.sizes: dict[int, int] = {}  # By hash, so keys made to collide count as a crowd.
        self.largest = 0  # so far: it does not shrink


class Footprint:
    def __init__(self) -> None:
        self.steps = 0
        self._forms: dict[Hashable, _Crowds] = {}
        self._readers: Counter[Attribute | Axis] = Counter()  # how many forms use each

    def add(self, alternatives: Alternatives) -> None:
        for terms in alternatives:
            form, places = _classify(terms)
            crowds = self._forms.get(form)
            if crowds is None:
                crowds = self._forms[form] = _Crowds(terms)
                self.steps += sum(_steps(r) for r in crowds.readers if r not in self._readers)
                self._readers.update(crowds.readers)
            for place in places:
                size = crowds.sizes[place] = crowds.sizes.get(place, 0) + 1
                if size > crowds.largest:
                    crowds.largest = size
                    self.steps += crowds.steps_each

    def remove(self, alternatives: Alternatives) -> None:
        for terms in alternatives:
            form, places = _classify(terms)
            crowds = self._forms[form]
            for place in places:
                if size := crowds.sizes.pop(place) - 1:
                    crowds.sizes[place] = size
            if not crowds.sizes:
                del self._forms[form]
                self._readers -= Counter(crowds.readers)
                self.steps -= sum(_steps(r) for r in crowds.readers if r not in self._readers)
                self.steps -= crowds.largest * crowds.steps_each


def _classify(terms: Terms) -> tuple[Hashable, list[int]]:
    """The form, and the crowds of it that the filter is in."""
    form: list[object] = []
    answers: list[Collection[Hashable]] = []
    for term in terms:
        if isinstance(term, Range):
            form.append(term.axis)
        elif isinstance(term, Among) and not term.filed:
            form += term.attribute, None
        else:
            form += term.attribute, len(term.text) if isinstance(term, Prefix) else 0
            answers.append(term.keys)
    if box := box_of(terms):
        # Boxes of about one size crowd if they start in the same square of about that size.
        x, y = (4.0 ** -(math.frexp(width(side))[1] // 2) for side in box)
        form += box[0].axis, x, box[1].axis, y
        answers.append([(math.floor(box[0].low * x), math.floor(box[1].low * y))])
    if len(answers) > _TELLING_TERMS_MAX:
        return tuple(form), [0]
    return tuple(form), [hash(each) for each in product(*answers)]


def _steps(reader: Attribute | Axis) -> int:
    return 1 if reader.is_direct else _INDIRECT_STEPS
