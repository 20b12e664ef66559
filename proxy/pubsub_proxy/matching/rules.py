"""An org's rules, which every matcher has in full: its policies, partners and erasures.

They share one queue of the backlog, so that a matcher gets them in the order of their changes.

For as long as an org is blocked, matchers also hold an erasure of all its events, past and future.
That overrides its policies and its uses of `?to=` alike, in streams and queries.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from pubsub_proxy.matching import messages
from pubsub_proxy.matching.backlog import Kind, Need
from pubsub_proxy.state.model import StoredErasure
from pubsub_proxy.state.state import State

# These set a rule's id apart from those of policies, which have no slash.
PARTNER, ERASURE = "partner/", "erasure/"
ORG_BLOCK = "block/*"  # The matchers know it as the erasure "*", which is no real erasure's id.

_EVERY_EVENT = StoredErasure("*", "[]", through=2**63 - 1)


class Rules:
    def __init__(self, state: State, pseudonym_key: Callable[[str], bytes]) -> None:
        self._state = state
        self._pseudonym_key = pseudonym_key  # Of an org.

    def every_id(self) -> Iterator[tuple[Need, list[str]]]:
        """What to queue for a matcher that has nothing."""
        for org, policies in self._state.policy_tables.items():
            yield Need(Kind.POLICIES, org), list(policies)
        for org, erasures in self._state.erasure_tables.items():
            yield Need(Kind.POLICIES, org), [ERASURE + each for each in erasures]
        for org in self._state.org_blocks():
            yield Need(Kind.POLICIES, org), [ORG_BLOCK]
        for org, partners in self._state.partner_tables.items():
            yield Need(Kind.POLICIES, org), [PARTNER + each for each in partners]
            if suspended := [PARTNER + each.id for each in partners.snapshot() if each.suspended]:
                yield Need(Kind.SUSPENSIONS, org), suspended

    def needs_of_reader(self, org: str) -> list[Need]:
        """What a matcher must have applied before it knows whose events the org has suspended.

        Under a suspended default entry, that follows from which entries exist at all.
        """
        kinds = [Kind.POLICIES] if self._state.suspends_unregistered(org) else []
        return [Need(kind, org) for kind in (Kind.SUSPENSIONS, *kinds)]

    def row(self, org: str, rule_id: str) -> bytes:
        """Says what a matcher should have now under that id."""
        state, name = self._state, rule_id.rpartition("/")[2]
        if rule_id.startswith(PARTNER):
            return messages.partner_row(name, state.partner_tables.find(org, name))
        if rule_id.startswith(ERASURE):
            return messages.erasure_row(name, state.erasure_tables.find(org, name))
        if rule_id == ORG_BLOCK:
            return messages.erasure_row(name, _EVERY_EVENT if state.is_org_blocked(org) else None)
        key = partial(self._pseudonym_key, org)
        return messages.policy_row(name, state.policy_tables.find(org, name), key)
