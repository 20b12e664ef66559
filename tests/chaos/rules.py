"""Which rules may have been in force within a window of time, as far as clients can tell."""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import cache
from itertools import accumulate
from math import inf
from typing import NamedTuple

from chaos.history import Version
from pubsub_policy import partners
from pubsub_policy.access import Erasure
from pubsub_policy.policies import normalize, parse_policy
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.limits import Limits

# Each try of an erasure is a new one, which hides the events up to its own place in the log. A try
# that got no answer may still land this long after a later try's, since no fault lasts longer.
LATE_TRY_S = 15

_LIMITS = Limits()
_NONE_YET = Version(None, "", -inf, -inf)
_AFTER_ALL_NS = 2**63


class Window(NamedTuple):
    from_s: float
    to_s: float
    written_after_s: float = -inf  # Until then, the socket had no room for the frame.


class _Slot:
    """The successive versions under one id, each with its parsed form. They never overlap."""

    def __init__(self, versions, parse):
        self.versions = [_NONE_YET, *versions]
        self.values = [None if each.document is None else parse(each) for each in self.versions]
        self.creations = list(accumulate(self.versions, _creation))  # The put after each delete.
        self._sent_s = [each.sent_s for each in self.versions]
        self._answered_s = [each.answered_s for each in self.versions]

    def span(self, window, *, with_former=False):
        """The indexes of those that may have been in force at some time in the window.

        `with_former` adds the last two that had ended before it, unless they are deletes.
        """
        first = bisect_left(self._answered_s, window.from_s) - 1
        former = range(max(first - 2, 0), first) if with_former else ()
        current = range(first, bisect_right(self._sent_s, window.to_s))
        return [*current, *(i for i in former if self.values[i])]


class _PartnerSlot(_Slot):
    """One org's entry for another.

    Clients never learn the start that the broker gave a tag or value. So the index of the version
    that added it stands for its start, until it is known which versions preceded an event.
    """

    def __init__(self, org, versions):
        super().__init__(versions, lambda each: partners.read_partner(each.document, _LIMITS))
        self._org, self._stored, self.suspended = org, [], []
        stored, suspended = None, False
        for i, request in enumerate(self.values):
            stored = request and partners.updated(stored, request, now_ns=i)
            if request is None or request.suspended is not None:
                suspended = bool(request and request.suspended)
            self._stored.append(stored)
            self.suspended.append(suspended)
        self._entry = cache(self._make_entry)

    def entries(self, window, event, *, with_former=False):
        """Each form that the entry may have had for the event. None stands for no entry."""
        preceding = self.span(Window(event.earliest_s, event.latest_s))
        forms = (
            self._entry(i, min(i, last))
            for i in self.span(window, with_former=with_former)
            for last in preceding
        )
        return list(dict.fromkeys(forms))

    def _make_entry(self, index, last_preceding):
        def start_ns(added_by):
            return None if added_by <= last_preceding else _AFTER_ALL_NS

        if (stored := self._stored[index]) is None:
            return None
        dated = partners.redated(stored, start_ns)
        return partners.Partner(self._org, dated, self.suspended[index])


class Rules:
    def __init__(self, history):
        self._policies, self._subscriptions = defaultdict(list), defaultdict(dict)
        for (org, _), versions in history.policies.items():
            key = history.pseudonym_keys.get(org)
            self._policies[org].append(_Slot(versions, lambda v, o=org, k=key: _policy(v, o, k)))
        for (owner, name), versions in history.subscriptions.items():
            self._subscriptions[owner][name] = _Slot(versions, _filter)
        self._partners = {
            pair: _PartnerSlot(pair[0], each) for pair, each in history.partners.items()
        }
        self._erasures = history.erasures

    def policies(self, org, window, *, with_former=False):
        """For each id, the policies that it may have had, and None if it may have had none."""
        return [
            [slot.values[i] for i in slot.span(window, with_former=with_former)]
            for slot in self._policies[org]
        ]

    def entries(self, org, partner_org, window, event, *, with_former=False):
        slot = self._partners.get((org, partner_org))
        return slot.entries(window, event, with_former=with_former) if slot else [None]

    def erasures(self, window, event):
        """Those that surely reached the event throughout the window, and all that may have."""
        org, sure, possible = event.request.sender.org, [], []
        versions = self._erasures.get(org, [])
        first = bisect_left(versions, event.earliest_s - LATE_TRY_S, key=lambda v: v.answered_s)
        for version in versions[
            first : bisect_right(versions, window.to_s, key=lambda v: v.sent_s)
        ]:
            if event.earliest_s <= version.answered_s + LATE_TRY_S * version.was_repeated:
                possible.append(Erasure(org, _filter(version), event.position))
                if event.latest_s < version.sent_s and version.answered_s < window.from_s:
                    sure.append(possible[-1])
        return sure, possible

    def filters(self, stream, window, event):
        """For each subscription of the stream, its filters, and None if it may not apply."""
        choices = {}
        for name, slot in self._subscriptions[stream.identity.owner].items():
            if stream.subscription in (None, name):
                filters = (
                    slot.values[i] if started else None
                    for i in slot.span(window)
                    for started in _started(slot.creations[i], event)
                )
                distinct = {id(each): each for each in filters}.values()
                choices[name] = sorted(distinct, key=lambda each: each is not None)
        return choices


def _started(creation, event):
    """Whether the event lies after the subscription's start: yes, no, or either."""
    if creation.document is None:
        return [False]
    if creation.document.get("start") == "earliest" or creation.answered_s < event.earliest_s:
        return [True]
    return [False] if event.latest_s < creation.sent_s else [False, True]


def _creation(so_far, version):
    return so_far if so_far.document and version.document else version


def _policy(version, org, pseudonym_key):
    normal = normalize({"since": version.since, **version.document}, org, _LIMITS)
    return parse_policy(normal, org, _LIMITS, pseudonym_key=pseudonym_key)


def _filter(version):
    return parse_constraints(version.document["filter"])


def parse_constraints(constraints):
    return _parse_filter(json.dumps(constraints))


@cache
def _parse_filter(text):
    return parse_filter(json.loads(text), _LIMITS, "filter")
