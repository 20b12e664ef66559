"""MQTT messages through a broker in the test's own event loop, and the retained among them."""

import itertools
import json
import math
import random
from functools import partial
from types import SimpleNamespace

import pytest

from pubsub_policy.access import Context, Envelope, Erasure, Subscriber, delivery, is_erased
from pubsub_policy.policies import normalize, parse_policy
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log import entries
from pubsub_proxy.log.checkpoints import Checkpoint
from pubsub_proxy.log.messages import Message, Properties, origin_of
from pubsub_proxy.log.positions import position_of
from pubsub_proxy.queries import retained
from pubsub_proxy.service.publishing import MqttClient, Publisher
from pubsub_proxy.service.queries import Querier
from pubsub_proxy.service.roles import Backend
from pubsub_proxy.state import commands, retention_index, snapshot
from pubsub_proxy.state.erasures import erase
from pubsub_proxy.state.policies import PolicyWrite, delete_policy, put_policy
from pubsub_schemas.errors import Unauthenticated
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import ROLES, Identity
from pubsub_schemas.limits import UNLIMITED
from pubsub_schemas.paths import TOPIC
from pubsub_schemas.topics import topic_matches, with_topic, without_topic
from support.brokers_in_loop import Brokers
from support.cases import rule
from support.stores import asynchronous

TRUCK, VAN, SHOP, PORT = CALLERS = [
    Identity(org, name, frozenset(["ops"]), ROLES)
    for org, name in [("acme", "truck"), ("acme", "van"), ("shop", "app"), ("port", "gate")]
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = Folder(tmp_path_factory.mktemp("retained") / "broker")
    made.fill()
    return made


@pytest.fixture
def brokers(folder, tmp_path):
    return Brokers(folder, tmp_path / "log.sqlite")


def acting(role, broker, identity):
    return role(Backend(broker, None, None, None), Credential(identity, 0, math.inf))


def publish(broker, *messages, sender=TRUCK):
    return acting(Publisher, broker, sender).publish_messages(messages, MqttClient("client"))


def kept(topic, payload=b"1", **more):
    return Message(topic, payload, retain=True, **more)


def grant(broker, name="p", owner=TRUCK.owner, **policy):
    normal = normalize({"group": "org:shop", "since": None, **policy}, owner.org, UNLIMITED)
    return broker.write(None, partial(put_policy, owner, name, PolicyWrite(normal)))


def reader_of(broker, identity=SHOP, topic_filter="#", through=None, having=()):
    querier, through = acting(Querier, broker, identity), through or broker.log.head
    return querier.retained(topic_filter, lambda _: True, through, json.dumps(having))


async def rest_of(reader, count=100):
    found = []
    while deliveries := await reader.next(count):
        assert len(deliveries) <= count
        found += deliveries
    return found


def payloads(deliveries):
    return {topical.topic: topical.payload(data) for *_, data, topical in deliveries}


class History:
    """All that was written to a broker, and the plain definition of its retained messages."""

    def __init__(self, broker, rng):
        self.broker, self.rng = broker, rng
        self.messages, self.erasures, self.publications = [], [], []
        broker.log_writer.follower.listeners.append(
            lambda r, _: self.publications.extend(r.publications())
        )

    def topic(self, levels=("a", "b", "a!", "")):
        return "/".join(self.rng.choices(levels, k=self.rng.choice([1, 2, 2]))) or "a"

    def topic_filter(self):
        return self.rng.choice(["#", "#", "a/#", "+/b", self.topic(), self.topic(["a", "+"])])

    def constraint(self):
        on_topic = rule("$topic", "topic_filter", self.topic_filter())
        on_data = rule("n", self.rng.choice(["lt", "ge"]), self.rng.randrange(1, 4))
        return self.rng.choice(
            [on_topic, on_data, {"not": [on_topic]}, rule("$sender", "eq", "van")]
        )

    async def publish(self):
        rng, sender, run = self.rng, self.rng.choice(CALLERS[:3]), []
        for _ in range(rng.randrange(1, 6)):
            event = {"n": rng.randrange(4), "pad": "x" * rng.choice([0, 6000])}
            payload = rng.choice([json.dumps(event).encode()] * 7 + [b""])
            properties = rng.choice([None] * 6 + [Properties(expiry_s=s) for s in (0, 10**6)])
            run.append(Message(self.topic(), payload, 1, rng.random() < 0.8, properties))
        assert await publish(self.broker, *run, sender=sender) == (len(run), None)
        entry, first, _ = self.publications.pop()
        for position, message in enumerate(run, first):
            self.messages.append((Envelope(sender.owner, entry.time_ns, None, position), message))

    async def change(self):
        rng, broker, owner = self.rng, self.broker, self.rng.choice([TRUCK, TRUCK, SHOP]).owner
        kind, name = rng.random(), rng.choice("pqr")
        if kind < 0.7:
            policy = {
                "group": rng.choice(["*", "ops", "org:shop"]),
                "filter": [self.constraint() for _ in range(rng.randrange(3))],
                **rng.choice([{}, {}, {"fields": ["$topic", "n"]}, {"fields": ["n"]}]),
                **rng.choice([{"since": None}] * 2 + [{}]),
            }
            normal = normalize(policy, owner.org, UNLIMITED)
            await broker.write(None, partial(put_policy, owner, name, PolicyWrite(normal)))
        elif kind < 0.8 and name in broker.state.policies(owner.org):
            await broker.write(None, partial(delete_policy, owner, name))
        elif kind < 0.92:
            erased = [rule("n", "eq", rng.randrange(4)), self.constraint()]
            await broker.write(None, partial(erase, owner, str(kind), json.dumps(erased)))
            self.erasures.append(Erasure(owner.org, parse_filter(erased), broker.log.head))
        elif segments := broker.state.retention.segments:
            number, digest, last_event = segments[len(segments) // 2].end
            log, contents = broker.log, snapshot.capture(broker.state)
            await log.save_checkpoint(Checkpoint(log.head_number, log.head_digest, contents))
            fields = "", "", number, digest.hex(), last_event
            await broker.write(None, lambda _, p: p.add(entries.Trimmed(p.time_ns, *fields)))

    def expected(self, identity, topic_filter, through, having):
        stored = self.broker.state.all_policies()
        policies = [parse_policy(json.loads(p.document), org, UNLIMITED) for org, p in stored]
        last = {}
        for envelope, sent in self.messages:
            topic, payload, retain = sent.topic, sent.payload, sent.retain
            properties = sent.properties
            event = with_topic(json.loads(payload) if payload else {"payload": ""}, topic)
            shown_by = partial(delivery, policies=policies, subscriber=Subscriber(identity))
            shown_by = partial(
                shown_by, envelope=envelope, event=event, by=TOPIC, context=Context()
            )
            is_in_range = self.broker.log.start.position < envelope.position <= through
            if retain and is_in_range and topic_matches(topic_filter, topic) and shown_by(()):
                is_void = not payload or properties == Properties(expiry_s=0)
                is_void |= is_erased(self.erasures, envelope, event)
                shown = None if is_void else shown_by(parse_filter(having))
                last[envelope.sender.org, topic] = shown and (
                    envelope.position,
                    without_topic(shown),
                )
        return [(*key, *found) for key, found in sorted(last.items()) if found]


@pytest.mark.parametrize("seed", range(3))
@asynchronous
async def test_they_agree_with_the_plain_definition(brokers, seed, monkeypatch):
    monkeypatch.setattr(retained, "TOPICS_AT_ONCE", [3, 1000][seed % 2])
    monkeypatch.setattr(retention_index, "_SEGMENTS", 500_000)  # Of 20 KiB, to have some to trim.
    rng, given = random.Random(seed), 0
    async with brokers:
        history = History(broker := await brokers.broker(), rng)
        for _ in range(50):
            await history.publish()
            await history.change()
            for identity in rng.sample(CALLERS, 2):
                through = rng.choice([broker.log.head, rng.choice(history.messages)[0].position])
                having = rng.choice([[], [], [rule("n", "lt", 2)]])
                asked = identity, history.topic_filter(), through, having
                found = await rest_of(reader_of(broker, *asked), rng.choice([1, 100]))
                got = [(org, t.topic, at, json.loads(data)) for at, _, org, _, _, data, t in found]
                assert got == history.expected(*asked)
                given += len(got)
        assert given > 50
        assert broker.log.start.number


@pytest.mark.parametrize("shared", [False, True], ids=["same proxy", "another proxy"])
@asynchronous
async def test_a_change_between_two_pages_counts_for_the_second(brokers, shared):
    async with brokers:
        broker = await brokers.broker(shared=shared)
        other = await brokers.broker(shared=True) if shared else broker
        await grant(broker)
        for payload in (b"1", b"2"):
            await publish(broker, *(kept(topic, payload) for topic in "abcd"))
        reader = reader_of(broker)
        assert payloads(await reader.next(1)) == {"a": b"2"}
        await grant(other, filter=[rule("payload", "eq", 1)])
        assert payloads(await reader.next(1)) == {"b": b"1"}
        erased = json.dumps([rule("$topic", "eq", "c")])
        await other.write(None, partial(erase, TRUCK.owner, "e", erased))
        assert payloads(await reader.next(1)) == {"d": b"1"}

        reader = reader_of(broker)
        await other.write(None, partial(commands.block, SHOP.owner, SHOP.name))
        with pytest.raises(Unauthenticated):
            await reader.next(1)


@asynchronous
async def test_a_message_that_kills_matchers_leaves_its_topic_with_none(brokers):
    async with brokers:
        await grant(broker := await brokers.broker())
        await publish(broker, kept("a"), kept("b"), kept("c"))
        await publish(broker, kept("a", b"2"), kept("b", b"2"), kept("c", b"2"))
        fatal = SimpleNamespace(positions=[position_of(broker.log.head_number, 2)])
        quarantine = broker.router.dispatcher.quarantine
        while not quarantine.is_fatal(fatal, SHOP.org):
            quarantine.killed(fatal, SHOP.org, was_alone=True)
        assert payloads(await rest_of(reader_of(broker))) == {"a": b"2", "c": b"2"}
        assert payloads(await rest_of(reader_of(broker, TRUCK))) == dict.fromkeys("abc", b"2")


@asynchronous
async def test_only_records_that_may_hold_the_answer_are_read(brokers, monkeypatch):
    async with brokers:
        broker, numbers = await brokers.broker(), set()
        await grant(broker, filter=[rule("$topic", "topic_filter", "eu/#")])
        await grant(broker, "hides-topics", fields=["payload"])
        await publish(broker, kept("eu/1"))
        for _ in range(10):
            await publish(broker, kept("eu/2"), kept("us/1"), Message("eu/1", b"2"))
        read = broker.log.cached  # Every read asks it first.
        monkeypatch.setattr(broker.log, "cached", lambda n, size: numbers.add(n) or read(n, size))
        for identity, topic_filter in [(SHOP, "us/#"), (SHOP, "eu/3"), (PORT, "#"), (VAN, "#")]:
            assert await reader_of(broker, identity, topic_filter).next(1) == []
        assert not numbers
        assert payloads(await rest_of(reader_of(broker))) == {"eu/1": b"1", "eu/2": b"1"}
        assert numbers == {each.record for each in broker.state.retained.of("acme").values()}


DEEP = b"[" * 64 + b"]" * 64
EVENTS = {
    b'{"a":1}': {"a": 1},
    b'{"payload":1}': {"payload": 1},
    b"1.50": {"payload": 1.5},
    b" 42\n": {"payload": 42},
    b"18446744073709551617": {"payload": 2**64 + 1},
    b'"a"': {"payload": "a"},
    b"a": {"payload": "a"},
    b'""': {"payload": ""},
    b"null": {"payload": None},
    b'[1, {"a": "\\u00e9"}]': {"payload": [1, {"a": "é"}]},
    b"\xff\x00": {"payload_base64": "/wA="},
    b"[%b1]" % (b"1, " * 9000): {"payload": [1] * 9001},
    DEEP[1:-1]: {"payload": json.loads(DEEP[1:-1])},
}
TEXTS = [b"NaN", b"1e999", b'{"a":1,"a":2}', b"{} {}", b'"\\ud800"', b'1,"b":2', b"a,\tb\n\0", DEEP]


@asynchronous
async def test_a_whole_view_gives_the_bytes_that_were_sent_and_another_only_its_data(brokers):
    events = EVENTS | {text: {"payload": text.decode()} for text in TEXTS}
    properties = Properties("text/x", 1, "reply", b"\xff", [("a", "1"), ("a", 'é"')], 10**6)
    options = itertools.cycle([{}, {"qos": 0}, {"qos": 2, "properties": properties}])
    run = [kept(f"t/{n:02}", payload, **next(options)) for n, payload in enumerate(events)]
    async with brokers:
        await grant(broker := await brokers.broker(), fields=["$topic", "payload"])
        await publish(broker, *run)
        whole, cut = [await rest_of(reader_of(broker, each)) for each in (TRUCK, SHOP)]
    assert [json.loads(data) for *_, data, _ in whole] == list(events.values())
    got = [Message(t.topic, t.payload(d), t.qos, t.retain, t.properties) for *_, d, t in whole]
    assert got == run
    assert {each[-1].origin for each in whole} == {origin_of(TRUCK.owner, "client")}
    for (*_, data, topical), event in zip(cut, events.values(), strict=True):
        assert json.loads(data) == {name: v for name, v in event.items() if name == "payload"}
        assert (topical.payload(data), topical.qos, topical.properties) == (data, 1, None)


@asynchronous
async def test_an_object_is_the_event_however_it_is_spelled(brokers):
    async with brokers:
        await publish(broker := await brokers.broker(), kept("t", b'\xef\xbb\xbf{ "a": 1.50 }\r\n'))
        assert payloads(await rest_of(reader_of(broker, TRUCK))) == {"t": b'{"a":1.5}'}


@pytest.mark.parametrize(
    ("bad", "code", "field"),
    [
        (kept("$SYS/x"), "invalid_request", "topic"),
        (kept("c", b"\xff" * 800), "too_large", "payload"),
        (kept("c", b" " * 20_000 + b"1"), "too_large", "payload"),
        (kept("c", properties=Properties("x" * 100)), "too_large", "properties"),
        (kept("c", properties=Properties("\uffff")), "invalid_request", "properties"),
        (kept("c"), "too_many_retained", None),
    ],
)
@asynchronous
async def test_a_run_is_stored_up_to_the_message_that_is_refused(brokers, bad, code, field):
    limits = {"max_event_bytes": 1000, "max_mqtt_properties_bytes": 100, "max_retained_topics": 2}
    async with brokers:
        broker = await brokers.broker(**limits)
        run = kept("a"), kept("b"), kept("a", b"2"), Message("d", b""), bad, kept("b", b"2")
        for messages, count in (run, 4), (run[4:], 0):
            accepted, refusal = await publish(broker, *messages)
            assert (accepted, refusal.code, refusal.field) == (count, code, field)
        assert payloads(await rest_of(reader_of(broker, TRUCK))) == {"a": b"2", "b": b"1"}
