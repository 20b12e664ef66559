"""Turns the matchers' answers to a batch into what each stream gets, in log order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial

import orjson

from pubsub_proxy.delivery.last_matches import Keyed
from pubsub_proxy.delivery.shown import split_view
from pubsub_proxy.delivery.sink import Delivery
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.log.cursors import Cursors
from pubsub_proxy.log.messages import Topical, has_topic
from pubsub_proxy.matching import ephemeral
from pubsub_proxy.matching.batch import MatchBatch
from pubsub_proxy.matching.readers import Reader
from pubsub_schemas.link import WHOLE, Answer, Hits, LatestKeys, Run, SameHits
from pubsub_schemas.times import format_time, parse_time

Share = tuple[list[Stream], list[Delivery]]  # Streams that get the same, and what they get.
# Picks what a throttled stream is to get of its matches, given their keys by position.
Sift = Callable[[Stream, list[Delivery], Mapping[int, Keyed]], list[Delivery]]

# An event's position, cursor and org; its envelope for readers outside and inside of that org; and
# whether it has a topic.
_Head = tuple[int, bytes, str, bytes, bytes, bool]

_EPHEMERAL = ephemeral.MARK.encode()


def gather(
    batch: MatchBatch,
    answers: list[Answer],
    done: int,
    readers: Mapping[int, Reader[Stream]],
    cursors: Cursors,
    sift: Sift,
) -> Iterator[Share]:
    """Works through the first `done` events lazily, one reader at a time."""
    parts = (part for answer in answers for part in (answer.hits, answer.same))
    matched = list(set[int]().union(*(each.events for part in parts for each in part)))
    heads, events = _heads(batch, matched, cursors), batch.events

    @cache
    def with_topic(i: int, view: bytes) -> tuple[bytes, bytes, bytes, Topical | None]:
        """The two envelopes, the data and the topic. All readers with that view share them."""
        time_ns = batch.spans[batch.span_numbers[i]].run.time_ns
        member, data, topical = split_view(events[i], view, time_ns)
        return heads[i][3] + member, heads[i][4] + member, data, topical

    def deliveries_of(
        indexes: list[int], views: list[int], ids: list[bytes], own_org: str, cuts: Sequence[bytes]
    ) -> list[Delivery]:
        made: list[Delivery] = []
        for n, i in enumerate(indexes):
            if i < done:
                position, cursor, org, outside, inside, is_topical = heads[i]
                data, topical = events[i] if (view := views[n]) == WHOLE else cuts[view], None
                if is_topical:
                    outside, inside, data, topical = with_topic(i, data)
                envelope = inside if org == own_org else outside
                made.append((position, cursor, org, envelope, ids[n], data, topical))
        return made

    if len(answers) == 1:  # Otherwise a reader may have more hits in another answer.
        for same in answers[0].same:
            no_ids, cuts = [b""] * len(same.events), answers[0].cuts
            without_ids = partial(deliveries_of, same.events, same.views, no_ids, cuts=cuts)
            yield from _of_same(same, readers, without_ids)

    latest: dict[int, list[LatestKeys]] = {}
    for each in (each for answer in answers for each in answer.latest):
        latest.setdefault(each.reader, []).append(each)
    previous, deliveries = None, list[Delivery]()
    for (number, indexes, views, all_ids, all_keys), cuts in _by_reader(answers):
        if (reader := readers.get(number)) is None:
            continue
        # In a wide fan-out most readers get just what the one before did.
        if (grounds := (indexes, views, all_ids, reader.org, cuts)) != previous:
            previous, deliveries = grounds, deliveries_of(*grounds)
        if not deliveries:
            continue
        if reader.by is None and (takers := _takers_of_all(reader, all_ids)):
            yield [*takers], deliveries
        elif reader.by is None:
            yield from _by_subscription(reader, deliveries)
        else:
            keys = {batch.positions[i]: key for i, key in zip(indexes, all_keys, strict=True)}
            keyed = _keyed(batch, latest[number]) if reader.is_throttled else None
            for streams, share in _by_subscription(reader, deliveries):
                yield from _by_key(streams, share, keys, keyed, sift)


def _of_same(
    same: SameHits,
    readers: Mapping[int, Reader[Stream]],
    without_ids: Callable[[str], list[Delivery]],
) -> Iterator[Share]:
    """The readers differ only in their subscription, and in the org that `without_ids` is given."""
    org, own_ids, blank, deliveries = "", b"", list[Delivery](), list[Delivery]()
    for reader, ids in zip(map(readers.get, same.readers), same.ids, strict=True):
        if reader is None:
            continue
        if reader.org != org:
            org, own_ids, blank = reader.org, b"", without_ids(reader.org)
            if not blank:
                return
        if ids != own_ids:
            own_ids, deliveries = ids, []
            for position, cursor, publisher, envelope, _, data, topical in blank:
                deliveries.append((position, cursor, publisher, envelope, ids, data, topical))
        if (stream := reader.sole) is not None and _carries(stream, ids):
            yield [stream], deliveries
        else:
            yield from _by_subscription(reader, deliveries)


def _carries(stream: Stream, subscription_id: bytes) -> bool:
    if stream.selection is None:
        return _EPHEMERAL not in subscription_id
    return subscription_id.decode() in stream.selection


def _heads(batch: MatchBatch, matched: list[int], cursors: Cursors) -> dict[int, _Head]:
    """By index into the batch."""
    positions = [batch.positions[i] for i in matched]
    numbers = [batch.span_numbers[i] for i in matched]
    envelopes = {number: envelopes_of(batch.spans[number].run) for number in set(numbers)}
    encoded = cursors.encode_events(positions, [batch.spans[n].digest for n in numbers])
    rows = zip(matched, positions, encoded, numbers, strict=True)
    lines = batch.events
    return {i: (at, cursor, *envelopes[n], has_topic(lines[i])) for i, at, cursor, n in rows}


def envelopes_of(run: Run) -> tuple[str, bytes, bytes]:
    """The publishing org, and the members of an item for readers outside and inside of that org."""
    members = orjson.dumps({"publisher": run.org, "time": format_time(run.time_ns)})[1:-1]
    return run.org, members, b'%b,"sender":%b' % (members, orjson.dumps(run.name))


def is_published_since(time_ns: int, delivery: Delivery) -> bool:
    return (parse_time(orjson.loads(b"{%b}" % delivery[3])["time"]) or 0) >= time_ns


def _by_reader(answers: list[Answer]) -> Iterator[tuple[Hits, Sequence[bytes]]]:
    """Each reader's hits, and the projected events that they refer to."""
    parts: dict[int, list[tuple[Hits, Sequence[bytes]]]] = {}
    if len(answers) == 1:
        return ((hits, answers[0].cuts) for hits in answers[0].hits)
    for answer in answers:
        for hits in answer.all_hits():
            parts.setdefault(hits.reader, []).append((hits, answer.cuts))
    return (each[0] if len(each) == 1 else _merge(each) for each in parts.values())


def _merge(parts: list[tuple[Hits, Sequence[bytes]]]) -> tuple[Hits, Sequence[bytes]]:
    """Joins the hits of a reader whose subscriptions are spread over several matchers.

    While a partition moves, two matchers may name the same subscription.
    """
    found: dict[int, tuple[int, bytes, int]] = {}  # By event: its view, ids and shard key.
    merged_cuts: list[bytes] = []
    for hits, cuts in parts:
        for n, (i, view, ids) in enumerate(zip(hits.events, hits.views, hits.ids, strict=True)):
            if i in found:
                view, earlier, key = found[i]
                found[i] = view, b" ".join(dict.fromkeys([*earlier.split(), *ids.split()])), key
                continue
            if view != WHOLE:
                merged_cuts.append(cuts[view])
                view = len(merged_cuts) - 1
            found[i] = view, ids, hits.keys[n] if hits.keys else 0
    events = sorted(found)
    views, all_ids, keys = zip(*map(found.__getitem__, events), strict=True)
    return Hits(hits.reader, events, list(views), list(all_ids), list(keys)), merged_cuts


def _takers_of_all(reader: Reader[Stream], all_ids: list[bytes]) -> set[Stream] | None:
    """The streams that get a reader's hits, in the common case that all get them as they are."""
    if not reader.of_one:
        return None if _EPHEMERAL in b"".join(all_ids) else reader.of_all
    if not reader.of_all and all_ids.count(all_ids[0]) == len(all_ids):
        return reader.of_one.get(all_ids[0].decode())
    return None


def _by_subscription(reader: Reader[Stream], deliveries: list[Delivery]) -> Iterator[Share]:
    if reader.of_all and (stored := _of_stored(deliveries)):
        yield list(reader.of_all), stored
    if not reader.of_one:
        return
    found = defaultdict[bytes, list[int]](list)  # By subscription: the indexes of its deliveries.
    for n, delivery in enumerate(deliveries):
        for each in delivery[4].split():
            found[each].append(n)
    names = {each.decode(): each for each in found}
    served: set[Stream] = set()  # A selection may change between two shares.
    for name, each in names.items():
        if not (streams := reader.of_one.get(name, set()) - served):
            continue
        served |= streams
        several = {stream for stream in streams if len(stream.selection or ()) > 1}
        share = [_with_ids(deliveries[n], each) for n in found[each]]
        yield list(streams - several), share
        for stream in several:
            # It costs only the smaller of the two. A selection may be large, and the lane pays.
            selected = set(map(str.encode, names.keys() & (stream.selection or {}).keys()))
            if selected == {each}:
                yield [stream], share
            elif selected:
                united = sorted(set().union(*map(found.__getitem__, selected)))
                yield [stream], [_with_only(deliveries[n], selected) for n in united]


def _of_stored(deliveries: list[Delivery]) -> list[Delivery]:
    """Without the ephemeral subscriptions that the identity's other streams have brought."""
    stored = []
    for delivery in deliveries:
        if _EPHEMERAL not in delivery[4]:
            stored.append(delivery)
        elif ids := [each for each in delivery[4].split() if _EPHEMERAL not in each]:
            stored.append(_with_ids(delivery, b" ".join(ids)))
    return stored


def _with_only(delivery: Delivery, selected: set[bytes]) -> Delivery:
    return _with_ids(delivery, b" ".join(filter(selected.__contains__, delivery[4].split())))


def _with_ids(delivery: Delivery, ids: bytes) -> Delivery:
    return (*delivery[:4], ids, *delivery[5:])


def _keyed(batch: MatchBatch, parts: list[LatestKeys]) -> dict[int, Keyed]:
    """By position. Matchers that have a hit on the same event give it the same keys."""
    return {
        batch.positions[i]: Keyed(batch.spans[batch.span_numbers[i]].run.time_ns, keys)
        for part in parts
        for i, keys in zip(part.events, part.keys, strict=True)
    }


def _by_key(
    streams: Iterable[Stream],
    deliveries: list[Delivery],
    shard_keys: dict[int, int],
    keyed: dict[int, Keyed] | None,
    sift: Sift,
) -> Iterator[Share]:
    for stream in streams:
        share = deliveries
        if stream.shard is not None:
            share = [each for each in share if stream.shard.holds(shard_keys[each[0]])]
        if keyed is not None:
            share = sift(stream, share, keyed)
        # A share with no stream is yielded too, so that the caller can pause between streams.
        yield [stream] if share else [], share
