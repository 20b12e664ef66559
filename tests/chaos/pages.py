"""Checks the pages of queries. Each is checked by itself, since each obeys the rules of its time.

The broker decides on an event between the request for a page and its answer.
"""

from __future__ import annotations

from collections import Counter
from itertools import pairwise
from math import inf

from chaos.case import Case
from chaos.history import Violation
from chaos.rules import Window, parse_constraints
from pubsub_schemas.times import SECOND_NS

# A page may pass over the whole log. Only so many of its events are looked at for what it lacks.
PASSED_MAX = 150

_NAME = "query"  # To `Case`, a query is a subscription of this name.


class Pages:
    def __init__(self, history, timeline, rules, clocks):
        self._history, self._timeline, self._rules, self._clocks = history, timeline, rules, clocks
        self.counts = Counter()

    def check(self, page):
        """Yields violations."""
        self.counts["pages"] += 1
        yield from self._check_form(page)
        for got in page.items:
            for event in self._timeline.between(got.position - 1, got.position):
                yield from self._check_item(page, event, got)
        yield from (self._check_latest if page.query.by else self._check_search)(page)

    def _check_form(self, page):
        query, positions = page.query, [got.position for got in page.items]
        if len(positions) > query.limit or (page.has_next and len(positions) < query.limit):
            yield Violation("wrong_page", f"{page} has {len(positions)} items of {query.limit}")
        if page.has_gap and self._history.retention_bytes is None:
            yield Violation("false_gap", f"{page} has a gap without cause")
        for one, other in pairwise([*filter(None, [page.after]), *positions]):
            if one == other:
                yield Violation("repeated", f"{page} has an event again")
            elif (other < one) != query.is_newest_first:
                yield Violation("reordered", f"{page} goes back")
        if query.by and not query.delay_s:
            if page.previous and page.as_of != page.previous.as_of:
                yield Violation("wrong_page", f"{page} has another cursor than the page before")
            if not page.previous and page.as_of < self._timeline.reached(page.sent_s):
                yield Violation("wrong_page", f"{page} is as of a cursor before an answered event")

    def _check_item(self, page, event, got):
        query = page.query
        case = self._case(page, event, query.filter + query.having)
        if not case.allows([_NAME], got.data):
            kind = case.fault_in([_NAME], got.data).replace("wrong_subscriptions", "unmatched")
            yield Violation(kind, f"{page} has {event} as {sorted(got.data)}")
        if (got.publisher, got.sender) != event.origin_for(query.identity):
            yield Violation("wrong_envelope", f"{page} has {event} with the wrong origin")
        if not query.covers(got.time_ns) or (query.by and got.position > page.as_of):
            yield Violation("unmatched", f"{page} has {event} from outside its range")
        clock_ns = self._clocks.latest_ns(page.proxy, Window(page.sent_s, page.answered_s))
        if query.delay_s and clock_ns < got.time_ns + int(query.delay_s * SECOND_NS):
            yield Violation("early", f"{page} has {event}")
        self.counts[f"{query.kind}_items"] += 1

    def _check_search(self, page):
        query, listed = page.query, {got.position for got in page.items}
        after, through = self._surely_retained_after(page), self._surely_stored_through(page)
        if query.is_newest_first:
            through = min(through, page.after - 1) if page.after else through
            after = max(after, min(listed)) if page.has_next and listed else after
        else:
            after = max(after, page.after or 0)
            through = max(listed) if page.has_next and listed else through
        passed = [
            event
            for event in self._timeline.between(after, through)
            if query.covers(event.first_ns) and query.covers(event.last_ns)
        ]
        for event in passed[:: len(passed) // PASSED_MAX + 1]:
            if not self._case(page, event, query.filter).allows(()):
                self.counts["search_required"] += 1
                if event.position not in listed:
                    yield Violation("lost", f"{page} lacks {event}")

    def _check_latest(self, page):
        """Goes back from the page's cursor, and notes which keys have a later match."""
        query, listed = page.query, {got.position for got in page.items}
        after = max(self._surely_retained_after(page), page.after or 0)
        through = max(listed) if page.has_next and listed else inf
        surely_met, maybe_met = set(), set()
        for event in reversed(self._timeline.between(after, page.as_of)[-PASSED_MAX:]):
            if (key := event.key_at(query.by)) in surely_met:
                if event.position in listed:
                    yield Violation("superseded", f"{page} has {event}")
                continue
            case = self._case(page, event, query.filter)
            is_match = not case.allows(())
            is_last = is_match and key not in maybe_met and event.position <= through
            if is_last and self._is_owed_as_last(page, event):
                self.counts["latest_required"] += 1
                if event.position not in listed:
                    yield Violation("lost", f"{page} lacks {event}")
            if is_match:
                surely_met.add(key)
            if is_match or case.may_match():
                maybe_met.add(key)

    def _is_owed_as_last(self, page, event):
        """For a match that no known event supersedes.

        An event that nobody got may have superseded it. But on a last page without `having`, that
        event or a later one would be an item, and so be known.
        """
        query = page.query
        may_hide = page.has_next or query.having
        if may_hide and self._timeline.may_have_unplaced_after(event, page.answered_s):
            return False
        return not self._case(page, event, query.filter + query.having).allows(())

    def _surely_retained_after(self, page):
        """A position after which retention cannot excuse an absence."""
        query = page.query
        would_tell = query.from_ns is not None or (page.after and not query.is_newest_first)
        if would_tell and not page.has_gap:
            return 0
        by_size = self._timeline.retained_after(page.answered_s)
        return min([by_size, *(got.position - 1 for got in page.items)])

    def _surely_stored_through(self, page):
        """A position that the page's range reaches. That of a delay goes by a proxy's clock."""
        answered = 0 if page.query.delay_s else self._timeline.reached(page.sent_s)
        return max([answered, *(got.position for got in page.items)])

    def _case(self, page, event, constraints):
        window = Window(max(min(event.earliest_s, page.answered_s), page.sent_s), page.answered_s)
        filters = {_NAME: [parse_constraints(constraints)]}
        return Case(self._rules, self._clocks, page.query, event, window, filters)
