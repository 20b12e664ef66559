"""Sends queries through any proxy, and keeps making and deleting the indexes that serve them."""

from __future__ import annotations

from collections import deque

from chaos import workload
from chaos.history import Page
from chaos.reader import read_delivery
from pubsub_schemas.times import format_time

_PAUSE_S = 0.25
_REST_MAX_S = 2
_PAGES_MAX = 3
_PATIENCE_S = 12  # Past `max_query_s`. A request that gets no answer is not repeated.


class Inquirer:
    def __init__(self, harness, name, identities):
        self._harness, self._identities, self._random = harness, identities, harness.random(name)
        self._times = deque(maxlen=10)  # Of events, one from the time of each of the last queries.

    async def run(self):
        """It rests after a slow query, so that scans of a long log leave time for the rest."""
        harness, random, rest_s = self._harness, self._random, 0
        while await harness.goes_on_after(rest_s + _PAUSE_S * random.uniform(0.1, 1.9)):
            self._times += list(harness.recent_times)[-1:]
            identity, began_s = random.choice(self._identities), harness.now()
            await self._page_through(workload.query(random, identity, list(self._times)))
            rest_s = min(2 * (harness.now() - began_s), _REST_MAX_S)

    async def _page_through(self, query):
        page, after = None, None
        for _ in range(_PAGES_MAX):
            proxy, sent_s = self._random.choice(self._harness.proxies), self._harness.now()
            if (answer := await self._ask(query, proxy, after)) is None:
                return
            page = self._read(answer, query, proxy, sent_s, page)
            self._harness.history.pages.append(page)
            if (after := answer["next"]) is None or self._harness.ending.is_set():
                return

    async def _ask(self, query, proxy, after):
        """None if there is no answer, or a refusal that a slow broker may give."""
        harness, path = self._harness, f"/v1/events:{query.kind}"
        options = {"json": _body(query, after), "timeout_s": _PATIENCE_S}
        answer = await harness.attempt(query.identity, proxy, "POST", path, **options)
        if answer is not None and answer.status_code not in (200, 413):
            harness.report("wrong_answer", f"{path} of {query.identity.owner.id} got {answer.text}")
        return answer.json() if answer is not None and answer.status_code == 200 else None

    def _read(self, answer, query, proxy, sent_s, previous):
        position = self._harness.position
        items = tuple(read_delivery(each, position(each["cursor"])) for each in answer["items"])
        return Page(
            query,
            proxy,
            sent_s,
            self._harness.now(),
            items,
            has_next=answer["next"] is not None,
            has_gap=answer.get("gap", False),
            as_of=position(answer["cursor"]) if query.by else None,
            previous=previous,
        )


async def keep_indexing(harness, identity, name, paths, pause_s):
    """An index changes no answer, so the checker need not know which of these took effect."""
    random = harness.random(f"{identity.owner.id}/indexes/{name}")
    while True:
        document = {"path": random.choice(paths)} if random.random() < 0.75 else None
        route = "PUT" if document else "DELETE", f"/v1/indexes/{name}"
        proxy, options = random.choice(harness.proxies), {"timeout_s": _PATIENCE_S}
        answer = await harness.attempt(identity, proxy, *route, json=document, **options)
        if answer is not None:
            harness.history.index_changes += 1
            if answer.status_code not in ((200, 201) if document else (204, 404)):
                harness.report("wrong_answer", f"{' '.join(route)} got {answer.text}")
        if not await harness.goes_on_after(pause_s * random.uniform(0.1, 1.9)):
            return


def _body(query, after):
    body = {"filter": query.filter, "limit": query.limit, "delay_s": query.delay_s, "after": after}
    if query.by:
        return body | {"by": query.by, "having": query.having}
    period = {"from": query.from_ns, "until": query.until_ns}
    body |= {name: format_time(time_ns) for name, time_ns in period.items() if time_ns is not None}
    return body | {"order": "newest" if query.is_newest_first else "oldest"}
