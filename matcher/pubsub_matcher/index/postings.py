"""A filter's place in the index, and short chains of them that are simply scanned.

A chain is linked through the postings themselves. Most hold one or two, and a list would cost
more memory than they do, and two more reads from it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pubsub_matcher.index.attributes import Found, Probe
from pubsub_matcher.index.terms import Terms
from pubsub_schemas.evaluator import Meter

CHAIN_MAX = 6


class Posting:
    """An entry, with those of its terms that the way to this place has not yet shown to hold."""

    __slots__ = ("entry", "next", "terms")

    def __init__(self, entry: Any, terms: Terms, following: Posting | None = None) -> None:
        self.entry = entry
        self.terms = terms
        self.next = following


def links(chain: Posting | None) -> Iterator[Posting]:
    while chain is not None:
        yield chain
        chain = chain.next


def length(chain: Posting | None) -> int:
    return 0 if chain is None else 1 + length(chain.next)


def unlink(chain: Posting | None, entry: Any) -> Posting | None:
    """The chain without the entry."""
    if chain is None:
        return None
    chain.next = unlink(chain.next, entry)
    return chain.next if chain.entry is entry else chain


def scan(chains: list[tuple[Probe, Posting]], found: Found, meter: Meter) -> None:
    posting: Posting | None
    for probe, posting in chains:
        while posting is not None:
            meter.spend(1 + len(posting.terms))
            for term in posting.terms:
                if not term.holds(probe):
                    break
            else:
                found.append((probe, posting.entry))
            posting = posting.next
