"""What one connection or page may, and must, get of one event.

The broker decides at one moment, which clients know only to lie within a window. Whatever the
plain evaluator gives for some state of the rules in that window is allowed. What it gives for every
such state is required.
"""

from __future__ import annotations

from copy import copy
from itertools import product
from math import inf
from typing import NamedTuple

from chaos.rules import Window
from pubsub_policy.access import (
    Context,
    Envelope,
    Subscriber,
    counts,
    delivery,
    grants,
    is_erased,
    view_of,
)
from pubsub_policy.audience import parse_audience
from pubsub_policy.partners import DEFAULT_ENTRY

# For each thing that can keep an event from a stream, the violation if the broker ignores it.
BARS = {
    "erased": "erased",
    "suspended_by_publisher": "suspended",
    "suspended_by_subscriber": "suspended",
    "expired": "expired",
    "too_recent": "undelayed",
    "revoked": "revoked",
    "untagged": "revoked",
}


class State(NamedTuple):
    policies: tuple  # Only those that grant the event.
    envelope: Envelope
    context: Context


class _Choices(NamedTuple):
    """The values that each part of a state may have had."""

    policies: list[list]  # For each id.
    publishers_entries: list  # The publisher's entry for the subscriber's org.
    subscribers_entries: list  # And the other way round.
    erasures: list[list]
    now_ns: tuple[float, float]  # The earliest and the latest time by which `expires` was judged.
    delay_s: float


class Case:
    """A reader that stalls has a window of many versions.

    So states of the policies that give the same view count as one, and so do versions of a
    subscription that have the same filter.
    """

    def __init__(self, rules, clocks, stream, event, window, filters=None):
        """`stream` may be a query, with `filters` in place of what `Rules.filters` gives."""
        self._rules, self._event = rules, event
        self._subscriber, self._by = Subscriber(stream.identity), stream.by and (stream.by,)
        self._orgs = org, subscribers_org = event.request.sender.org, stream.identity.org
        self._filters = filters or rules.filters(stream, window, event)
        # Only frames that were on the socket outlive the rules that granted them.
        self._window = window = Window(max(window.from_s, window.written_after_s), window.to_s)
        policies = rules.policies(org, window)
        self._envelopes = _possible_envelopes(event, policies)
        self._choices = _Choices(
            policies,
            rules.entries(org, subscribers_org, window, event),
            _by_suspension(_incoming_entries(rules, subscribers_org, org, window, event)),
            self._by_effect(rules.erasures(window, event)),
            clocks.expiry_range_ns(window, event),
            stream.delay_s,
        )

    def allows(self, ids, data=None):
        """Whether this delivery is allowed. With no `ids`, whether the event may be skipped."""
        return self.state_that_gives(ids, data) is not None

    def may_match(self):
        """Whether any delivery is allowed."""
        filters = [
            each for choices in self._filters.values() for each in choices if each is not None
        ]
        return any(
            self._delivery(each, state) is not None
            for state in self._states(self._choices)
            for each in filters
        )

    def state_that_gives(self, ids, data, choices=None):
        states = self._states(choices or self._choices)
        return next((state for state in states if self._gives(state, ids, data)), None)

    def fault_in(self, ids, data):
        """The kind of violation, for a delivery that is not allowed."""
        for bar, choices in self._without_each_bar():
            if self.state_that_gives(ids, data, choices):
                return BARS[bar]
        views = [self._view(state) for state in self._states(self._choices)]
        if not any(views):
            return "unentitled"
        if data not in [view.cut(self._event.data) for view in views if view]:
            return "wrong_view"
        return "wrong_subscriptions"

    def sole_bars(self):
        """Those of `BARS` that surely keep the event from the stream, and without help."""
        if any(map(self._view, self._states(self._choices))):
            return []
        return [
            bar
            for bar, choices in self._without_each_bar()
            if not all(self._gives(state, (), None) for state in self._states(choices))
        ]

    def _without_each_bar(self):
        """Yields each of `BARS` that is present, with the choices as they would be without it."""
        rules, window, choices = self._rules, self._window, self._choices
        policies = [policy for each in choices.policies for policy in each if policy]
        if choices.erasures != [[]]:
            yield "erased", choices._replace(erasures=[[]])
        if is_suspended := any(each and each.suspended for each in choices.publishers_entries):
            resumed = list(map(_resumed, choices.publishers_entries))
            yield "suspended_by_publisher", choices._replace(publishers_entries=resumed)
        if choices.subscribers_entries != [None]:
            yield "suspended_by_subscriber", choices._replace(subscribers_entries=[None])
        if any(policy.expires_ns is not None for policy in policies):
            yield "expired", choices._replace(now_ns=(-inf, choices.now_ns[1]))
        if any(policy.delay_s > choices.delay_s for policy in policies):
            yield "too_recent", choices._replace(delay_s=inf)
        former = rules.policies(self._orgs[0], window, with_former=True)
        yield "revoked", choices._replace(policies=former)
        former = rules.entries(*self._orgs, window, self._event, with_former=True)
        if former != choices.publishers_entries and not is_suspended:
            yield "untagged", choices._replace(publishers_entries=former)

    def _gives(self, state, ids, data):
        for name, filters in self._filters.items():
            results = (f if f is None else self._delivery(f, state) for f in filters)
            if (data if name in ids else None) not in results:
                return False
        return len(ids) == len(self._filters.keys() & ids)

    def _delivery(self, constraints, state):
        (policies, envelope, context), data = state, self._event.data
        return delivery(constraints, policies, self._subscriber, envelope, data, self._by, context)

    def _view(self, state):
        policies, envelope, context = state
        return view_of(policies, self._subscriber, envelope, self._event.data, context)

    def _states(self, choices):
        entries = product(choices.publishers_entries, choices.subscribers_entries)
        for pair, erasures, envelope in product(entries, choices.erasures, self._envelopes):
            keys = self._orgs, self._orgs[::-1]
            partners = {key: entry for key, entry in zip(keys, pair, strict=True) if entry}
            context = Context(partners, erasures, choices.now_ns[0], choices.delay_s)
            if erasures or any(each.suspended for each in partners.values()):
                yield State(_any_of_each(choices.policies), envelope, context)  # None can matter.
            else:
                for policies in self._granting_sets(choices, envelope, context):
                    yield State(policies, envelope, context)

    def _granting_sets(self, choices, envelope, context):
        """For each set of `fields` that the org's policies may grant together, some that do."""
        sets, arguments = {frozenset(): ()}, (self._subscriber, envelope, self._event.data, context)
        for versions in choices.policies:
            granting = [each for each in versions if each and grants(each, *arguments)]
            lasting = [each for each in granting if counts(each, choices.now_ns[1], inf)]
            wider = {
                entries.union(policy.view.entries()): (*policies, policy)
                for entries, policies in sets.items()
                for policy in granting
            }
            sets = wider if len(lasting) == len(versions) else sets | wider
        return sets.values()

    def _by_effect(self, erasure_lists):
        """One list that hides the event if any does, and an empty one if any does not."""
        envelope, data = self._envelopes[0], self._event.data
        by_effect = {is_erased(each, envelope, data): each for each in erasure_lists}
        return [each if hides else [] for hides, each in by_effect.items()]


def _possible_envelopes(event, policies):
    """There are several only if no stream got any of its request, and so its time is unknown."""
    periods = [(policy.since_ns, policy.until_ns) for each in policies for policy in each if policy]
    edges_ns = {edge_ns or 0 for period in periods for edge_ns in period}
    between = [each for each in edges_ns if event.first_ns < each < event.last_ns]
    sender, to = event.request.sender, event.request.to
    audiences = frozenset(parse_audience(group, sender.org) for group in to) or None
    times_ns = dict.fromkeys([event.first_ns, *between, event.last_ns])
    return [Envelope(sender, time_ns, audiences, event.position) for time_ns in times_ns]


def _any_of_each(policies):
    return tuple(filter(None, (versions[0] for versions in policies)))


def _incoming_entries(rules, reader, publisher, window, event):
    """The reader's entries for the publisher, with its default entries where it may have none."""
    entries = rules.entries(reader, publisher, window, event)
    if None in entries and reader != publisher:
        return [*filter(None, entries), *rules.entries(reader, DEFAULT_ENTRY, window, event)]
    return entries


def _by_suspension(entries):
    """Of the subscriber's entry for the publisher, nothing counts but whether it is suspended."""
    by_flag = {bool(each and each.suspended): each for each in entries}
    return [each if suspended else None for suspended, each in by_flag.items()]


def _resumed(entry):
    if entry := copy(entry):
        entry.suspended = False
    return entry
