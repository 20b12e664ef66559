"""Tells a subscriber what publishers say that they grant it.

A grant is the part of a described policy that its audience may know. A filter, a `where`, and the
names of the policy, its group and its pseudonyms can all say something of the publisher's other
partners, so none of them is in it.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import dropwhile
from operator import itemgetter
from typing import Any, NamedTuple

from pubsub_policy.audience import Audience, audiences_of
from pubsub_policy.partners import is_suspended
from pubsub_policy.pseudonyms import pseudonym
from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.base.workers import Worker
from pubsub_proxy.service.roles import Role
from pubsub_proxy.state.model import StoredPolicy
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Page, first_page
from pubsub_schemas import strict_json
from pubsub_schemas.identity import Identity
from pubsub_schemas.meter import metered, metered_sort
from pubsub_schemas.times import parse_time

# No policy can give its pseudonyms this name, so no event shows the pseudonym of a policy's id.
_ID_PSEUDONYMS = "*grants"
_POLICY_STEPS = 64


class Grant(NamedTuple):
    id: str  # The paging key: the publisher, a slash, and a pseudonym of the policy's id.
    document: str  # JSON

    @property
    def size(self) -> int:
        return len(self.document)


class _Offer(NamedTuple):
    """A publisher's described policies for one audience of the caller's."""

    policies: list[StoredPolicy]
    member_since: str | None  # The time of the first event for which the caller is in the audience.


class Grantee(Role):
    ROLE = "subscribe"

    def grants(self, after: str, limit: int, worker: Worker) -> Page[Grant]:
        """Ordered by publisher. It parses only the policies that the page needs."""
        offers, now_ns = worker.wait(self._offers())
        after_publisher, _, after_key = after.partition("/")
        grants = (
            grant
            for publisher in dropwhile(after_publisher.__gt__, metered_sort(offers, worker))
            for grant in self._grants_of(
                publisher,
                offers[publisher],
                after_key if publisher == after_publisher else "",
                now_ns,
                worker,
            )
        )
        return first_page(grants, limit)

    async def _offers(self) -> tuple[dict[str, list[_Offer]], int]:
        """The offers by publisher, and the time by which streams now judge `expires`."""
        steps = await self._read(lambda state: _find_offers(state, self._credential.identity))
        offers = await self._broker.scheduler.run(self._owner.org, steps)
        return offers, self._broker.router.expiry.now_ns()

    def _grants_of(
        self, publisher: str, offers: list[_Offer], after_key: str, now_ns: int, worker: Worker
    ) -> Iterator[Grant]:
        secret, org = self._broker.log.keys.pseudonym_key(publisher), self._owner.org
        keyed = [
            (key, policy, offer.member_since)
            for offer in offers
            for policy in offer.policies
            if (key := pseudonym(secret, org, _ID_PSEUDONYMS, policy.id, worker)) > after_key
        ]
        in_order = metered_sort(keyed, worker, itemgetter(0))
        for key, policy, member_since in metered(in_order, worker, _POLICY_STEPS):
            terms = strict_json.loads(policy.document, meter=worker)
            expires_ns = parse_time(terms.get("expires"))
            if terms.get("description") and (expires_ns is None or now_ns < expires_ns):
                shown = _for_audience(publisher, terms, member_since)
                yield Grant(f"{publisher}/{key}", strict_json.dumps(shown))


def _find_offers(state: State, caller: Identity) -> Steps[dict[str, list[_Offer]]]:
    """The state may change between steps, so each publisher is looked at within one."""
    index, org = state.grant_index, caller.org
    by_publisher: dict[str, list[Audience]] = {each: [] for each in index.registrars_of(org)}
    for audience in audiences_of(caller):
        for publisher in list(index.publishers_for(audience)):
            by_publisher.setdefault(publisher, []).append(audience)
            yield
    offers = {}
    for publisher, audiences in by_publisher.items():
        yield
        if is_suspended(publisher, org, state.partner_tables.find):
            continue
        if state.is_org_blocked(publisher):
            continue
        starts: dict[Audience, str | None] = dict.fromkeys(audiences)
        if theirs := state.partner_tables.find(publisher, org):
            starts |= theirs.audiences(publisher)
        found = (_Offer(index.policies(publisher, each), at) for each, at in starts.items())
        if some := [offer for offer in found if offer.policies]:
            offers[publisher] = some
    return offers


def _for_audience(
    publisher: str, terms: dict[str, Any], member_since: str | None
) -> dict[str, Any]:
    starts = [each for each in (terms["since"], member_since) if each is not None]
    fields = None
    if "fields" in terms:
        fields = list({tuple(each.values()): each for each in _paths(terms["fields"])}.values())
    return {
        "publisher": publisher,
        "description": terms["description"],
        "since": max(starts, key=lambda each: parse_time(each) or 0, default=None),
        "until": terms.get("until"),
        "expires": terms.get("expires"),
        "delay_s": terms.get("delay_s") or 0,
        "fields": fields,
    }


def _paths(entries: list[Any], prefix: str = "") -> Iterator[dict[str, Any]]:
    """Yields each path that the entries put in view. `prefix` is that of a `where` around them."""
    for entry in entries:
        if isinstance(entry, str):
            yield {"path": prefix + entry, "kind": "where" if prefix else "whole"}
            continue
        path = prefix + entry["path"]
        if "fields" in entry:
            yield from _paths(entry["fields"], f"{path}.")
        elif "round" in entry:
            yield {"path": path, "kind": "round", "round": entry["round"]}
        else:
            yield {"path": path, "kind": "where" if "where" in entry else "pseudonym"}
