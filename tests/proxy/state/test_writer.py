import asyncio
import json
import time
from contextlib import aclosing
from functools import partial
from unittest.mock import AsyncMock

import pytest

from pubsub_proxy.app.settings import Settings
from pubsub_proxy.delivery.consumers import Acks
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.cursors import Mark
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.log.store import StoreFailed
from pubsub_proxy.state import commands
from pubsub_proxy.state.dedup import KEEP_ALL_NS, KEEP_LATEST_NS, DedupEntry, DedupTable
from pubsub_proxy.state.model import CONSUMER, Lease
from pubsub_proxy.state.policies import PolicyWrite, delete_policy, put_policy
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import KeyReused, OverQuota, Unauthenticated, Unavailable
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.requests import SubscriptionRequest
from pubsub_schemas.times import parse_time
from support.cases import rule
from support.clock import following

KEYS = LogKeys.generate()
TRUCK = Owner("acme", "truck")
CREDENTIAL = Credential(Identity(*TRUCK), 0, 2e9)


class Writer:
    def __init__(self, store, limits, clock_ns):
        self.store, self.log, self.state = store, Log(store, KEYS), State(limits)
        self.log_writer = LogWriter(self.log, self.state, following(clock_ns))
        self.task = asyncio.create_task(self.log_writer.run())

    async def submit(self, *all_commands):
        """All at once. Gives each one's result or error."""
        pending = [self.log_writer.submit(command, CREDENTIAL) for command in all_commands]
        outcomes = await asyncio.gather(*pending, return_exceptions=True)
        return [each if isinstance(each, Exception) else each[0] for each in outcomes]


@pytest.fixture
def with_writers(tmp_path):
    def run(test, count=1, clock_ns=time.time_ns, **limits):
        async def main():
            async with aclosing(SqliteStore(tmp_path / "log.sqlite")) as store:
                await test(*(Writer(store, Settings(**limits), clock_ns) for _ in range(count)))

        asyncio.run(main())

    return run


@pytest.fixture
def queue_max(monkeypatch):
    monkeypatch.setattr("pubsub_proxy.state.writer.QUEUE_MAX", 20)
    return 20


def publish(key=None, fingerprint="same"):
    return partial(commands.publish, TRUCK, commands.Publication(b"{}", 1, None, key, fingerprint))


def grant(**more):
    return partial(put_policy, TRUCK, "p", PolicyWrite({"group": "*", "filter": [], **more}))


def subscribe(subscription_id, constraints="[]"):
    request = SubscriptionRequest(subscription_id, constraints, False, None)
    return partial(commands.put_subscription, TRUCK, subscription_id, request, level=1)


def test_concurrent_requests_share_a_commit_and_keep_their_order(with_writers):
    async def test(writer):
        positions = await writer.submit(*[publish()] * 50)
        assert positions == list(range(positions[0], positions[0] + 50))
        assert writer.log.head_number == 1

    with_writers(test)


def test_one_key_sent_three_times_at_once_is_stored_once(with_writers):
    async def test(writer):
        first, repeat, other = await writer.submit(
            publish("k"), publish("k"), publish("k", "other")
        )
        assert repeat.mark.position == first
        assert isinstance(other, KeyReused)
        assert writer.log.head_number == 1

    with_writers(test)


def test_a_writer_that_loses_the_race_decides_again(with_writers):
    async def test(*writers):
        keys = [f"k{i}" for i in range(20)]
        outcomes = await asyncio.gather(*(w.submit(*map(publish, keys)) for w in writers))
        for same_key in zip(*outcomes, strict=True):
            assert sorted(isinstance(each, DedupEntry) for each in same_key) == [False, True, True]

    with_writers(test, count=3)


def test_a_refusal_is_never_from_a_stale_state(with_writers):
    async def test(one, other):
        await one.submit(subscribe("s"))
        other.store.heard = 0
        assert await other.submit(partial(commands.delete_subscription, TRUCK, "s")) == [None]

    with_writers(test, count=2)


def test_catching_up_finds_a_record_that_nobody_has_told_of(with_writers):
    async def test(one, other):
        await one.submit(subscribe("s"))
        other.store.heard = 0
        await other.log_writer.read_barrier()
        assert list(other.state.subscriptions(TRUCK)) == ["s"]

    with_writers(test, count=2)


def test_a_read_goes_on_though_the_write_that_it_waited_for_has_failed(with_writers):
    async def test(writer):
        writer.store.append = AsyncMock(side_effect=StoreFailed("the disk is full", "free some"))
        write = writer.log_writer.submit(publish(), CREDENTIAL)
        both = await asyncio.gather(write, writer.log_writer.read_barrier(), return_exceptions=True)
        assert [type(each) for each in both] == [StoreFailed, type(None)]

    with_writers(test)


def test_a_subscription_starts_at_its_own_place_in_a_commit_and_a_new_filter_keeps_that(
    with_writers,
):
    async def test(writer):
        before, (made, _), after = await writer.submit(publish(), subscribe("s"), publish())
        assert before == made.start < after
        [(changed, is_new)] = await writer.submit(subscribe("s", '[{"not":[]}]'))
        assert (changed.start, is_new) == (before, False)

    with_writers(test)


def test_a_delete_right_behind_a_put_removes_what_that_made(with_writers):
    async def test(writer):
        for put, delete in [
            (grant(), partial(delete_policy, TRUCK, "p")),
            (subscribe("s"), partial(commands.delete_subscription, TRUCK, "s")),
        ]:
            assert (await writer.submit(put, delete))[1] is None
        assert not writer.state.policies("acme")
        assert not writer.state.subscriptions(TRUCK)

    with_writers(test)


def test_every_edit_moves_a_since_that_was_not_given_and_a_repeat_does_not(with_writers):
    async def test(writer):
        one, true = ([rule("n", "eq", value)] for value in (1, True))
        puts = grant(filter=one), grant(filter=one), grant(filter=true)
        outcomes = await writer.submit(*puts, grant(since=None), grant())
        since = [parse_time(json.loads(policy.document)["since"]) for policy, _ in outcomes]
        assert since == [1000, 1000, 2000, None, 4000]

    with_writers(test, clock_ns=lambda: 0)


def test_a_consumers_position_only_moves_forward(with_writers):
    async def test(writer):
        await writer.submit(*(partial(commands.acknowledge, TRUCK, "c", at) for at in (5, 3)))
        assert writer.state.consumers(TRUCK)["c"].position == 5
        acks = Acks(writer.log_writer, Lease(*TRUCK, CONSUMER, "c"))
        acks.note(9)
        acks.note(7)
        await acks.flush()
        assert writer.state.consumers(TRUCK)["c"].position == 9

    with_writers(test)


def test_a_quota_counts_what_is_in_the_same_commit(with_writers):
    async def test(writer):
        outcomes = await writer.submit(*map(subscribe, "abcab"))
        assert [isinstance(each, OverQuota) for each in outcomes] == [0, 0, 1, 0, 0]
        assert list(writer.state.subscriptions(TRUCK)) == ["a", "b"]

    with_writers(test, max_subscriptions=2)


def test_a_block_stops_what_is_queued_right_behind_it(with_writers):
    async def test(writer):
        block = partial(commands.block, Owner("acme", "admin"), "truck")
        before, _, after = await writer.submit(publish(), block, publish())
        assert isinstance(before, int)
        assert isinstance(after, Unauthenticated)

    with_writers(test)


def test_time_rises_while_the_clock_falls(with_writers):
    async def test(writer):
        for _ in range(3):
            await writer.submit(publish(), publish())
        times = [entry.time_ns for record in await writer.log.read(1) for entry in record.entries]
        assert times == [9000, 10_000, 11_000, 12_000, 13_000, 14_000]

    with_writers(test, clock_ns=iter([9000, 5000, 1000]).__next__)


def test_a_failed_commit_is_refused_and_the_next_goes_through(with_writers):
    async def test(writer):
        async def no_room(*_):
            raise StoreFailed("the disk is full", "make room")

        writer.store.append = no_room
        assert isinstance((await writer.submit(publish("k")))[0], Unavailable)
        del writer.store.append
        assert isinstance((await writer.submit(publish("k")))[0], int)

    with_writers(test)


def test_the_queue_is_bounded_and_one_org_cannot_fill_it(with_writers, queue_max):
    async def test(writer):
        def flood(org):
            credential = Credential(Identity(org, "x"), 0, 2e9)
            return [
                writer.log_writer.submit(publish(), credential) for _ in range(queue_max // 2 + 3)
            ]

        floods = [*flood("a"), *flood("b"), writer.log_writer.submit(publish(), None)]
        outcomes = await asyncio.gather(*floods, return_exceptions=True)
        refusals = [type(each) for each in outcomes if isinstance(each, Exception)]
        assert refusals == [OverQuota] * 3 + [Unavailable] * 4

    with_writers(test)


def test_the_brokers_own_writes_are_only_ever_told_to_try_again(with_writers, queue_max):
    async def test(writer):
        acks = [writer.log_writer.submit(publish(), None) for _ in range(queue_max // 2 + 2)]
        outcomes = await asyncio.gather(*acks, return_exceptions=True)
        assert [type(each) for each in outcomes if isinstance(each, Exception)] == [Unavailable] * 2

    with_writers(test)


def test_the_brokers_own_write_for_an_org_over_its_share_is_told_to_try_again(with_writers):
    """Sweeps, acks and webhooks' reports are such writes, and any other error ends their task."""

    async def test(writer):
        writer.state.retention.are_changes_over_share = lambda *_: True
        too_much = partial(commands.acknowledge, TRUCK, "c" * 300_000, 1)
        with pytest.raises(OverQuota):
            await writer.log_writer.submit(too_much, CREDENTIAL)
        with pytest.raises(Unavailable, match="share of the log"):
            await writer.log_writer.submit(too_much, None)

    with_writers(test)


def test_one_orgs_commands_that_must_wait_hold_up_no_other_and_keep_their_order(with_writers):
    async def test(writer):
        other = Credential(Identity("other", "desk"), 0, 2e9)
        keys = "a", "a", "b", "b", None
        *own, (others, _) = await asyncio.gather(
            *(writer.log_writer.submit(publish(key=key), CREDENTIAL) for key in keys),
            writer.log_writer.submit(publish(), other),
        )
        a, a_again, b, b_again, last = (result for result, _ in own)
        assert a + 1 == others < b < last
        assert (a_again.mark.position, b_again.mark.position) == (a, b)

    with_writers(test)


def test_a_command_that_must_wait_is_not_overtaken_by_those_that_came_meanwhile(with_writers):
    async def test(writer):
        block = partial(commands.block, TRUCK, "other")  # It ends its record.
        outsider = Credential(Identity("other", "desk"), 0, 2e9)
        pairs = [(grant(), CREDENTIAL), (grant(fields=["a"]), CREDENTIAL), (block, outsider)]
        pairs.append((partial(delete_policy, TRUCK, "p"), CREDENTIAL))
        await asyncio.gather(*(writer.log_writer.submit(*pair) for pair in pairs))
        assert not writer.state.policies("acme")

    with_writers(test)


def test_orgs_take_turns_in_a_record_and_a_large_write_joins_no_others(with_writers):
    async def test(writer):
        def send(org, size):
            events = commands.Publication(b'{"a":"%b"}' % bytes(size), 1)
            credential = Credential(Identity(org, "x"), 0, 2e9)
            command = partial(commands.publish, Owner(org, "x"), events)
            return writer.log_writer.submit(command, credential)

        flood = [send("flood", 200_000) for _ in range(8)]
        await asyncio.gather(*flood, send("large", 2_000_000), send("quiet", 1))
        records = [(await writer.log.read(number))[0] for number in (1, 2, 3)]
        assert [[entry.org for entry in record.entries] for record in records] == [
            ["flood", "quiet", *["flood"] * 4],
            ["large"],
            ["flood"] * 3,
        ]

    with_writers(test)


def test_an_orgs_memory_is_bounded_over_all_its_identities_and_policies(with_writers):
    def store(owner, name, values):
        request = SubscriptionRequest(
            name, json.dumps([rule("n", "in", [1] * values)]), False, None
        )
        return partial(commands.put_subscription, Owner(*owner.split("/")), name, request, level=1)

    async def test(writer):
        long_policy = grant(filter=[rule("n", "in", [1] * 400)])
        outcomes = await writer.submit(
            *(store(owner, "s", 400) for owner in ("acme/a", "acme/b", "other/a")),
            long_policy,
            store("acme/a", "s", 1),
        )
        assert [isinstance(each, OverQuota) for each in outcomes] == [0, 1, 0, 1, 0]
        assert "100000 bytes of memory" in outcomes[1].detail
        assert not isinstance((await writer.submit(long_policy))[0], OverQuota)

    with_writers(test, max_org_memory_bytes=100_000)


def test_all_keys_are_kept_ten_minutes_and_the_latest_hundred_a_day():
    dedup = DedupTable()

    def kept_at(time_ns):
        dedup.add(Owner("other", "org"), str(time_ns), DedupEntry("", time_ns, 1, Mark(0, b"")))
        return [i for i in range(150) if dedup.find(TRUCK, str(i))]

    for i in range(150):
        dedup.add(TRUCK, str(i), DedupEntry("", 0, 1, Mark(0, b"")))
    assert kept_at(KEEP_ALL_NS) == list(range(150))
    assert dedup.is_full(TRUCK, 150, KEEP_ALL_NS)
    assert not dedup.is_full(TRUCK, 150, KEEP_ALL_NS + 1)
    assert kept_at(KEEP_LATEST_NS) == list(range(50, 150))
    assert kept_at(2 * KEEP_LATEST_NS) == []
