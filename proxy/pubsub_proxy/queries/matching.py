"""Has a query's batches matched. Any one matcher can answer, since each has all the rules."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

import orjson

from pubsub_proxy.delivery.router import Router
from pubsub_proxy.matching import messages
from pubsub_proxy.matching.backlog import Kind, Need
from pubsub_proxy.matching.batch import MatchBatch, Span
from pubsub_proxy.matching.pool import Pool
from pubsub_proxy.matching.ranges import Batches
from pubsub_proxy.queries.requests import QueryRequest
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.identity import Identity
from pubsub_schemas.link import WHOLE, Answer, Scope

_IN_FLIGHT_MAX = 3  # Batches of one query.
_SKIPPED = b"[0]\n"  # As a note, it fails `having` and has no key. No matcher's has a line end.


class Hit(NamedTuple):
    position: int
    span: Span  # The one that has the event.
    note: bytes  # See `pubsub_schemas.link`.
    # If views were asked for: the event's line in the log, and a `view` for `delivery.shown`.
    line: bytes = b""
    view: bytes = b""

    @property
    def is_skipped(self) -> bool:
        """Whether the event keeps killing matchers, so that nobody knows if it matches."""
        return self.note == _SKIPPED


class Matching:
    def __init__(
        self, pool: Pool, router: Router, identity: Identity, request: QueryRequest
    ) -> None:
        self._pool = pool
        self._scheduler, self._expiry = router.scheduler, router.expiry
        self._quarantine = router.dispatcher.quarantine
        self._in_flight = router.dispatcher.in_flight
        self._router = router
        self._org = identity.org
        self._delay_s = request.delay_s
        filters = orjson.Fragment(request.filter), orjson.Fragment(request.having)
        reader = *identity.owner, list(identity.groups), request.by
        self._query = orjson.dumps([*reader, *filters, request.with_erased])

    async def hits(
        self, batches: Batches, with_views: bool = False
    ) -> AsyncGenerator[list[Hit], None]:
        """Yields each batch's hits, in log order, while the next few batches are being matched."""
        in_flight = deque[asyncio.Task[list[Hit]]]()
        try:
            async with aclosing(batches):
                async for spans in batches:
                    in_flight.append(asyncio.create_task(self._match(spans, with_views)))
                    while in_flight and (in_flight[0].done() or len(in_flight) >= _IN_FLIGHT_MAX):
                        yield await in_flight.popleft()
            while in_flight:
                yield await in_flight.popleft()
        finally:
            for task in in_flight:
                if not task.cancel():
                    task.exception()  # Otherwise asyncio would log it as never retrieved.

    async def _match(self, spans: list[Span], with_views: bool) -> list[Hit]:
        """A matcher may end its answer early. The rest of the batch is then sent again."""
        found: list[Hit] = []
        quarantine, in_flight = self._quarantine, self._in_flight
        while spans:
            await self._scheduler.turn(self._org)
            if await in_flight.wait_while_alone():
                continue
            with self._scheduler.timing(self._org):
                batch = whole = MatchBatch(spans)
                if (count := quarantine.safe_count(whole)) < len(whole.events):
                    batch = MatchBatch(whole.split(count)[0])
            if quarantine.is_fatal(batch, self._org):
                found.append(Hit(batch.positions[0], spans[0], _SKIPPED, batch.events[0]))
                answer = Answer(1)
            elif quarantine.must_go_alone(batch):
                async with in_flight.alone():
                    answer = await self._ask(batch, with_views, is_alone=True)
            else:
                answer = await self._ask(batch, with_views, is_alone=False)
            await self._scheduler.turn(self._org)
            with self._scheduler.timing(self._org):
                found += _hits_of(answer, batch, with_views)
                spans = whole.split(answer.events_done)[1]
        return found

    async def _ask(self, batch: MatchBatch, with_views: bool, is_alone: bool) -> Answer:
        if (member := self._pool.choose_one()) is None:
            raise Unavailable("no matcher is ready", "try again shortly", code="no_matcher")
        with self._scheduler.timing(self._org):
            publishers = {span.run.org for span in batch.spans}
            now_ns, expired_ns = self._expiry.times_for(publishers)
            scope = Scope(now_ns=now_ns, expired_ns=expired_ns, delay_s=self._delay_s)
            message = messages.query(self._org, self._query, with_views, batch, scope)
        needs = self._router.needs_of_reader(self._org)
        needs += [Need(Kind.POLICIES, each) for each in publishers]
        revision = self._router.revision()
        self._in_flight.add(request := self._pool.ask([member], message, needs))
        try:
            outcome = await asyncio.shield(request.outcome)
        finally:
            request.cancel()
        if outcome.killed:  # The query may be the cause, so it is not sent on to the next matcher.
            self._quarantine.killed(batch, self._org, is_alone)
            problem = "a matcher was lost while it worked on this query"
            raise Unavailable(problem, "try again shortly", code="no_matcher")
        # If the org has suspended its default entry meanwhile, the matcher may have had that, and
        # not yet the entries of its partners.
        if not outcome.answers or self._router.has_voided(revision, self._org, (), set()):
            return Answer()
        self._quarantine.survived(batch, self._org)
        return outcome.answers[0]


def _hits_of(answer: Answer, batch: MatchBatch, with_views: bool) -> list[Hit]:
    found = []
    for hits in answer.hits:
        for i, view, note in zip(hits.events, hits.views, hits.ids, strict=True):
            line = batch.events[i] if with_views else b""
            shown = line if view == WHOLE else answer.cuts[view]
            span = batch.spans[batch.span_numbers[i]]
            found.append(Hit(batch.positions[i], span, note, line, shown))
    return found
