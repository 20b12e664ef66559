"""Which policies and subscriptions may have been in force when an event was served or passed over.

The broker decides at one moment, which clients know only to lie within a window. Whatever the
plain evaluator gives for some state of the rules in that window is allowed. What it gives for every
such state is required.
"""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import cache
from itertools import accumulate
from math import inf
from typing import NamedTuple

from chaos.history import Version
from pubsub_policy.access import Envelope, Subscriber, delivery, grants, view_of
from pubsub_policy.audience import parse_audience
from pubsub_policy.policies import normalize, parse_policy
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.limits import Limits

_LIMITS = Limits()
_NONE_YET = Version(None, "", -inf, -inf)


class Window(NamedTuple):
    from_s: float
    to_s: float
    written_after_s: float = -inf  # Until then, the socket had no room for the frame.


class _Slot:
    """The successive versions under one id, each with its parsed form. They never overlap."""

    def __init__(self, versions, parse):
        self.versions = [_NONE_YET, *versions]
        self.values = [each.document and parse(each) for each in self.versions]
        self.creations = list(accumulate(self.versions, _creation))  # The put after each delete.
        self._sent_s = [each.sent_s for each in self.versions]
        self._answered_s = [each.answered_s for each in self.versions]

    def span(self, window):
        """The indexes of those that may have been in force at some time in the window."""
        first = bisect_left(self._answered_s, window.from_s) - 1
        return range(first, bisect_right(self._sent_s, window.to_s))


class Rules:
    def __init__(self, history):
        self.policies, self.subscriptions = defaultdict(list), defaultdict(dict)
        for (org, _), versions in history.policies.items():
            self.policies[org].append(_Slot(versions, lambda each, org=org: _policy(each, org)))
        for (owner, name), versions in history.subscriptions.items():
            self.subscriptions[owner][name] = _Slot(versions, _filter)


class Case:
    """One event, on one connection.

    A reader that stalls has a window of many versions. So states of the policies that give the same
    view count as one, and so do versions of a subscription that have the same filter.
    """

    def __init__(self, rules, connection, event, window):
        self._rules, self._connection, self._event, self._window = rules, connection, event, window
        self._subscriber = Subscriber(connection.stream.identity)
        sender, to = event.request.sender, event.request.to
        audiences = frozenset(parse_audience(group, sender.org) for group in to) or None
        times = dict.fromkeys([event.first_ns, event.last_ns])
        self._envelopes = [Envelope(sender, time_ns, audiences) for time_ns in times]
        self._filters = self._possible_filters()
        self._states = self._possible_states()

    def allows(self, ids, data=None):
        """Whether this delivery is allowed. With no `ids`, whether the event may be skipped."""
        return any(self._gives(policies, ids, data) for policies in self._states)

    def fault_in(self, ids, data):
        """The kind of violation, for a delivery that is not allowed."""
        if any(self._gives(each, ids, data) for each in self._possible_states(with_former=True)):
            return "revoked"
        views = [self._view(policies) for policies in self._states]
        if not any(views):
            return "unentitled"
        if data not in [view.cut(self._event.data) for view in views if view]:
            return "wrong_view"
        return "wrong_subscriptions"

    def was_revoked(self):
        """Whether nothing but the end of a policy keeps the event from the stream."""
        if any(self._view(policies) for policies in self._states):
            return False
        former = self._possible_states(with_former=True)
        return not all(self._gives(policies, (), None) for policies in former)

    def _gives(self, policies, ids, data):
        shard = self._connection.stream.shard
        arguments = self._subscriber, self._envelopes[0], self._event.data, shard and (shard.by,)
        for name, filters in self._filters.items():
            results = (f if f is None else delivery(f, policies, *arguments) for f in filters)
            if (data if name in ids else None) not in results:
                return False
        return len(ids) == len(self._filters.keys() & ids)

    def _view(self, policies):
        return view_of(policies, self._subscriber, self._envelopes[0], self._event.data)

    def _possible_states(self, *, with_former=False):
        """For each set of fields that the org's policies may grant together, some that do."""
        states = {frozenset(): ()}
        # Only frames that were on the socket outlive their policy.
        window = Window(max(self._window.from_s, self._window.written_after_s), self._window.to_s)
        for slot in self._rules.policies[self._event.request.sender.org]:
            indexes = list(slot.span(window))
            if with_former:
                indexes += [i for i in range(max(indexes[0] - 2, 0), indexes[0]) if slot.values[i]]
            granting = [slot.values[i] for i in indexes if self._is_granted_by(slot.values[i])]
            wider = {
                fields | policy.view.fields: (*policies, policy)
                for fields, policies in states.items()
                for policy in granting
            }
            states = wider if len(granting) == len(indexes) else wider | states
        return list(states.values())

    def _is_granted_by(self, policy):
        return policy and all(
            grants(policy, self._subscriber, envelope, self._event.data)
            for envelope in self._envelopes
        )

    def _possible_filters(self):
        """For each subscription of the stream, its filters, and None if it may not apply."""
        stream, choices = self._connection.stream, {}
        for name, slot in self._rules.subscriptions[stream.identity.owner].items():
            if stream.subscription in (None, name):
                filters = (
                    slot.values[i] if started else None
                    for i in slot.span(self._window)
                    for started in self._started(slot.creations[i])
                )
                distinct = {id(each): each for each in filters}.values()
                choices[name] = sorted(distinct, key=lambda each: each is not None)
        return choices

    def _started(self, creation):
        """Whether the event lies after the subscription's start: yes, no, or either."""
        if creation.document is None:
            return [False]
        event = self._event
        if creation.document.get("start") == "earliest" or creation.answered_s < event.earliest_s:
            return [True]
        return [False] if event.latest_s < creation.sent_s else [False, True]


def _creation(so_far, version):
    return so_far if so_far.document and version.document else version


def _policy(version, org):
    normal = normalize({"since": version.since, **version.document}, org, _LIMITS)
    return parse_policy(normal, org, _LIMITS)


def _filter(version):
    return _parse_filter(json.dumps(version.document["filter"]))


@cache
def _parse_filter(text):
    return parse_filter(json.loads(text), _LIMITS, "filter")
