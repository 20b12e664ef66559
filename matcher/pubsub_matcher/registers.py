"""Each org's register of partners, indexed so that a batch can go from a tag or a value to orgs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator

from pubsub_matcher.versions import NEVER, Snapshot, Versions
from pubsub_policy.audience import Audience, audience_of_org
from pubsub_policy.partners import Partner
from pubsub_schemas.meter import Meter, metered

_KEY_STEPS = 8


class _Entry:
    def __init__(self, org: str, partner_org: str, partner: Partner) -> None:
        self.org = org
        self.partner_org = partner_org
        self.partner = partner
        self.born = self.died = NEVER

    def index_keys(self) -> Iterator[Hashable]:
        yield from self.partner.audiences
        yield from ((self.org, name, key) for name, key in self.partner.listed())


class Registers:
    """Calls for one org must not be interleaved with each other.

    Partners are found as their orgs' audiences, `org:ORG`, which is how readers are listed. Those
    results count unborn and dead entries too, so only `find` says who is a partner.
    """

    def __init__(self, versions: Versions, meter: Meter) -> None:
        self._versions = versions
        self._meter = meter
        # By the register's org, and the partner's. The lists are replaced, never altered.
        self._entries: dict[str, dict[str, list[_Entry]]] = {}
        # For each tag's audience and each listed value: how many entries of each org have it.
        self._index: dict[Hashable, dict[Audience, int]] = {}

    def find(self, org: str, partner_org: str, snapshot: Snapshot) -> Partner | None:
        register = self._entries.get(org)
        versions = register and register.get(partner_org)
        if not versions:
            return None
        if snapshot.sees(versions[-1]):
            return versions[-1].partner
        return next((each.partner for each in versions if snapshot.sees(each)), None)

    def orgs_in(self, audience: Audience) -> Collection[Audience]:
        return self._index.get(audience, ())

    def orgs_listing(self, org: str, name: str, key: Hashable) -> Collection[Audience]:
        """The partners of `org` whose list of that name has a value with that `equality_key`."""
        return self._index.get((org, name, key), ())

    def put(self, org: str, partner_org: str, partner: Partner) -> None:
        entry, audience = _Entry(org, partner_org, partner), audience_of_org(partner_org)
        for key in metered(entry.index_keys(), self._meter, _KEY_STEPS):
            counts = self._index.setdefault(key, {})
            counts[audience] = counts.get(audience, 0) + 1
        old, register = self._living(org, partner_org), self._entries.setdefault(org, {})
        register[partner_org] = [*register.get(partner_org, ()), entry]
        self._replace(old, entry)

    def remove(self, org: str, partner_org: str) -> None:
        self._replace(self._living(org, partner_org), None)

    def _living(self, org: str, partner_org: str) -> _Entry | None:
        versions = self._entries.get(org, {}).get(partner_org)
        return versions[-1] if versions and versions[-1].died == NEVER else None

    def _replace(self, old: _Entry | None, new: _Entry | None) -> None:
        self._versions.advance(born=new, died=old)
        if old is not None:
            self._versions.retire(old.org, old, self._discard)

    def _discard(self, entry: _Entry) -> None:
        audience = audience_of_org(entry.partner_org)
        for key in metered(entry.index_keys(), self._meter, _KEY_STEPS):
            counts = self._index[key]
            counts[audience] -= 1
            if not counts[audience]:
                del counts[audience]
            if not counts:
                del self._index[key]
        register = self._entries[entry.org]
        if others := [each for each in register[entry.partner_org] if each is not entry]:
            register[entry.partner_org] = others
            return
        del register[entry.partner_org]
        if not register:
            del self._entries[entry.org]
