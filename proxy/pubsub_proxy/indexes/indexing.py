"""One step of the indexer: the postings of the next few records. It does no I/O."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.indexes import postings
from pubsub_proxy.indexes.index import PINS, REQUESTS, Index
from pubsub_proxy.indexes.segment import Page
from pubsub_proxy.log.positions import position_of
from pubsub_proxy.log.records import Record
from pubsub_proxy.matching.batch import spans_of
from pubsub_schemas.paths import parse_path

# A step ends within a record once it has this many, since their sorting cannot be interrupted.
_POSTINGS_MAX = 4000


class Step(NamedTuple):
    through: int
    digest: bytes  # Of the record at `through`.
    read_bytes: int
    recent: dict[Index, Page]  # For each index that it advances, all of its recent postings.


def index_records(records: list[Record], after: int, indexes: list[Index]) -> Steps[Step]:
    """Indexes what follows that position. An index that is further on gets only what it lacks."""
    by_org = defaultdict[str, list[Index]](list)
    for index in indexes:
        by_org[index.name.org].append(index)
    added = defaultdict[Index, list[bytes]](list)
    count = read_bytes = 0
    for record in records:
        through = position_of(record.number)
        for span in spans_of(record, after, lambda request: request.org in by_org, ()):
            if count >= _POSTINGS_MAX:
                through = span.run.position - 1
                break
            for index in by_org[span.run.org]:
                if index.through < span.last:
                    path, hasher = parse_path(index.name.path), index.snapshot.hasher
                    added[index] += (found := postings.of_events(span, path, hasher))
                    count += len(found)
                    yield
        if through < position_of(record.number):
            break
        for index in by_org.get(REQUESTS.org, ()):
            if index.name == PINS:
                added[index] += postings.of_pins(record)
            else:
                added[index] += postings.of_requests(record, index.snapshot.hasher)
        read_bytes += record.size
        yield

    recent = {index: index.snapshot.recent for index in indexes if index.through < through}
    for index in recent.keys() & added.keys():
        new = added[index]
        if index.through > after:
            new = postings.later_than(index.through, new)
        recent[index] = sorted([*recent[index], *new])
        yield
    return Step(through, record.digest, read_bytes, recent)
