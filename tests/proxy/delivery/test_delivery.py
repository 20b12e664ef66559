"""What reaches a client when the rules change, at moments that a test from outside cannot pick.

Brokers, their log and their matchers run in the test's own event loop. A test can hold back a
client's socket, a matcher's answers, or one proxy's news of another's writes.
"""

import asyncio
import gc
import itertools
import json
import math
import weakref
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from pubsub_policy.partners import read_partner
from pubsub_proxy.delivery import rounds, router
from pubsub_proxy.delivery.catch_up import TICK_S
from pubsub_proxy.delivery.frames import FRAME_BYTES, render
from pubsub_proxy.delivery.session import StreamRequest
from pubsub_proxy.delivery.sink import Close
from pubsub_proxy.delivery.stream import StreamState
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.indexes.index import IndexName
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.matching import backlog
from pubsub_proxy.matching.ephemeral import ephemeral
from pubsub_proxy.service import rewrite_pacing
from pubsub_proxy.service.mqtt_sessions import registry
from pubsub_proxy.state import commands, mqtt_session_commands, partners
from pubsub_proxy.state.indexes import put_index
from pubsub_proxy.state.model import StoredIndex
from pubsub_proxy.state.policies import PolicyWrite, delete_policy, put_policy
from pubsub_schemas.errors import Unauthenticated
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.limits import Limits
from pubsub_schemas.requests import SubscriptionRequest
from support.broker import WAIT_S
from support.brokers_in_loop import Brokers, Matcher, until
from support.cases import rule
from support.stores import asynchronous, running

TRUCK = Credential(Identity("acme", "truck"), 0, math.inf)
SHOP = Credential(Identity("shop", "app", roles=frozenset({"subscribe"})), 0, math.inf)
LAST = {"n": 2, "last": True}


class Client:
    """The sink of one stream. It has room for the `ready` frame, and then only once it reads."""

    def __init__(self, broker, credential=SHOP):
        self.broker, self.credential = broker, credential
        self.has_room = self.reading = asyncio.Event()
        self.reading.set()
        self.is_ready, self.events, self.reason = False, [], None

    @property
    def stream(self):
        [only] = self.broker.router.streams
        return only

    async def run(self):
        async with self.broker.streams.open(self.credential, StreamRequest()) as session:
            self.reason = await session.run(self)

    def write(self, item):
        if not self.is_ready:
            self.reading.clear()
        self.is_ready = True
        self.events += json.loads(render(item)).get("events", [])

    async def backed_up(self):
        """Returns once all that was published is matched, and waits for the socket."""
        broker = self.broker
        await until(lambda: broker.router.reached(self.stream) == broker.log.head)
        assert self.stream.outbox

    async def rest(self):
        """Reads on, and gives the data of all events so far."""
        self.reading.set()
        await publish(self.broker, SHOP, LAST)
        await until(lambda: self.events and self.events[-1]["data"] == LAST)
        return [event["data"] for event in self.events[:-1]]


class Rig(Brokers):
    async def client(self, broker):
        """The shop's. It is granted all that acme publishes, and does not read yet."""
        await broker.write(TRUCK, grant())
        await broker.write(SHOP, subscribe("all", []))
        client = Client(broker)
        await self.enter_async_context(running(client.run()))
        await until(lambda: client.is_ready and client.stream.state is StreamState.LIVE)
        return client


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = Folder(tmp_path_factory.mktemp("delivery") / "broker")
    made.fill()
    return made


@pytest.fixture
def rig(folder, tmp_path):
    return Rig(folder, tmp_path / "log.sqlite")


async def publish(broker, credential, *events):
    lines = "\n".join(map(json.dumps, events)).encode()
    await broker.ingest.prepare(credential, [], None)(lines, None)


def grant(group="org:shop", **more):
    policy = {"group": group, "filter": [], "since": None, **more}
    return partial(put_policy, TRUCK.identity.owner, "p", PolicyWrite(policy))


def subscribe(name, constraints):
    request = SubscriptionRequest(name, json.dumps(constraints), False, None)
    return partial(commands.put_subscription, SHOP.identity.owner, name, request, level=1)


async def put_policies(broker, credential, count):
    """Of its org, for no reader. It does not wait for them to be enforced."""
    owner, write = credential.identity.owner, PolicyWrite({"group": "org:port", "filter": []})
    puts = (partial(put_policy, owner, f"p{n}", write) for n in range(count))
    await asyncio.gather(*(broker.log_writer.submit(each, credential) for each in puts))


def register(org, **entry):
    return partial(partners.put_partner, SHOP.identity.owner, org, read_partner(entry, Limits()))


REVOKE = partial(delete_policy, TRUCK.identity.owner, "p")
PARTNERS_ONLY = register("*", suspended=True)
DEREGISTER = partial(partners.delete_partner, SHOP.identity.owner, "acme")
EVENTS = [{"n": 1, "price": 5}, {"n": 2, "price": 6}]
CHANGES = {
    "policy deleted": (REVOKE, []),
    "policy given to others": (grant("org:port"), []),
    "fewer events": (grant(filter=[rule("n", "eq", 2)]), EVENTS[1:]),
    "fewer fields": (grant(fields=["n"]), [{"n": 1}, {"n": 2}]),
    "partners only": (PARTNERS_ONLY, []),
    "new filter": (subscribe("all", [rule("n", "eq", 2)]), EVENTS[1:]),
}


@pytest.mark.parametrize("shared", [False, True], ids=["same proxy", "another proxy"])
@pytest.mark.parametrize("change", CHANGES)
@asynchronous
async def test_frames_that_wait_for_the_socket_obey_a_change(rig, change, shared):
    command, left = CHANGES[change]
    async with rig:
        client = await rig.client(broker := await rig.broker(shared=shared))
        other = await rig.broker(shared=True) if shared else broker
        await publish(broker, TRUCK, *EVENTS)
        await client.backed_up()
        await other.write(None, command)
        client.reading.set()
        await until(lambda: client.events or not client.stream.outbox)
        assert await client.rest() == left


@asynchronous
async def test_no_frame_waits_for_a_write_that_queues_for_the_writer_token(rig):
    async with rig:
        client = await rig.client(broker := await rig.broker(shared=True))
        await publish(broker, TRUCK, *EVENTS)
        await client.backed_up()
        await (await rig.broker(shared=True)).write(None, CHANGES["fewer events"][0])
        await (token := asyncio.Lock()).acquire()
        broker.log.store.writer_token = lambda: token
        queued = asyncio.create_task(publish(broker, SHOP, LAST))
        client.reading.set()
        await until(lambda: client.events)
        assert ([each["data"] for each in client.events], queued.done()) == (EVENTS[1:], False)
        token.release()
        await queued


@asynchronous
async def test_rewrites_that_are_let_in_together_stop_when_their_burst_ends(rig, monkeypatch):
    monkeypatch.setattr(rewrite_pacing, "BURST_S", 0)
    monkeypatch.setattr(rewrite_pacing, "PAUSE_S", 1000)
    monkeypatch.setattr(rewrite_pacing, "_FORGOTTEN_S", 1000)
    async with rig:
        broker = await rig.broker(shared=True)
        writes = [broker.write_policy(TRUCK, grant(fields=[f"f{n}"])) for n in range(20)]
        tasks = list(map(asyncio.create_task, writes))
        await until(lambda: sum(task.done() for task in tasks) >= 3)
        await broker.write(TRUCK, register("port"))  # It queues behind the other 17.
        assert json.loads(broker.state.policy("acme", "p").document)["fields"] == ["f2"]
        for task in tasks:
            task.cancel()


@asynchronous
async def test_many_streams_that_are_behind_get_every_event_in_fewer_rounds(rig, monkeypatch):
    monkeypatch.setattr(rounds, "_STREAMS_A_STRETCH", 2)
    monkeypatch.setattr(rounds.Rounds, "tick", lambda *_: [])  # So that time plays no part.
    monkeypatch.setattr(rounds, "Round", started := Mock(wraps=rounds.Round))
    events = [{"n": n, "text": "x" * 100_000} for n in range(40)]

    async def rounds_for(count):
        clients, before = [Client(broker) for _ in range(count)], started.call_count
        for client in clients:
            client.is_ready = True  # So it reads from the start.
            await rig.enter_async_context(running(client.run()))
        await until(lambda: all(len(client.events) == 4 for client in clients))
        assert all([each["data"] for each in c.events] == events[9::10] for c in clients)
        return started.call_count - before

    async with rig:
        await (broker := await rig.broker()).write(TRUCK, grant())
        await broker.write(SHOP, subscribe("some", [rule("n", "in", [9, 19, 29, 39])]))
        for event in events:
            await publish(broker, TRUCK, event)
        assert await rounds_for(1) > await rounds_for(6)


@asynchronous
async def test_frames_that_wait_lose_the_events_of_an_org_that_is_no_longer_a_partner(rig):
    async with rig:
        client = await rig.client(broker := await rig.broker())
        for command in register("acme"), PARTNERS_ONLY:
            await broker.write(SHOP, command)
        await publish(broker, TRUCK, *EVENTS)
        await client.backed_up()
        await broker.write(SHOP, DEREGISTER)
        assert await client.rest() == []


@pytest.mark.parametrize("is_partner", [True, False])
@asynchronous
async def test_partners_only_holds_while_the_matcher_lacks_changes_of_the_register(
    rig, monkeypatch, is_partner
):
    monkeypatch.setattr(backlog, "MESSAGE_IDS", 1)
    async with rig:
        client = await rig.client(broker := await rig.broker(matcher := Matcher()))
        await broker.write(SHOP, register("port" if is_partner else "acme"))
        client.reading.set()
        matcher.may_answer.clear()
        await publish(broker, TRUCK, {})
        await until(lambda: matcher.has_matched)  # It reads nothing more until it has answered.
        await put_policies(broker, SHOP, 300)
        for command in register("acme") if is_partner else DEREGISTER, PARTNERS_ONLY:
            await broker.log_writer.submit(command, SHOP)
        await publish(broker, TRUCK, *EVENTS)
        matcher.may_answer.set()
        await until(lambda: broker.router.reached(client.stream) == broker.log.head)
        assert list(filter(None, await client.rest())) == (EVENTS if is_partner else [])


@asynchronous
async def test_a_batch_that_was_asked_for_before_partners_only_loses_no_partners_events(
    rig, monkeypatch
):
    monkeypatch.setattr(backlog, "MESSAGE_IDS", 1)
    async with rig:
        client = await rig.client(broker := await rig.broker(matcher := Matcher()))
        await broker.write(SHOP, subscribe("all", [rule("n", "ge", 0)]))
        await until(lambda: not any(each.backlog.pending for each in broker.pool))
        client.reading.set()
        matcher.may_answer.clear()
        await publish(broker, TRUCK, {})  # A frame of it would have the stream matched again.
        await until(lambda: matcher.has_matched)
        await put_policies(broker, TRUCK, 20)
        await publish(broker, TRUCK, *EVENTS)  # Their batch waits for those policies.
        [lane] = broker.router.dispatcher.running
        await until(lambda: len(lane.in_flight) == 2)
        await put_policies(broker, SHOP, 300)
        for command in register("acme"), PARTNERS_ONLY:
            await broker.log_writer.submit(command, SHOP)
        matcher.may_answer.set()
        assert await client.rest() == EVENTS


@asynchronous
async def test_those_behind_a_frame_that_is_being_confirmed_are_matched_again(rig):
    large = {"text": "x" * (FRAME_BYTES // 2)}
    async with rig:
        client = await rig.client(broker := await rig.broker(shared=True))
        other = await rig.broker(shared=True)
        await broker.write(TRUCK, REVOKE)
        await publish(broker, SHOP, large, large)
        await publish(broker, TRUCK, *EVENTS)
        await client.backed_up()
        await other.write(TRUCK, grant())
        client.reading.set()
        await until(lambda: client.events)
        assert (await client.rest())[2:] == EVENTS


@asynchronous
async def test_an_answer_that_comes_after_the_delete_was_answered_is_not_used(rig, monkeypatch):
    monkeypatch.setattr(router, "_SETTLE_TIMEOUT_S", 0.1)
    async with rig:
        client = await rig.client(broker := await rig.broker(matcher := Matcher()))
        client.reading.set()
        matcher.may_answer.clear()
        await publish(broker, TRUCK, *EVENTS)
        await until(lambda: matcher.has_matched)
        await broker.write(TRUCK, REVOKE)
        matcher.may_answer.set()
        assert await client.rest() == []


@pytest.mark.parametrize("reason", [Close.BLOCKED, Close.EXPIRED], ids=lambda each: each.name)
@asynchronous
async def test_no_frame_leaves_once_its_credential_has_ended(rig, reason):
    async with rig:
        client = await rig.client(broker := await rig.broker())
        await publish(broker, TRUCK, *EVENTS)
        await client.backed_up()
        if reason is Close.BLOCKED:
            await broker.write(None, partial(commands.block, SHOP.identity.owner, "app"))
        else:
            client.stream.credential = replace(SHOP, expires_at_s=1)
        client.reading.set()
        await until(lambda: client.reason or client.events)
        assert (client.reason, client.events) == (reason, [])


@asynchronous
async def test_a_stream_that_nobody_reads_ends_with_its_credential_too(rig):
    async with rig:
        stream = (await rig.client(await rig.broker())).stream
        stream.credential = replace(SHOP, expires_at_s=1)
        async with asyncio.timeout(WAIT_S):
            assert await stream.closed is Close.EXPIRED


@asynchronous
async def test_no_stream_opens_after_a_block_that_this_proxy_has_not_heard_of(rig):
    async with rig:
        broker, other = await rig.broker(shared=True), await rig.broker(shared=True)
        await other.write(None, partial(commands.block, SHOP.identity.owner, "app"))
        with pytest.raises(Unauthenticated, match="blocked"):
            await rig.enter_async_context(broker.streams.open(SHOP, StreamRequest()))


@pytest.mark.parametrize("replicas", [1, 2])
@asynchronous
async def test_answers_that_end_at_different_events_are_merged_whole_and_in_order(rig, replicas):
    slow = Matcher(itertools.count(step=0.1).__next__)  # It ends every answer early.
    async with rig:
        broker = await rig.broker(slow, Matcher(), Matcher(), replicas=replicas)
        for n in range(30):
            await broker.write(SHOP, subscribe(f"s{n}", [rule("tags", "eq", n)]))
        client = await rig.client(broker)
        await broker.write(SHOP, subscribe("all", [rule("last", "eq", True)]))
        events = [{"tags": [n % 30, (n + 7) % 30]} for n in range(400)]
        await publish(broker, TRUCK, *events)
        assert await client.rest() == events
        for event, got in zip(events, client.events, strict=False):
            assert sorted(got["subscriptions"]) == sorted(f"s{n}" for n in event["tags"])


@asynchronous
async def test_a_stream_stays_live_while_a_matcher_lacks_only_what_it_does_not_need(rig):
    async with rig:
        client = await rig.client(broker := await rig.broker(matcher := Matcher()))
        stream, outsider = client.stream, Credential(Identity("other", "app"), 0, math.inf)
        await broker.write(SHOP, subscribe("one", []))
        client.reading.set()
        matcher.may_answer.clear()
        await publish(broker, TRUCK, EVENTS[0])
        await until(lambda: matcher.has_matched)  # It reads nothing more until it has answered.
        for credential, only in ((SHOP, "one"), (outsider, None)):
            await rig.enter_async_context(broker.streams.open(credential, StreamRequest(only)))
        await publish(broker, TRUCK, EVENTS[1])
        [lane] = [each for each in broker.router.dispatcher.running if each.org == "acme"]
        await until(lambda: len(lane.in_flight) == 2)
        assert stream not in lane.in_flight[1].stale
        await broker.write(SHOP, subscribe("new", [rule("n", "eq", 3)]))
        await publish(broker, TRUCK, {"n": 3})
        await until(lambda: len(lane.in_flight) == 3)
        assert stream in lane.in_flight[2].stale
        matcher.may_answer.set()
        assert await client.rest() == [*EVENTS, {"n": 3}]
        assert sorted(client.events[2]["subscriptions"]) == ["all", "new", "one"]


@asynchronous
async def test_a_closed_streams_sink_is_freed_without_a_garbage_collection(rig):
    async with rig:
        broker = await rig.broker()
        await broker.write(SHOP, subscribe("all", []))
        gc.disable()
        rig.callback(gc.enable)
        client = Client(broker)
        task, sink = asyncio.create_task(client.run()), weakref.ref(client)
        await until(lambda: sink().is_ready)
        assert await client.rest() == []
        broker.router.close(client.stream, Close.CLIENT_LEFT)
        await task
        del client, task
        await until(lambda: sink() is None)


@asynchronous
async def test_orgs_catch_up_though_each_read_and_match_takes_several_ticks(rig, monkeypatch):
    class SlowMatcher(Matcher):
        def __init__(self):
            super().__init__()
            self.may_answer = SimpleNamespace(wait=partial(asyncio.sleep, 4 * TICK_S))

    async def read_one_slowly(first, *_):
        await asyncio.sleep(2 * TICK_S)
        return (await read(first))[:1]

    async with rig:
        broker = await rig.broker(SlowMatcher())
        await broker.write(TRUCK, grant("*"))
        clients = []
        for org in "abc":
            request = SubscriptionRequest("all", "[]", False, None)
            clients.append(Client(broker, Credential(Identity(org, "app"), 0, math.inf)))
            await broker.put_subscription(clients[-1].credential, request, 1)
        for n in range(8):
            await publish(broker, TRUCK, {"n": n})
        read = broker.log.read
        monkeypatch.setattr(broker.log, "read", read_one_slowly)
        for client in clients:
            await rig.enter_async_context(running(client.run()))
        await until(lambda: all(each.is_ready for each in clients))
        for client in clients:
            client.reading.set()
        await until(lambda: all(len(each.events) == 8 for each in clients))


async def fill_and_index(broker, *writes):
    for event in (events := [{"k": n % 2, "n": n} for n in range(60)]):
        await publish(broker, TRUCK, event)
    for command in *writes, partial(put_index, TRUCK.identity.owner, StoredIndex("k", "k")):
        await broker.write(None, command)
    await until(lambda: broker.indexes.is_ready(IndexName("acme", "k")))
    return events


async def reading(rig, broker):
    await rig.enter_async_context(running((client := Client(broker)).run()))
    await until(lambda: client.is_ready)
    client.reading.set()
    return client


def replay(name, *values):
    request = SubscriptionRequest(name, json.dumps([rule("k", "in", list(values))]), True, None)
    return partial(commands.put_subscription, SHOP.identity.owner, name, request, level=1)


@pytest.mark.parametrize(
    ("before", "change"),
    [
        ([grant(), replay("s", 0)], replay("more", 1)),
        ([grant(), replay("s", 0)], replay("s", 0, 1)),
        ([grant(filter=[rule("k", "eq", 0)]), replay("s", 0, 1)], grant()),
    ],
    ids=["another subscription", "a wider filter", "a wider policy"],
)
@asynchronous
async def test_a_change_ends_a_round_that_an_index_has_narrowed(rig, monkeypatch, before, change):
    """The round has left out the events with `k` 1, and its batches are sent only afterwards."""
    async with rig:
        broker = await rig.broker()
        events = await fill_and_index(broker, *before)
        run, rounds = broker.router.dispatcher.run, []

        async def run_after_the_change(lane):
            rounds.append(lane.size)
            if len(rounds) == 1:
                await broker.write(None, change)
                await until(lambda: not any(member.backlog.pending for member in broker.pool))
            await run(lane)

        monkeypatch.setattr(broker.router.dispatcher, "run", run_after_the_change)
        client = await reading(rig, broker)
        await until(lambda: client.events and client.events[-1]["data"]["n"] >= 58)
        assert [each["data"] for each in client.events][:59] == events[:59]
        assert rounds[0] < sum(rounds[1:])


@asynchronous
async def test_another_orgs_changes_do_not_starve_a_replay_by_an_index(rig, monkeypatch):
    async with rig:
        events = await fill_and_index(broker := await rig.broker(), grant(), replay("s", 0))
        run, names = broker.router.dispatcher.run, itertools.count()

        async def run_after_a_change(lane):
            policy = {"group": "*", "filter": [], "since": None}
            put = partial(put_policy, Owner("port", "x"), f"p{next(names)}", PolicyWrite(policy))
            await broker.write(None, put)
            await run(lane)

        monkeypatch.setattr(broker.router.dispatcher, "run", run_after_a_change)
        client = await reading(rig, broker)
        await until(lambda: len(client.events) == 30)
        assert [each["data"] for each in client.events] == events[::2]


@asynchronous
async def test_a_stream_for_which_an_index_has_nothing_becomes_live(rig):
    async with rig:
        await fill_and_index(broker := await rig.broker(), grant(), replay("s", 7))
        client = await reading(rig, broker)
        await until(lambda: client.stream.state is StreamState.LIVE)


class Selecting:
    """The sink of a stream with a selection. It takes `room` events, and gives back the rest."""

    def __init__(self, broker, room=math.inf):
        self.broker, self.room, self.got, self.session = broker, room, [], None
        self.has_room = asyncio.Event()
        self.has_room.set()

    async def run(self):
        request = StreamRequest(position=self.broker.log.head, selection={})
        async with self.broker.streams.open(SHOP, request) as self.session:
            await self.session.run(self)

    def select(self, *filters, stored=()):
        made = [ephemeral(json.dumps(each)) for each in filters]
        selection = {each.id: each for each in made} | dict.fromkeys(stored)
        self.broker.streams.select(self.session, selection)

    def write(self, item):
        unsent = list(item) if isinstance(item, list) else []
        while unsent and len(self.got) < self.room:
            delivery = unsent.pop(0)
            self.got.append((json.loads(delivery[5])["n"], len(delivery[4].split())))
        if len(self.got) >= self.room:
            self.has_room.clear()
        return unsent


async def selecting(rig, broker, **more):
    await rig.enter_async_context(running((sink := Selecting(broker, **more)).run()))
    await until(lambda: sink.session)
    return sink


@asynchronous
async def test_a_selection_counts_at_once_and_is_no_other_streams(rig):
    async with rig:
        client = await rig.client(broker := await rig.broker(Matcher(), Matcher()))
        await broker.write(SHOP, subscribe("all", [rule("n", "eq", 2)]))
        one, other = await selecting(rig, broker), await selecting(rig, broker)
        one.select([rule("n", "lt", 3)], [rule("n", "lt", 2)], stored=["all"])
        other.select([rule("n", "lt", 3)])
        await publish(broker, TRUCK, {"n": 1}, {"n": 2}, {"n": 3})
        await until(lambda: len(one.got) == len(other.got) == 2)
        one.select([rule("n", "gt", 3)])
        await publish(broker, TRUCK, {"n": 0}, {"n": 4})
        await until(lambda: len(one.got) == len(other.got) == 3)
        assert one.got == [(1, 2), (2, 2), (4, 1)]
        assert other.got == [(1, 1), (2, 1), (0, 1)]
        assert await client.rest() == [{"n": 2}]
        assert {tuple(each["subscriptions"]) for each in client.events} == {("all",)}


@asynchronous
async def test_events_that_a_sink_gives_back_can_still_be_revoked(rig):
    async with rig:
        await (broker := await rig.broker()).write(TRUCK, grant())
        (sink := await selecting(rig, broker, room=1)).select([])
        await publish(broker, TRUCK, {"n": 1}, {"n": 2}, {"n": 3})
        await until(lambda: sink.got)
        await broker.write(TRUCK, grant(filter=[rule("n", "ne", 2)]))
        sink.room = math.inf
        sink.has_room.set()
        await until(lambda: len(sink.got) > 1)
        assert sink.got == [(1, 1), (3, 1)]


@asynchronous
async def test_an_mqtt_session_stays_connected_only_while_its_proxy_has_a_lease(rig, monkeypatch):
    monkeypatch.setattr(registry, "_SWEEP_PERIOD_S", 0.01)
    owner, kicked = SHOP.identity.owner, []
    async with rig:
        serving, other = await rig.broker(shared=True), await rig.broker(shared=True)
        await serving.mqtt_sessions.claim(SHOP, "kept", True, 60, partial(kicked.append, "kept"))
        dead = mqtt_session_commands.Holder(owner, "abandoned", "dead/0")
        await other.write(SHOP, partial(mqtt_session_commands.connect, dead, True, 60))
        find = partial(other.state.mqtt_sessions.find, owner)
        await until(lambda: not find("abandoned").is_connected)
        await serving.log_writer.read_barrier()
        assert (find("kept").is_connected, kicked) == (True, [])
