"""Bit vectors for one-sided thresholds, such as `speed > 80`, which a grid cannot separate.

Postings are numbered within blocks. A block has a column for each axis and direction. A column
holds its bounds in order and, for each gap between them, the set of postings that a value in that
gap does not fail. A search bisects each column once and ANDs those sets. Sets are words of 62 bits,
which PyPy keeps unboxed.

A change touches one block. A removal clears a bit. A new posting is scanned in each search, until
scanning has cost about as much as rebuilding the block's columns would, or the block is full. Only
searches build columns, because they can be suspended and an addition cannot.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from typing import Any

from pubsub_matcher.index.attributes import Axis, Found, Probe, Probes
from pubsub_matcher.index.postings import Posting, scan
from pubsub_matcher.index.terms import Range
from pubsub_schemas.meter import Meter

_WORD_BITS = 62
_BLOCK_POSTINGS = 8 * _WORD_BITS
_SCANS_PER_REBUILD = 16
# Powers of two leave distinct remainders by 67, which finds a bit's number without a loop.
_BIT_NUMBERS = [next((n for n in range(_WORD_BITS) if 2**n % 67 == r), -1) for r in range(67)]


class Bitsets:
    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._blocks_by_entry: dict[Any, list[_Block]] = {}  # A block for each posting.

    def is_empty(self) -> bool:
        return not self._blocks_by_entry

    def add(self, posting: Posting) -> None:
        if not self._blocks or self._blocks[-1].is_full():
            self._blocks.append(_Block())
        self._blocks[-1].add(posting)
        self._blocks_by_entry.setdefault(posting.entry, []).append(self._blocks[-1])

    def remove(self, entry: Any) -> None:
        blocks = dict.fromkeys(self._blocks_by_entry.pop(entry, []))
        for block in blocks:
            block.remove(entry)
        for block in blocks:
            if block.is_sparse():
                self._dissolve(block)

    def search(self, probes: Probes, found: Found, meter: Meter) -> None:
        for block in self._blocks[:]:
            block.search(probes, found, meter)

    def _dissolve(self, block: _Block) -> None:
        """Moves the postings of a mostly empty block into the newest blocks.

        The block itself is left as it is, for a suspended search that has yet to reach it.
        """
        self._blocks.remove(block)
        for posting in block.postings():
            self._blocks_by_entry[posting.entry].remove(block)
            self.add(posting)


class _Block:
    def __init__(self) -> None:
        self._slots: list[Posting | None] = []
        self._removed = 0
        self._columns: list[_Column] = []
        self._built = 0  # How many slots the columns cover. Later slots are scanned.
        self._present: list[int] = []  # A bit for each covered slot that still has its posting.
        self._exact = True  # Whether the columns express every term of the covered postings.
        self._scanned = 0  # Postings scanned since the last build, summed over events.

    def postings(self) -> list[Posting]:
        return [posting for posting in self._slots if posting is not None]

    def is_full(self) -> bool:
        return len(self._slots) == _BLOCK_POSTINGS

    def is_sparse(self) -> bool:
        return 2 * self._removed > len(self._slots)

    def add(self, posting: Posting) -> None:
        self._slots.append(posting)

    def remove(self, entry: Any) -> None:
        for slot, posting in enumerate(self._slots):
            if posting is not None and posting.entry is entry:
                self._slots[slot] = None
                self._removed += 1
                if slot < self._built:
                    self._present[slot // _WORD_BITS] &= ~(1 << slot % _WORD_BITS)

    def search(self, probes: Probes, found: Found, meter: Meter) -> None:
        self._scanned += len(probes) * (len(self._slots) - self._built)
        if self._scanned > (0 if self.is_full() else _SCANS_PER_REBUILD * len(self._slots)):
            self._build(meter)
        # Another search may rebuild the block while this one is suspended, so all is read first.
        columns, exact, unbuilt = self._columns, self._exact, self._slots[self._built :]
        words = len(self._present)
        passing = self._present * len(probes)
        meter.spend(len(probes))
        for column in columns:
            meter.spend(len(probes))
            column.narrow(probes, passing, words)
        unsure: list[tuple[Probe, Posting]] = []
        for i, bits in enumerate(passing):
            while bits:
                meter.spend(1)
                lowest = bits & -bits
                bits ^= lowest
                posting = self._slots[i % words * _WORD_BITS + _BIT_NUMBERS[lowest % 67]]
                if posting is None:
                    continue
                if exact:
                    found.append((probes[i // words], posting.entry))
                else:
                    unsure.append((probes[i // words], posting))
        scan(unsure, found, meter)
        for posting in unbuilt:
            if posting is not None:
                scan([(probe, posting) for probe in probes], found, meter)

    def _build(self, meter: Meter) -> None:
        """Works on a copy, and alters the block only at the end, since it may be suspended."""
        slots, exact = self._slots[:], True
        bounds: dict[tuple[Axis, bool], list[tuple[float, int]]] = {}
        for slot, posting in enumerate(slots):
            terms = () if posting is None else posting.terms
            meter.spend(2 + len(terms))
            for term in terms:
                if not isinstance(term, Range):
                    exact = False
                    continue
                if term.low > -math.inf:
                    bounds.setdefault((term.axis, False), []).append((term.low, slot))
                if term.high < math.inf:
                    bounds.setdefault((term.axis, True), []).append((-term.high, slot))
        present, columns = _bits_of(slots), []
        for side, pairs in bounds.items():
            meter.spend(len(pairs))
            columns.append(_Column(*side, pairs, present))
        self._columns, self._exact, self._built, self._scanned = columns, exact, len(slots), 0
        self._present = _bits_of(self._slots[: len(slots)])


def _bits_of(slots: list[Posting | None]) -> list[int]:
    """Returns a bit for each slot, which is set if it has a posting."""
    words = [0] * -(-len(slots) // _WORD_BITS)
    for slot, posting in enumerate(slots):
        if posting is not None:
            words[slot // _WORD_BITS] |= 1 << slot % _WORD_BITS
    return words


class _Column:
    """A block's lower bounds on one axis. Upper bounds are stored as lower bounds on -axis."""

    def __init__(
        self, axis: Axis, negated: bool, pairs: list[tuple[float, int]], present: list[int]
    ) -> None:
        self._axis = axis
        self._negated = negated
        pairs.sort()
        self._bounds = [bound for bound, _ in pairs]
        self._strictest = self._bounds[-1]
        # Row k holds the postings that pass when the value reaches k of the bounds.
        row = present[:]
        for _, slot in pairs:
            row[slot // _WORD_BITS] &= ~(1 << slot % _WORD_BITS)
        self._rows = [0] * (len(pairs) * len(row))
        for k, (_, slot) in enumerate(pairs):
            self._rows[k * len(row) : (k + 1) * len(row)] = row
            row[slot // _WORD_BITS] |= 1 << slot % _WORD_BITS

    def narrow(self, probes: Probes, passing: list[int], words: int) -> None:
        """Clears the bit of each posting that a probe fails. `passing` has `words` a probe."""
        for i, probe in enumerate(probes):
            least, greatest = self._axis.extent(probe)
            value = -least if self._negated else greatest
            if value >= self._strictest:
                continue
            reached = 0 if math.isnan(value) else bisect_right(self._bounds, value)
            for word in range(words):
                passing[i * words + word] &= self._rows[reached * words + word]
