"""The second step of a page: its events get their views, under the rules of that moment."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import aclosing
from typing import NamedTuple

from pubsub_policy.audience import audiences_of
from pubsub_proxy.delivery.gather import envelopes_of
from pubsub_proxy.delivery.router import Router
from pubsub_proxy.delivery.shown import split_view
from pubsub_proxy.delivery.sink import Delivery
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.cursors import Mark
from pubsub_proxy.matching.ranges import Ranges, Stretch, Trimmed
from pubsub_proxy.queries.latest import passes_having
from pubsub_proxy.queries.matching import Hit, Matching
from pubsub_schemas.errors import QueryTooCostly
from pubsub_schemas.identity import Identity

_HIT_BYTES = 512  # About what Python adds to a hit.


class Withdrawn(Exception):
    """A change of the rules has taken an event off the page, so the query must start again."""


class Viewed:
    """Hits that the first step has got with their views, so that they need no second matching.

    Overflow: further hits are not kept.
    """

    def __init__(self, revision: int, bytes_max: int) -> None:
        self.revision = revision  # Of the rules, before any was matched.
        self.hits: dict[int, Hit] = {}  # By position.
        self._bytes_free = bytes_max

    @property
    def has_room(self) -> bool:
        return self._bytes_free > 0

    def add(self, hits: Iterable[Hit]) -> None:
        for hit in hits:
            self._bytes_free -= hit.span.size + len(hit.view) + _HIT_BYTES
            if self.has_room:
                self.hits[hit.position] = hit


class Views(NamedTuple):
    log: Log
    router: Router
    matching: Matching
    identity: Identity
    bytes_max: float  # Of a page with more than one event.

    async def of(
        self, positions: list[int], ranges: Ranges, viewed: Viewed | None = None
    ) -> list[Delivery]:
        """The events in that order, with no ids. They obey every change made before it returns.

        After a change of the rules, only its own org's events are matched again. Otherwise a
        publisher with one event on the page could keep it from ever being answered, by changing a
        policy more often than the whole page can be matched.
        """
        router, found = self.router, dict[int, Delivery]()
        audiences = audiences_of(self.identity)
        matched_at: dict[str, int] = {}  # By publishing org: the oldest revision of the rules.
        if viewed is not None:
            self._add(found, [viewed.hits[at] for at in positions if at in viewed.hits])
            matched_at = {each[2]: viewed.revision for each in found.values()}
        while True:
            revision = router.revision()
            if stale := sorted(set(positions) - found.keys()):
                await self._match(found, stale, ranges)
            if len(found) < len(positions):
                raise Withdrawn
            matched_at = {each[2]: matched_at.get(each[2], revision) for each in found.values()}
            if router.read_barrier is not None:
                await router.read_barrier()
            # Along with trimmed events, the matchers forget the erasures that hid some of them.
            if positions and min(positions) <= self.log.start.position:
                raise Trimmed
            matched_at = {
                org: since
                for org, since in matched_at.items()
                if not router.has_voided(since, self.identity.org, audiences, {org})
            }
            found = {at: each for at, each in found.items() if each[2] in matched_at}
            if len(found) == len(positions):
                return [found[each] for each in positions]

    async def _match(self, found: dict[int, Delivery], stale: list[int], ranges: Ranges) -> None:
        chosen = ranges.batches(Stretch.of(stale))
        async with aclosing(self.matching.hits(chosen, True)) as batches:
            async for hits in batches:
                self._add(found, hits)

    def _add(self, found: dict[int, Delivery], hits: list[Hit]) -> None:
        with self.router.scheduler.timing(self.identity.org):
            found |= {hit.position: self._delivery(hit) for hit in filter(passes_having, hits)}
            if len(found) > 1 and sum(map(_size, found.values())) > self.bytes_max:
                problem = f"the page has over {self.bytes_max} bytes"
                raise QueryTooCostly(problem, "ask for fewer items", field="limit")

    def _delivery(self, hit: Hit) -> Delivery:
        position, span, _, line, view = hit
        cursor = self.log.cursors.encode(Mark(position, span.digest)).encode()
        org, outside, inside = envelopes_of(span.run)
        topic, data, topical = split_view(line, view, span.run.time_ns)
        envelope = (inside if org == self.identity.org else outside) + topic
        return position, cursor, org, envelope, b"", data, topical


def _size(delivery: Delivery) -> int:
    *_, data, topical = delivery
    return len(data) + (0 if topical is None else topical.size)
