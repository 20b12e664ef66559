"""Merges the matchers' answers to a batch into what each stream gets, in log order."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import orjson

from pubsub_proxy.delivery.sink import Delivery
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.log.cursors import Cursors
from pubsub_proxy.matching.batch import MatchBatch
from pubsub_proxy.matching.pool import Outcome
from pubsub_proxy.matching.readers import Reader
from pubsub_schemas.link import WHOLE, Run
from pubsub_schemas.times import format_time

# By index into the batch: the matching ids, joined by spaces, and the event as it is shown.
_Matches = dict[int, tuple[bytes, bytes]]


def gather(
    batch: MatchBatch,
    outcome: Outcome,
    done: int,
    readers: Mapping[int, Reader[Stream]],
    cursors: Cursors,
) -> Iterator[tuple[list[Stream], list[Delivery]]]:
    """Streams that get the same, and what they get of the first `done` events."""
    by_reader = _merge(batch, outcome)
    matched = list(set().union(*by_reader.values()))
    marks = [(batch.positions[i], batch.digests[batch.run_numbers[i]]) for i in matched]
    cursor_of = dict(zip(matched, cursors.encode_events(marks), strict=True))
    envelopes = {n: _envelopes(batch.runs[n]) for n in {batch.run_numbers[i] for i in matched}}

    for number, matches in by_reader.items():
        reader = readers.get(number)
        if reader is None:
            continue
        deliveries = []
        for i in sorted(matches):
            if i >= done:
                break
            org, inside, outside = envelopes[batch.run_numbers[i]]
            envelope = inside if org == reader.owner.org else outside
            deliveries.append((batch.positions[i], cursor_of[i], org, envelope, *matches[i]))
        shares = _by_subscription(reader, deliveries)
        if reader.by is None:
            yield from shares
        else:
            keys = _shard_keys(batch, outcome, number)
            for streams, share in shares:
                yield from _by_shard(streams, share, keys)


def _merge(batch: MatchBatch, outcome: Outcome) -> dict[int, _Matches]:
    """A reader's subscriptions are spread over the matchers, but its view is the same in each."""
    by_reader: dict[int, _Matches] = {}
    for answer in outcome.answers:
        for hits in answer.hits:
            matches = by_reader.setdefault(hits.reader, {})
            for i, view, ids in zip(hits.events, hits.views, hits.ids, strict=True):
                if i in matches:
                    ids = matches[i][0] + b" " + ids
                    if outcome.may_repeat:
                        ids = b" ".join(dict.fromkeys(ids.split()))
                    matches[i] = ids, matches[i][1]
                else:
                    matches[i] = ids, batch.events[i] if view == WHOLE else answer.cuts[view]
    return by_reader


def _by_subscription(
    reader: Reader[Stream], deliveries: list[Delivery]
) -> Iterator[tuple[list[Stream], list[Delivery]]]:
    if reader.of_all:
        yield list(reader.of_all), deliveries
    if not reader.of_one:
        return
    shares: dict[bytes, list[Delivery]] = {}
    for position, cursor, org, envelope, ids, data in deliveries:
        for each in ids.split():
            shares.setdefault(each, []).append((position, cursor, org, envelope, each, data))
    for each, share in shares.items():
        if streams := reader.of_one.get(each.decode()):
            yield list(streams), share


def _shard_keys(batch: MatchBatch, outcome: Outcome, reader: int) -> dict[int, int]:
    """By position."""
    found = (hits for answer in outcome.answers for hits in answer.hits if hits.reader == reader)
    pairs = (pair for hits in found for pair in zip(hits.events, hits.keys, strict=True))
    return {batch.positions[i]: key for i, key in pairs}


def _by_shard(
    streams: Collection[Stream], deliveries: list[Delivery], keys: dict[int, int]
) -> Iterator[tuple[list[Stream], list[Delivery]]]:
    for stream in streams:
        assert stream.shard is not None
        if share := [each for each in deliveries if stream.shard.holds(keys[each[0]])]:
            yield [stream], share


def _envelopes(run: Run) -> tuple[str, bytes, bytes]:
    """The publishing org, and the JSON members that those inside and outside of it get."""
    outside = orjson.dumps({"publisher": run.org, "time": format_time(run.time_ns)})[1:-1]
    return run.org, b'%b,"sender":%b' % (outside, orjson.dumps(run.name)), outside
