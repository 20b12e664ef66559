"""An org's register of partners as it has been over time, indexed for the access audit."""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from operator import attrgetter

from pubsub_policy.audience import Audience
from pubsub_policy.partners import Partner
from pubsub_proxy.service.access_audit.history import PartnerVersion
from pubsub_schemas.meter import Meter, metered
from pubsub_schemas.values import Conversion, convert_all, equality_key

PARSED_CHARS_A_STEP = 4

_NEVER_REGISTERED = [PartnerVersion(None, False)]
_INDEX_STEPS = 4

_Index = dict[Hashable, set[str]]  # Orgs, by an `equality_key`.


class PastRegister:
    """Leaves out the versions that ended before `from_ns`. It parses each other one when needed."""

    def __init__(
        self, org: str, versions: Mapping[str, list[PartnerVersion]], from_ns: int, meter: Meter
    ) -> None:
        self._org = org
        self._versions = versions
        self._from_ns = from_ns
        self._meter = meter
        self._parsed: dict[str, Partner] = {}  # By document.
        self._by_value: dict[tuple[str, Conversion | None], _Index] = {}
        self._by_name: dict[Conversion, _Index] = {}

    def unsuspended(
        self, org: str, from_ns: int, until_ns: float
    ) -> Iterator[tuple[Partner | None, int]]:
        """Yields each version of the org's entry in that period, and its first time in it."""
        versions = self._versions.get(org, _NEVER_REGISTERED)
        first = bisect_left(versions, from_ns, key=attrgetter("until_ns"))
        end = bisect_right(versions, until_ns, key=attrgetter("from_ns"))
        for i in metered(range(first, end), self._meter):
            version, first_ns = versions[i], max(from_ns, versions[i].from_ns)
            if not version.suspended:
                yield None if version.document is None else self._parse(version.document), first_ns

    def members(self, audience: Audience) -> list[tuple[float, str]]:
        """The orgs that were ever in it, each with its earliest start, in order of those."""
        return self._members.get(audience, [])

    def listing(self, name: str, conversion: Conversion | None, key: Hashable) -> set[str]:
        """The orgs whose list of that name ever had a value with that key, once converted."""
        if (name, conversion) not in self._by_value:
            index: _Index = {}
            for org, partner in self._entries():
                for each in metered(partner.keys_in(name, conversion, self._meter), self._meter):
                    index.setdefault(each, set()).add(org)
            self._by_value[name, conversion] = index
        return self._by_value[name, conversion].get(key, set())

    def named(self, conversion: Conversion, key: Hashable) -> set[str]:
        """The registered orgs whose own name has that key, once converted."""
        if conversion not in self._by_name:
            index: _Index = {}
            for org in self._versions:
                for converted in convert_all([org], conversion, self._meter):
                    index.setdefault(equality_key(converted), set()).add(org)
            self._by_name[conversion] = index
        return self._by_name[conversion].get(key, set())

    @cached_property
    def _members(self) -> dict[Audience, list[tuple[float, str]]]:
        starts_ns: dict[Audience, dict[str, float]] = {}
        for org, partner in self._entries():
            for audience, start_ns in metered(partner.audiences.items(), self._meter, _INDEX_STEPS):
                by_org = starts_ns.setdefault(audience, {})
                by_org[org] = min(start_ns, by_org.get(org, start_ns))
        return {
            audience: sorted((start_ns, org) for org, start_ns in by_org.items())
            for audience, by_org in starts_ns.items()
        }

    def _entries(self) -> Iterator[tuple[str, Partner]]:
        for org, versions in self._versions.items():
            for version in metered(versions, self._meter):
                if version.document is not None and version.until_ns >= self._from_ns:
                    yield org, self._parse(version.document)

    def _parse(self, document: str) -> Partner:
        if document not in self._parsed:
            self._meter.spend(len(document) // PARSED_CHARS_A_STEP)
            self._parsed[document] = Partner(self._org, json.loads(document), False, self._meter)
        return self._parsed[document]
