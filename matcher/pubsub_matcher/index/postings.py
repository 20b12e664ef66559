"""Postings, each of which is one place of a filter in the index, and short chains of them.

A chain is a linked list of postings, and is searched by scanning it. Most chains hold one or two,
for which a Python list would cost more memory than they do, and two more reads from it. Postings
are never altered, so chains can share them, and a suspended search can keep its place in one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

from pubsub_matcher.index.attributes import Found, Probe, Probes
from pubsub_matcher.index.terms import Terms
from pubsub_schemas.meter import Meter

CHAIN_MAX = 6


class Posting:
    """An entry, with those of its terms that the path from the root has not already checked."""

    __slots__ = ("entry", "next", "terms")

    def __init__(self, entry: Any, terms: Terms, following: Posting | None = None) -> None:
        self.entry = entry
        self.terms = terms
        self.next = following


class Subtree(Protocol):
    """Takes the filters of a chain or grid cell that has grown too long. `node.Node` is one."""

    size: int

    def is_empty(self) -> bool: ...

    def add(self, entry: Any, terms: Terms) -> None: ...

    def remove(self, entry: Any, terms: Terms, meter: Meter) -> None: ...

    def search(self, probes: Probes, found: Found, meter: Meter) -> None: ...


def links(chain: Posting | None) -> Iterator[Posting]:
    while chain is not None:
        yield chain
        chain = chain.next


def length(chain: Posting | None) -> int:
    return 0 if chain is None else 1 + length(chain.next)


def unlink(chain: Posting | None, entry: Any) -> Posting | None:
    """Returns the chain without the entry's postings."""
    if chain is None:
        return None
    rest = unlink(chain.next, entry)
    if chain.entry is entry:
        return rest
    return chain if rest is chain.next else Posting(chain.entry, chain.terms, rest)


def scan(chains: list[tuple[Probe, Posting]], found: Found, meter: Meter) -> None:
    """Tests each probe against each posting of its chain, and adds the matches to `found`."""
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
