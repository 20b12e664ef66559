"""Walks a range of the log for one reader, and says of each stretch what must be read of it.

Stretches grow as the walk goes on. So a reader that soon has enough has looked up little, and one
that goes through the whole log takes few steps.

`latest` needs no event of a key that it has met, but lookups learn of those only between stretches.
So a stretch is cut to as many records with candidates as all before it had. Once one has no new
key, the rest of the log is likely to have none either, and is tried in one step.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping, Set
from functools import partial
from typing import NamedTuple

from pubsub_policy.audience import audiences_of
from pubsub_proxy.base.scheduler import FairScheduler, Steps
from pubsub_proxy.base.workers import Workers
from pubsub_proxy.indexes.index import PINS, REQUESTS, IndexName, Snapshot
from pubsub_proxy.indexes.indexes import Indexes
from pubsub_proxy.indexes.lookup import CANDIDATES_MAX, Lookup
from pubsub_proxy.indexes.plan import Narrowing, Publisher, Reader, narrowings
from pubsub_proxy.indexes.postings import audience_key, publisher_key
from pubsub_proxy.indexes.segment import Unreadable
from pubsub_proxy.log.entries import Published
from pubsub_proxy.log.positions import next_record, position_of, split
from pubsub_proxy.matching.ranges import Candidates, Stretch
from pubsub_proxy.state.state import State
from pubsub_schemas.limits import KIB
from pubsub_schemas.meter import Meter, metered_sort

_FIRST_RECORDS = 64
_GROWTH = 4
_WORK_BYTES = 16 * KIB  # Stands for the size of a worker's input: too much to run on the loop.

Met = Mapping[str, Set[str]]  # By publishing org; see `Lookup`.


class Plan(NamedTuple):
    org: str  # The reader's.
    narrowings: dict[str, Narrowing]
    request_keys: list[str]  # For the reader's events that no narrowing finds.

    def is_narrowed(self, request: Published) -> bool:
        return request.org in self.narrowings and (request.to is None or request.org == self.org)


class Selector:
    def __init__(
        self, state: State, indexes: Indexes, scheduler: FairScheduler, workers: Workers
    ) -> None:
        self._scheduler = scheduler
        self._state = state
        self._indexes = indexes
        self._workers = workers

    @property
    def has_indexes(self) -> bool:
        return self._indexes.is_ready(REQUESTS)

    async def plan(self, reader: Reader, find_granting: Steps[set[str]]) -> Plan | None:
        """None if no index is of use. The steps find the orgs that may grant it anything."""
        if not self.has_indexes:
            return None
        state, org = self._state, reader.identity.org
        granting = await self._scheduler.run(org, find_granting)
        publishers = [
            Publisher(
                each, paths, state.policies(each).snapshot(), state.partner_tables.find(each, org)
            )
            for each in self._indexes.by_org.keys() & {org, *granting} - {REQUESTS.org}
            if (paths := self._indexes.ready_paths(each))
        ]
        if not publishers:
            return None
        found = await self._workers.run(org, _WORK_BYTES, partial(narrowings, reader, publishers))
        keys = [publisher_key(each) for each in {org, *granting} - found.keys()]
        keys += map(audience_key, audiences_of(reader.identity))
        return Plan(org, found, keys) if found else None

    def covered(self, plan: Plan | None) -> int:
        """The end of the last record that the request index, and all of the plan's, have."""
        return _covered(self._snapshots(plan))

    async def walk(
        self, plan: Plan | None, whole: Stretch, met: Met | None = None
    ) -> AsyncGenerator[Stretch, None]:
        """Yields the parts of the stretch, in its order. `met` may grow between two of them."""
        rest, records, proposed, has_tried_rest = whole, _FIRST_RECORDS, 0, False
        while plan is not None and rest.after < rest.through:
            snapshots = self._snapshots(plan)
            if (covered := _covered(snapshots)) <= rest.after:
                break
            if rest.is_newest_first and covered < rest.through:
                yield rest._replace(after=covered)
                rest = rest._replace(through=covered)
                continue
            part = _first_records(rest._replace(through=min(covered, rest.through)), records)
            is_latest = met is not None and rest.is_newest_first
            records_max = max(_FIRST_RECORDS, proposed) if is_latest else None
            find = partial(_with_candidates, plan, snapshots, part, met or {}, records_max)
            try:
                part = await self._workers.run(plan.org, _WORK_BYTES, find)
            except Unreadable as fault:
                self._indexes.discard(fault.file)
                continue
            candidates = part.candidates
            if candidates is None and records > _FIRST_RECORDS and _has_conditions(plan):
                records //= _GROWTH
                continue
            yield part
            if rest.is_newest_first:
                rest = rest._replace(through=part.after)
            else:
                rest = rest._replace(after=part.through)
            records, count = _length(part), len(candidates.records) if candidates else 0
            proposed += count
            if count == records_max:  # A longer stretch would only be cut again.
                records = records * proposed // count
            elif met and candidates and not count and not has_tried_rest and _has_conditions(plan):
                records, has_tried_rest = _length(rest), True
            elif candidates is None or len(candidates.positions) < CANDIDATES_MAX // _GROWTH:
                records *= _GROWTH
        if rest.after < rest.through:
            yield rest

    def _snapshots(self, plan: Plan | None) -> dict[IndexName, Snapshot]:
        """Empty if any of its indexes has been deleted."""
        by_org = plan.narrowings if plan else {}
        names = [IndexName(org, path) for org, each in by_org.items() for path in each.paths]
        found = {name: self._indexes.get(name) for name in [REQUESTS, PINS, *names]}
        snapshots = {name: index.snapshot for name, index in found.items() if index is not None}
        return snapshots if len(snapshots) == len(found) else {}


def _covered(snapshots: Mapping[IndexName, Snapshot]) -> int:
    through = min((each.through for name, each in snapshots.items() if name != PINS), default=0)
    return position_of(next_record(through) - 1)


def _first_records(stretch: Stretch, count: int) -> Stretch:
    if stretch.is_newest_first:
        after = position_of(split(stretch.through)[0] - count)
        return stretch._replace(after=max(stretch.after, after))
    through = position_of(next_record(stretch.after) + count - 1)
    return stretch._replace(through=min(stretch.through, through))


def _length(stretch: Stretch) -> int:
    """In records."""
    return max(1, split(stretch.through)[0] - split(stretch.after)[0])


def _has_conditions(plan: Plan) -> bool:
    """A lookup without one reads whole segments, so that a shorter stretch would cost no less."""
    return all(each.condition is not None for each in plan.narrowings.values())


def _with_candidates(
    plan: Plan,
    snapshots: Mapping[IndexName, Snapshot],
    part: Stretch,
    met: Met,
    records_max: int | None,
    meter: Meter,
) -> Stretch:
    """It gets none if there are too many. It is cut to the last `records_max` records with any."""
    last_record = position_of(split(part.through)[0])
    requests = snapshots[REQUESTS].having(
        plan.request_keys, part.after, last_record, CANDIDATES_MAX, meter
    )
    if requests is None:
        return part
    positions = set[int]()
    for org, narrowing in plan.narrowings.items():
        indexes = {path: snapshots[IndexName(org, path)] for path in narrowing.paths}
        bounds = part.after, part.through
        found = Lookup(narrowing, indexes, met.get(org, set()), bounds, meter).candidates()
        if found is None or len(positions) > CANDIDATES_MAX:
            return part
        positions |= found
    records = metered_sort({split(each)[0] for each in positions | requests}, meter)
    if records_max is not None and len(records) > records_max:
        records = records[-records_max:]
        part = part._replace(after=position_of(records[0] - 1))
        positions = {each for each in positions if each > part.after}
    pins = snapshots[PINS].pins(records, meter)
    candidates = Candidates(records, metered_sort(positions, meter), plan.is_narrowed, pins)
    return part._replace(candidates=candidates)
