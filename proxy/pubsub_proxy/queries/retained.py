"""The retained messages for one MQTT subscription.

For each publishing org and topic, that is the last retained publish that the reader now sees with
its topic. If that one is empty, erased or expired, the topic has none. As in any query, a first
step finds positions, and a second gets their views under the rules of that moment.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from functools import partial

from pubsub_policy.audience import audiences_of
from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.base.workers import Workers
from pubsub_proxy.delivery.frames import FRAME_BYTES
from pubsub_proxy.delivery.sink import Delivery
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.indexes.plan import Publisher
from pubsub_proxy.matching.ranges import Ranges, Trimmed
from pubsub_proxy.queries.admission import QueryAdmission
from pubsub_proxy.queries.matching import Matching
from pubsub_proxy.queries.query import QueryContext
from pubsub_proxy.queries.requests import QueryRequest
from pubsub_proxy.queries.retained_search import RetainedSearch, SearchContext, Wanted, Winner
from pubsub_proxy.queries.topic_access import TopicAccess, topic_access
from pubsub_proxy.queries.views import Views, Withdrawn
from pubsub_proxy.state.retained import SEVERAL
from pubsub_schemas.paths import TOPIC_KEY

TOPICS_AT_ONCE = 1000  # In one search. A reader holds no more winners than this.

Orgs = str | Callable[[str], bool]  # One publishing org, or a test for several.


class RetainedReader:
    """Gives them org by org, in the order of their topics. Only messages up to `through` count."""

    def __init__(
        self,
        context: QueryContext,
        admission: QueryAdmission,
        workers: Workers,
        credential: Credential,
        topic_filter: str,
        orgs: Orgs,
        through: int,
        having: str,
    ) -> None:
        _, self._state, self._reader, pool, self._router = context
        self._admission = admission
        self._workers = workers
        self._credential = credential
        self._identity = identity = credential.identity
        self._topic_filter = topic_filter
        log, scheduler = self._reader.log, self._router.scheduler
        request = QueryRequest("[]", 0, 0, None, [], by=TOPIC_KEY, having=having, with_erased=True)
        matching = Matching(pool, self._router, identity, request)
        self._search_context = SearchContext(log, scheduler, matching, identity.org, through)
        self._views = Views(log, self._router, matching, identity, math.inf)
        self._asked = orgs
        # The orgs that are not finished, once they are known. The fields below are of the first.
        self._orgs: deque[str] | None = None
        self._given = ""  # The last topic that has been dealt with.
        self._searched: str | None = ""  # The last that has been searched for. None for all.
        self._winners = deque[Winner]()  # Of the topics between those two.

    async def next(self, count_max: int) -> list[Delivery]:
        """The next few, or none at the end. Write them before any other task can change a rule."""
        if self._orgs is None:
            self._orgs = await self._router.scheduler.run(self._identity.org, self._granting())
        while self._orgs:
            if self._searched is None and not self._winners:
                self._orgs.popleft()
                self._given, self._searched, self._winners = "", "", deque()
                continue
            async with self._admission.turn(self._identity.org):
                deliveries = await self._advance(self._orgs[0], count_max)
            self._state.check_admitted(self._credential)
            if deliveries:
                return deliveries
        return []

    def _granting(self) -> Steps[deque[str]]:
        """Those of the orgs asked for that have retained messages which the reader may see."""
        asked, retaining = self._asked, self._state.retained.by_org
        reach, own, audiences = self._router.reach, self._identity.org, audiences_of(self._identity)
        orgs = retaining.keys() & {asked} if isinstance(asked, str) else filter(asked, [*retaining])
        found = []
        for org in orgs:
            is_granted = reach.grants_any(org, audiences) and not reach.is_suspended(org, own)
            if is_granted or org == own:
                found.append(org)
            yield
        return deque(sorted(found))

    async def _advance(self, org: str, count_max: int) -> list[Delivery]:
        """One admitted step, so that its time limit also ends a page that keeps being withdrawn."""
        payer = self._identity.org
        ranges = Ranges(self._reader, self._router.scheduler, payer, lambda each: each.org == org)
        while True:
            try:
                if not self._winners:
                    await self._search(org, ranges)
                return await self._page(count_max, ranges)
            except (Trimmed, Withdrawn):
                self._winners.clear()
                self._searched = self._given

    async def _search(self, org: str, ranges: Ranges) -> None:
        state, identity = self._state, self._identity
        assert self._searched is not None
        self._given = self._searched
        policies, partner = state.policies(org), state.partner_tables.find(org, identity.org)
        find = partial(topic_access, identity, Publisher(org, (), policies.snapshot(), partner))
        access = await self._workers.run(identity.org, policies.usage.size, find)
        wanted = await self._router.scheduler.run(identity.org, self._wanted(org, access))
        self._searched = next(reversed(wanted)) if len(wanted) == TOPICS_AT_ONCE else None
        search = RetainedSearch(self._search_context, ranges, org, wanted)
        self._winners = deque(await search.winners())

    def _wanted(self, org: str, access: TopicAccess) -> Steps[dict[str, Wanted]]:
        wanted: dict[str, Wanted] = {}
        topics, identity = self._state.retained.by_org.get(org), self._identity
        own = (identity.name, SEVERAL) if org == identity.org else ()
        if topics is None or not (own or access.grants):
            return wanted
        for topic in topics.matching(self._topic_filter, self._given):
            if topic is not None:
                record, sender = topics.last[topic]
                # A sender sees its own messages with no policy.
                earliest_ns = -math.inf if sender in own else (yield from access.earliest_ns(topic))
                if earliest_ns < math.inf:
                    wanted[topic] = Wanted(record, earliest_ns)
                if len(wanted) == TOPICS_AT_ONCE:
                    break
            yield
        return wanted

    async def _page(self, count_max: int, ranges: Ranges) -> list[Delivery]:
        page, size, now_ns = list[Winner](), 0, self._router.read_clock()
        while self._winners and len(page) < count_max and size < FRAME_BYTES:
            if (winner := self._winners.popleft()).void_from_ns > now_ns:
                page.append(winner)
                size += winner.size
        if not page:
            return []
        deliveries = await self._views.of([each.position for each in page], ranges)
        self._given = page[-1].topic
        return deliveries
