"""What indexes select of a real log must give the same answers as all of it does.

Sizes are scaled down, so that a few hundred events make segments, merges and overflows.
"""

import asyncio
import hashlib
import json
import random
import shutil
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, aclosing
from functools import partial

import pytest

from pubsub_policy.access import Context, Envelope, Subscriber, delivery, view_of
from pubsub_policy.audience import audiences_of, parse_audience
from pubsub_policy.partners import Partner, read_partner
from pubsub_policy.policies import normalize, parse_policy
from pubsub_proxy.app.settings import Settings
from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.base.workers import Workers
from pubsub_proxy.delivery.reach import Reach
from pubsub_proxy.indexes import index, indexer, indexing, lookup, pacer, postings, selection
from pubsub_proxy.indexes.indexer import Indexer
from pubsub_proxy.indexes.indexes import Indexes
from pubsub_proxy.indexes.plan import Reader
from pubsub_proxy.indexes.selection import Selector
from pubsub_proxy.log import entries
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.checkpoints import Checkpoint
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.positions import split
from pubsub_proxy.log.reader import LogReader
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.log.store import Room
from pubsub_proxy.matching import batch
from pubsub_proxy.matching.ranges import Candidates, Ranges, Stretch
from pubsub_proxy.state import commands, snapshot
from pubsub_proxy.state.indexes import delete_index, put_index
from pubsub_proxy.state.model import StoredIndex
from pubsub_proxy.state.partners import put_partner
from pubsub_proxy.state.policies import PolicyWrite, put_policy
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.evaluator import values
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filters import Source
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.limits import KIB, UNLIMITED
from pubsub_schemas.meter import UNMETERED
from pubsub_schemas.paths import parse_key
from support import sharing
from support.cases import rule
from support.clock import following
from support.queries import scanned
from support.stores import running

KEYS = LogKeys.generate()
SETTINGS = Settings(retention_bytes=256 * KIB)
PATHS = ["truck", "lat", "load.id", "load.customer", "load.contact"]
ACME = Identity("acme", "x", roles=frozenset({"publish"}))
SHOP = Identity("shop", "x")
READERS = [*sharing.READERS, ACME, ACME]
# Values whose keys are easily got wrong, for a seeded share of the events and filters.
AWKWARD = [2**63, 2**64 + 1, 2**64 + 2, float(2**64), 10**30, 1e30, -0.0, 0, "True", "None", False]
AWKWARD += ["x" * 100, "x" * 101, "*several", "*unindexed", "é\n", "", {}, [], [[7], {"a": 7}]]


@pytest.fixture(autouse=True)
def _scaled_down(monkeypatch):
    for module, name, value in [
        (indexer, "RECENT_MAX", 12),
        (indexer, "_GATHER_S", 0),
        (indexer, "_PAUSE_AFTER_FAULT_S", 0.01),
        (indexing, "_POSTINGS_MAX", 20),
        (batch, "_SPAN_BYTES", 600),
        (index, "FAN_IN", 3),
        (postings, "_VALUES_MAX", 2),
        (postings, "_PINNED_BYTES_MIN", 450),
        (pacer, "_SHARE_MIN", 1),
        (selection, "_FIRST_RECORDS", 2),
        (selection, "CANDIDATES_MAX", 60),
        (lookup, "CANDIDATES_MAX", 60),
    ]:
        monkeypatch.setattr(module, name, value)


class Rig(AsyncExitStack):
    """A log with an indexer, as a proxy has them. `events` is all that the log retains."""

    def __init__(self, folder, events=()):
        super().__init__()
        self.folder, self.events = folder, list(events)

    async def __aenter__(self):
        store = await self.enter_async_context(aclosing(SqliteStore(self.folder / "log.sqlite")))
        self.log = Log(store, KEYS, cache_bytes=20 * KIB)
        self.state, self.scheduler = State(SETTINGS), FairScheduler()
        self.writer = LogWriter(self.log, self.state, following(lambda: 0))
        await self.writer.follower.restore()
        self.indexes = Indexes(self.log, self.state)
        self.indexer = Indexer(self.log, self.state, self.indexes, self.folder / "indexes")
        self.selector = Selector(self.state, self.indexes, self.scheduler, Workers(self.scheduler))
        self.writer.follower.listeners.append(lambda _, changes: self.indexer.follow(changes))
        await self.enter_async_context(running(self.writer.run()))
        self._indexing = await self.enter_async_context(running(self.indexer.run()))
        await asyncio.sleep(0)
        return self

    async def write(self, command, *arguments):
        return (await self.writer.submit(partial(command, *arguments), None))[0]

    async def index(self, org, path):
        await self.write(put_index, Owner(org, "x"), StoredIndex(path, path))

    async def grant(self, org, name, policy):
        normal = normalize({"since": None, **policy}, org, UNLIMITED)
        await self.write(put_policy, Owner(org, "x"), name, PolicyWrite(normal))

    async def publish(self, events, org="acme", to=None):
        lines = "\n".join(json.dumps(each, separators=(",", ":")) for each in events).encode()
        sender, request = Owner(org, "x"), commands.Publication(lines, len(events), to)
        last = await self.write(commands.publish, sender, request)
        envelope = Envelope(sender, self.state.time_ns, to and frozenset(to))
        places = range(last - len(events) + 1, last + 1)
        self.events += [
            (envelope._replace(position=p), e) for p, e in zip(places, events, strict=True)
        ]

    async def trim(self, share):
        log, segments = self.log, self.state.retention.segments
        number, digest, last_event = segments[int(share * (len(segments) - 1))].end
        contents = snapshot.capture(self.state)
        await log.save_checkpoint(Checkpoint(log.head_number, log.head_digest, contents))
        entry = partial(
            entries.Trimmed, org="", name="", digest=digest.hex(), last_event=last_event
        )
        await self.write(lambda _, pending: pending.add(entry(pending.time_ns, number=number)))
        self.events = [each for each in self.events if each[0].position > log.start.position]

    async def until(self, condition):
        while not condition():
            assert not self._indexing.done(), self._indexing.result()
            await asyncio.sleep(0.005)

    async def settle(self):
        def is_settled(each):
            segments, start = each.snapshot.segments, self.log.start.position
            is_saved = len(each.snapshot.recent) < indexer.RECENT_MAX
            is_trimmed = all(segment.coverage.through > start for segment in segments)
            is_merged = not each.to_merge(start)
            return each.through == self.log.head and is_saved and is_trimmed and is_merged

        await self.until(lambda: all(map(is_settled, self.indexes)))

    def files(self):
        return set((self.folder / "indexes").glob("0/*"))

    def rules(self, who):
        policies = [
            parse_policy(json.loads(p.document), org, UNLIMITED, pseudonym_key=bytes(32))
            for org, p in self.state.all_policies()
        ]
        partners = {
            (org, each.id): Partner(org, json.loads(each.document), each.suspended)
            for org, each in self.state.all_partners()
        }
        return policies, Subscriber(who), Context(partners)

    async def selected(self, who, query):
        """The events that a query reads. It checks that they give the right answer."""
        reach, by = Reach(), query.get("by")
        reach.add(self.state.all_policies())
        reach.add_partners(self.state.all_partners())
        reader = Reader(who, [json.dumps(query["filter"])], by)
        plan = await self.selector.plan(reader, reach.granting(who))
        can_reach = reach.test_for(audiences_of(who), [who.org])
        ranges = Ranges(LogReader(self.log, self.scheduler), self.scheduler, who.org, can_reach)
        policies, subscriber, context = rules = self.rules(who)
        after, through = query.get("within") or (self.log.start.position, self.log.head)
        whole = {
            e.position: (e, event) for e, event in self.events if after < e.position <= through
        }
        is_newest_first = bool(by) or query.get("order") == "newest"
        found, met, wanted = [], defaultdict(set), parse_filter(query["filter"])
        async for part in self.selector.walk(plan, Stretch(after, through, is_newest_first), met):
            async for spans in ranges.batches(part):
                matched = batch.MatchBatch(spans)
                assert [json.loads(e) for e in matched.events] == [
                    whole[p][1] for p in matched.positions
                ]
                found += matched.positions[:: -1 if is_newest_first else 1]
                for envelope, event in map(whole.get, matched.positions if by else ()):
                    key = parse_key(by)
                    view = delivery(wanted, policies, subscriber, envelope, event, key, context)
                    shown = values(Source(key), view, envelope.sender) if view else []
                    met[envelope.sender.org].update(postings.keys_of(shown))
        assert found == sorted(set(found), reverse=is_newest_first)
        some = [whole[each] for each in sorted(found)]
        assert scanned(query, some, *rules) == scanned(query, list(whole.values()), *rules)
        return [event for _, event in some]


def in_rig(test):
    def run(tmp_path):
        async def main():
            async with Rig(tmp_path) as rig:
                await test(rig)

        asyncio.run(main())

    return run


async def act(rig, rng):
    org, kind = rng.choice(["acme"] * 3 + ["shop", "port"]), rng.random()
    if kind < 0.86:
        events = [sharing.event(rng) for _ in range(rng.choice([1, 1, 2, 9]))]
        if rng.random() < 0.3:
            events[0]["truck"] = rng.choice([rng.choice(AWKWARD), rng.randrange(100)])
        to = [parse_audience(sharing.group(rng), org)] if rng.random() < 0.1 else None
        await rig.publish(events, org, to)
    elif kind < 0.95:
        await rig.grant(org, f"p{rng.randrange(2)}", sharing.policy(rng))
    else:
        entry = read_partner(sharing.partner(rng) | {"since": None}, UNLIMITED)
        other = rng.choice([each for each in sharing.ORGS if each != org])
        await rig.write(put_partner, Owner(org, "x"), other, entry)


def some_query(rig, rng, who):
    policies, subscriber, context = rig.rules(who)

    def constraint():
        envelope, event = rng.choice(rig.events)
        view = view_of(policies, subscriber, envelope, event, context)
        path = rng.choice(PATHS[:1] + PATHS)
        found = values(Source(parse_key(path)), view.cut(event) if view else event, envelope.sender)
        choices = [
            each for each in [*found, rng.choice(AWKWARD)] if not isinstance(each, dict | list)
        ]
        made = rule(path, rng.choice(["in"] * 9 + ["nin"]), choices or [7])
        if path.startswith("load.") and rng.random() < 0.3:
            return rule("load", "any", [{**made, "key": path.removeprefix("load.")}])
        return made

    one, other = constraint(), constraint()
    lowercase = {**rule("load.customer", "eq", "shop"), "as": "lowercase"}
    shapes = [[], [one, other], [{"or": [[one], [other]]}], [{"not": [one]}], [lowercase]]
    query = {"filter": rng.choice([[one]] * 3 + shapes)}
    if rng.random() < 0.3:
        query["within"] = sorted(each.position for each, _ in rng.sample(rig.events, 2))
    if rng.random() < 0.5:
        return query | {"by": rng.choice(["truck", "truck", "load.id", "eta", "$publisher"])}
    return query | {"order": rng.choice(["oldest", "newest"])}


@pytest.mark.parametrize("seed", range(4))
def test_candidates_give_the_answers_of_a_plain_scan(tmp_path, seed):
    """Across changes of rules and indexes, trims, restarts, and lost files."""

    async def main():
        rng, events, counts = random.Random(seed), [], Counter()
        for _ in range(3):
            async with Rig(tmp_path, events) as rig:
                for org, path in [("shop", "truck"), *(("acme", each) for each in PATHS)]:
                    await rig.index(org, path)
                for _ in range(2):
                    for _ in range(30):
                        await act(rig, rng)
                    if rng.random() < 0.4:
                        await rig.trim(rng.random() / 2)
                    if rng.random() < 0.7:
                        await rig.settle()
                    if rng.random() < 0.3 and (files := rig.files()):
                        rng.choice(sorted(files)).unlink(missing_ok=True)
                    for who in rng.choices(READERS, k=25):
                        counts["read"] += len(await rig.selected(who, some_query(rig, rng, who)))
                        counts["retained"] += len(rig.events)
                await rig.write(delete_index, ACME.owner, rng.choice(PATHS))
                events = rig.events
        assert counts["read"] > 1000

    asyncio.run(main())


async def fill(rig, requests=60):
    """Twenty trucks report in turn. Those with an even number carry shop's goods."""
    for path in "truck", "customer":
        await rig.index("acme", path)
    for n in range(0, 5 * requests, 5):
        trucks = [(n + i) % 20 for i in range(5)]
        await rig.publish([{"truck": t, "customer": ["shop", "mart"][t % 2]} for t in trucks])
    await rig.settle()


ONE_TRUCK = {"filter": [rule("truck", "eq", 4)]}
OWN_GOODS = [{"key": "customer", "op": "eq", "ref": "subscriber.org"}]


@in_rig
async def test_only_the_events_that_are_asked_for_and_granted_are_read(rig):
    await fill(rig)
    await rig.publish([{"n": 1}], "port", ["org:shop"])
    await rig.publish([{"n": 2}], "port")
    await rig.grant("acme", "p", {"group": "*", "filter": OWN_GOODS})
    await rig.settle()
    assert len(await rig.selected(ACME, ONE_TRUCK)) == 15
    assert len(await rig.selected(SHOP, ONE_TRUCK)) == 15 + 1
    assert len(await rig.selected(SHOP, {"filter": [rule("truck", "eq", 5)]})) < 15
    assert len(await rig.selected(SHOP, {"filter": []})) == 150 + 1
    # The last ten records have every truck at least twice.
    assert len(await rig.selected(SHOP, {"filter": [], "by": "truck"})) <= 25
    assert len(await rig.selected(ACME, {"filter": [], "by": "truck"})) <= 50
    assert len(await rig.selected(ACME, {**ONE_TRUCK, "by": "truck"})) <= 2


def test_after_a_restart_large_records_are_read_by_their_pins(tmp_path, monkeypatch):
    monkeypatch.setattr(postings, "_PINNED_BYTES_MIN", 4 * KIB)

    async def main():
        async with Rig(tmp_path) as rig:
            await rig.index("acme", "truck")
            for n in range(70):
                await rig.publish([{"truck": n % 2 * 4, "bulk": "x" * (5000 if n % 4 else 1)}])
            await rig.settle()
        async with Rig(tmp_path, rig.events) as rig:
            await rig.settle()
            large = [each.position for each, event in rig.events if event["truck"]]
            asked, read_each = [], rig.log.store.read_each
            rig.log.store.read_each = lambda *args: asked.extend(args[0]) or read_each(*args)
            assert len(await rig.selected(ACME, ONE_TRUCK)) == 35
            assert len(set(asked)) > 30
            assert set(asked) <= {split(each)[0] for each in large}
            pins = rig.indexes.get(index.PINS).snapshot.pins([*range(100)], UNMETERED)
            assert len(pins) == 52
            for number, pin in pins.items():
                [blob] = await read_each([number], 0)
                assert pin == (blob[-16:], hashlib.sha256(blob).digest())

    asyncio.run(main())


@in_rig
async def test_latest_reads_few_superseded_events_however_long_ago_the_last_came(rig):
    await fill(rig)
    for n in range(45):
        await rig.publish([{"n": n}], "port")
    await rig.settle()
    listed = {"filter": [rule("truck", "in", [0, 5, 10, 15])], "by": "truck"}
    assert len(await rig.selected(ACME, listed)) <= 8


@pytest.mark.parametrize("silent", [1, 30])
def test_latest_finds_the_trucks_that_fell_silent_long_ago(tmp_path, silent):
    async def test(rig):
        for truck in range(20, 20 + silent):
            await rig.publish([{"truck": truck, "customer": "shop"}])
        await fill(rig)
        await rig.grant("acme", "p", {"group": "*", "filter": OWN_GOODS})
        await rig.settle()
        read = await rig.selected(SHOP, {"filter": [], "by": "truck"})
        assert sum(each["truck"] >= 20 for each in read) == silent

    in_rig(test)(tmp_path)


@pytest.mark.parametrize(
    "fields",
    [["customer"], [{"path": "truck", "pseudonym": "t"}], [{"path": "truck", "round": -1}]],
)
def test_an_index_does_not_serve_a_path_that_is_not_shown_whole(tmp_path, fields):
    """Otherwise a query's speed would tell whether a hidden value exists."""

    async def test(rig):
        await fill(rig)
        await rig.grant("acme", "p", {"group": "*", "fields": fields})
        await rig.settle()
        for who in SHOP, Identity("acme", "no-publisher"):
            assert len(await rig.selected(who, ONE_TRUCK)) == 300

    in_rig(test)(tmp_path)


@in_rig
async def test_segments_are_merged_and_go_with_their_events_and_their_definition(rig):
    await fill(rig, 120)
    trucks = rig.indexes.get(index.IndexName("acme", "truck"))
    merges = Counter(each.coverage.merges for each in trucks.snapshot.segments)
    assert max(merges) >= 2
    assert max(merges.values()) < index.FAN_IN
    await rig.trim(0.8)
    await rig.settle()
    kept = sum(len(page) for each in trucks.snapshot.segments for page in each.pages())
    assert kept < 1.5 * len(rig.events)
    for name in "truck", "customer":
        await rig.write(delete_index, ACME.owner, name)
    await rig.until(lambda: not rig.files())


def test_a_restart_takes_up_its_segments_unless_they_are_of_another_history(tmp_path):
    async def main():
        async with Rig(tmp_path) as rig:
            await fill(rig, 20)
        shutil.copytree(tmp_path, copy := tmp_path / "copy", ignore=lambda *_: ["copy", "indexes"])
        async with Rig(tmp_path, early := rig.events) as rig:
            before = rig.files()
            await rig.settle()
            assert before
            assert rig.files() == before
            await fill(rig, 20)
        async with Rig(copy, early) as fork:
            for _ in range(30):
                await fork.publish([{"truck": 99}])
        shutil.rmtree(copy / "indexes")
        shutil.copytree(tmp_path / "indexes", copy / "indexes")
        async with Rig(copy, fork.events) as fork:
            await fork.settle()
            assert len(await fork.selected(ACME, {"filter": [rule("truck", "eq", 99)]})) == 30

    asyncio.run(main())


@in_rig
async def test_a_damaged_segment_is_built_again(rig):
    await fill(rig)
    for file in (damaged := rig.files()):
        file.write_bytes(b"\0" * 100 + file.read_bytes()[100:])
    for _ in range(2):  # For the request index, and then for the truck's.
        await rig.selected(ACME, ONE_TRUCK)
        await rig.settle()
    assert len(await rig.selected(ACME, ONE_TRUCK)) == 15
    assert rig.files() != damaged


@in_rig
async def test_indexes_give_their_space_to_a_log_that_is_short_of_it(rig):
    await fill(rig)
    before, rig.log.store.room = rig.files(), Room.LOW
    rig.indexer.follow([])
    await rig.until(lambda: not rig.files() & before)
    await rig.selected(ACME, ONE_TRUCK)


def test_an_orgs_indexes_take_no_more_space_than_its_events(tmp_path, monkeypatch):
    monkeypatch.setattr(indexer, "_ORG_BYTES_MIN", 0)

    async def test(rig):
        for org in "acme", "shop":
            await rig.index(org, "truck")
        for n in range(30):
            await rig.publish([{"truck": [n, -1]}])
            await rig.publish([{"truck": n, "bulk": "x" * 3000}], "shop")
        greedy, modest = (rig.indexes.get(index.IndexName(o, "truck")) for o in ("acme", "shop"))
        await rig.until(lambda: modest.through == rig.log.head and not greedy.is_ready)
        assert modest.is_ready
        await rig.selected(ACME, ONE_TRUCK)

    in_rig(test)(tmp_path)


def test_a_segment_claims_no_records_that_were_trimmed_before_it_had_them(tmp_path, monkeypatch):
    """A restore brings them back, and the host brings the segment."""
    monkeypatch.setattr(indexer, "RECENT_MAX", 600)
    (live := tmp_path / "live").mkdir()

    async def main():
        async with Rig(live) as rig:
            for _ in range(200):
                await rig.publish([{"truck": n, "bulk": "x" * 100} for n in range(5)])
            async with rig.indexer._pacer._turn:  # The indexer lags.
                await rig.index("acme", "truck")
                shutil.copytree(live, backup := tmp_path / "backup")
                everything = rig.events
                await rig.trim(0.1)
            await rig.settle()
        shutil.copytree(live / "indexes", backup / "indexes")
        async with Rig(backup, everything) as rig:
            await rig.settle()
            assert len(await rig.selected(ACME, ONE_TRUCK)) == 200

    asyncio.run(main())


@in_rig
async def test_a_plan_and_the_request_index_stay_small_whatever_a_publisher_names(rig):
    await rig.index("acme", "truck")
    entry = read_partner({"values": {"v": list(range(10_000))}, "since": None}, UNLIMITED)
    await rig.write(put_partner, ACME.owner, "shop", entry)
    ref = {"key": "truck", "op": "eq", "ref": "partner.v"}
    await rig.grant("acme", "p", {"group": "org:shop", "filter": [ref] * 256})
    await rig.publish([{"n": 1}], "port", ["org:shop", *(f"org:{n}" for n in range(200))])
    await rig.settle()
    assert len(rig.indexes.get(index.REQUESTS).snapshot.recent) == 2
    assert await rig.selected(SHOP, ONE_TRUCK) == [{"n": 1}]
    reach = Reach()
    reach.add(rig.state.all_policies())
    plan = await rig.selector.plan(Reader(SHOP, ["[]"]), reach.granting(SHOP))
    assert sum(len(each.keys) for each in plan.narrowings["acme"].condition.parts) <= 200_000


def test_what_is_no_segment_in_the_folder_stops_nothing(tmp_path):
    (tmp_path / "indexes/0/a folder").mkdir(parents=True)
    (junk := tmp_path / "indexes/0/notes.txt").write_text("not a segment")
    in_rig(fill)(tmp_path)
    assert not junk.exists()


@in_rig
async def test_the_last_batch_of_candidates_is_bounded_too(rig):
    await rig.publish([{}] * (3 * batch.EVENTS_MAX))
    whole = Candidates([rig.log.head_number], [], lambda _: False, {})
    ranges = Ranges(LogReader(rig.log, rig.scheduler), rig.scheduler, "acme", lambda _: True)
    for step in 1, -1:
        stretch = Stretch(rig.log.start.position, rig.log.head, step < 0, whole)
        found = [batch.MatchBatch(spans).positions async for spans in ranges.batches(stretch)]
        assert max(map(len, found)) < 2 * batch.EVENTS_MAX
        assert [at for some in found[::step] for at in some] == [e.position for e, _ in rig.events]
