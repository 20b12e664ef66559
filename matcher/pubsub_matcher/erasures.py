"""Each org's erasures, indexed by their filters. `pubsub_policy.access.is_erased` defines them."""

from __future__ import annotations

from pubsub_matcher.index import Catalog, Index, Probe, plan
from pubsub_matcher.versions import NEVER, Snapshot, Versions
from pubsub_policy.access import Erasure
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.meter import Meter, metered


class _Entry:
    def __init__(self, erasure: Erasure, catalog: Catalog, meter: Meter) -> None:
        self.org, self.through = erasure.org, erasure.through
        self.alternatives, self.residual = plan(erasure.filter, catalog, meter)
        self.born = self.died = NEVER


class _OrgErasures:
    def __init__(self) -> None:
        self.index: Index[_Entry] = Index()
        self.through = 0  # None of them reaches past this position.


class Erasures:
    """Calls for one org must not be interleaved with each other."""

    def __init__(self, catalog: Catalog, versions: Versions, meter: Meter) -> None:
        self._catalog = catalog
        self._versions = versions
        self._meter = meter
        self._living: dict[tuple[str, str], _Entry] = {}
        self._by_org: dict[str, _OrgErasures] = {}

    def may_hide(self, org: str, position: int) -> bool:
        """Whether any of the org's events from that position on may be erased."""
        return org in self._by_org and position <= self._by_org[org].through

    def hides(self, probe: Probe, position: int, snapshot: Snapshot) -> bool:
        sender, meter = probe.envelope.sender, self._meter
        if not self.may_hide(sender.org, position):
            return False
        found = self._by_org[sender.org].index.search([probe], meter)
        return any(
            position <= entry.through
            and snapshot.sees(entry)
            and matches(entry.residual, probe.event, Parties(sender, sender), meter)
            for _, entry in metered(found, meter)
        )

    def put(self, erasure_id: str, erasure: Erasure) -> None:
        entry = _Entry(erasure, self._catalog, self._meter)
        if entry.alternatives:  # Otherwise its filter can match nothing.
            of_org = self._by_org.setdefault(erasure.org, _OrgErasures())
            of_org.through = max(of_org.through, erasure.through)
            of_org.index.add(entry, entry.alternatives, self._meter)
        self._replace(erasure.org, erasure_id, entry if entry.alternatives else None)

    def remove(self, org: str, erasure_id: str) -> None:
        self._replace(org, erasure_id, None)

    def _replace(self, org: str, erasure_id: str, new: _Entry | None) -> None:
        old = self._living.pop((org, erasure_id), None)
        if new is not None:
            self._living[org, erasure_id] = new
        self._versions.advance(born=new, died=old)
        if old is not None:
            self._versions.retire(org, old, self._discard)

    def _discard(self, entry: _Entry) -> None:
        index = self._by_org[entry.org].index
        index.remove(entry, entry.alternatives, self._meter)
        if not index.size:
            del self._by_org[entry.org]
