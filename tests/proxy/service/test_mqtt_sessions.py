"""What one org's MQTT sessions can do to a broker, which runs in the test's own event loop."""

import asyncio
import json
import math

import pytest

from pubsub_proxy.delivery.consumers import Acks
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log import entries
from pubsub_proxy.matching import backlog
from pubsub_proxy.service.mqtt_sessions import registry
from pubsub_proxy.service.mqtt_sessions.session import (
    Progress,
    SessionHolder,
    SessionSubscription,
    ephemeral,
)
from pubsub_proxy.service.roles import Backend
from pubsub_proxy.state import rationing, writer
from pubsub_proxy.state.model import CONSUMER, Lease
from pubsub_schemas.identity import ROLES, Identity
from support.brokers_in_loop import Brokers, until
from support.cases import rule
from support.stores import asynchronous

SHOP = Credential(Identity("shop", "app", roles=ROLES), 0, math.inf)
START = Progress(0, 0, 0)


class Deaf:
    """A sink that never has room."""

    def __init__(self):
        self.has_room = asyncio.Event()

    def window(self):
        return 0

    def progress(self):
        return START

    def end(self, reason):
        pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = Folder(tmp_path_factory.mktemp("sessions") / "broker")
    made.fill()
    return made


@pytest.fixture
def brokers(folder, tmp_path):
    return Brokers(folder, tmp_path / "log.sqlite")


async def connect(broker, client_id, expiry_s):
    holder = SessionHolder(Backend(broker, None, None, None), SHOP)
    session = await holder.connect(client_id, False, expiry_s, lambda: None)
    await session.open_stream(Deaf())
    return session


def subscription(topic):
    text = json.dumps([rule("$topic", "eq", topic)])
    return SessionSubscription(topic, ephemeral(text).id, text, True, 1, False, False, 0)


@asynchronous
async def test_an_org_over_its_share_of_the_log_only_delays_its_own_saves(brokers, monkeypatch):
    def is_over_share(*_):
        refusals.append(None)
        return len(refusals) < 5

    monkeypatch.setattr(registry, "_SAVE_PERIOD_S", 0.01)
    monkeypatch.setattr(registry, "_SWEEP_PERIOD_S", 0.01)
    monkeypatch.setitem(rationing._ALLOWANCES, entries.MqttSessionSaved, (0, 0))
    async with brokers:
        broker, refusals = await brokers.broker(), []
        session = await connect(broker, "c", 60)
        monkeypatch.setattr(broker.state.retention, "are_changes_over_share", is_over_share)
        session.save_soon()
        await until(lambda: refusals)
        await session.close(START, 60)
        await until(lambda: not broker.state.mqtt_sessions.find(session.owner, "c").is_connected)


@asynchronous
async def test_sessions_change_their_filters_no_faster_than_matchers_follow(brokers, monkeypatch):
    """Each batch of every org looks through the queues that a matcher has yet to apply."""

    async def churn(name):
        session = await connect(broker, name, 60)
        for n in range(3):
            topics = [f"{name}/{n}/{i}" for i in range(10)]
            await session.change(list(map(subscription, topics)), list(session.subscriptions))
        return session

    def counting(self, need):
        counts.append(len(self.pending))
        return queue(self, need)

    queue, counts, names = backlog.Backlog._queue, [], list(map(str, range(40)))
    monkeypatch.setattr(backlog.Backlog, "_queue", counting)
    monkeypatch.setattr(backlog, "CROWDED_IDS", 10)
    async with brokers:
        broker = await brokers.broker()
        sessions = await asyncio.gather(*map(churn, names))
        await asyncio.gather(*(each.close(START, 60) for each in sessions))
        sessions = await asyncio.gather(*(connect(broker, each, 60) for each in names))
        await asyncio.gather(*(each.close(START, 60) for each in sessions))
        await until(lambda: not any(member.backlog.pending for member in broker.pool))
    assert max(counts) < 50  # Those that wait, and those of the message on its way.


@asynchronous
async def test_sessions_that_all_end_at_once_are_saved_and_crowd_out_no_other_orgs_ack(
    brokers, monkeypatch
):
    async with brokers:
        broker, other = await brokers.broker(), Lease("port", "app", CONSUMER, "work")
        sessions = await asyncio.gather(*(connect(broker, str(n), 60) for n in range(30)))
        monkeypatch.setattr(writer, "QUEUE_MAX", 40)
        own = [Acks(broker.log_writer, Lease("shop", "app", CONSUMER, str(n))) for n in range(30)]
        acks = [*own, Acks(broker.log_writer, other)]
        for each in acks:
            each.note(1)
        closings = [each.close(START, 61) for each in sessions]
        await asyncio.gather(*closings, *(each.flush() for each in acks))

        stored = broker.state.mqtt_sessions.sessions.of(SHOP.identity.owner)
        assert [each.expiry_s for each in stored.values()] == [61] * 30
        assert len(broker.state.consumers(SHOP.identity.owner)) == 30
        assert list(broker.state.consumers(other.owner)) == ["work"]
