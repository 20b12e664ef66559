"""Retained messages, MQTT sessions and webhooks through checkpoints, trims and restores."""

from contextlib import ExitStack

import mqtt5
import pytest

from meetings.deal import END, PERSISTENT, Deal, payloads
from mqtt.receiving import subscribe, topic_filter
from pubsub_schemas.limits import MIB
from support.broker import Broker, wait_until
from support.cases import rule
from support.in_process import run, summary
from support.logs import record_of
from support.mqtt import FLAGS
from support.nats import Nats
from support.queries import data
from support.webhooks import PATIENT, Receiver

pytestmark = pytest.mark.processes

SHORT = "--retention-bytes", str(MIB), "--checkpoint-bytes", "1"
OPEN = [rule("open", "eq", True)]
KEPT, ERASED = {"open": True, "n": 1}, {"open": True, "n": 2}


def trim_all_so_far(deal):
    def is_trimmed():
        deal.hauler.publish({"bulk": "x" * 100_000})
        return not data(deal.shop, "search")

    wait_until(is_trimmed)


def await_checkpoint(broker, cursor):
    """A restart then has all up to that event from the checkpoint, and none from the records."""

    def has_passed():
        broker.caller("any", "filler", token=True).publish({"bulk": "x" * 5000})
        found = summary("log", "verify", "--dir", broker.dir, "--url", broker.url)["Checkpoint"]
        return int(found.split()[2].strip(",").replace(",", "")) >= record_of(broker, cursor)

    wait_until(has_passed)


def send_once(truck, n):
    """At QoS 2, under the same packet id each time, up to the PUBREC."""
    assert truck.publish("once", {"once": n}, qos=2, packet_id=7).reason_code == 0


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The folder of a broker that went on after its backup, and its webhook's receiver."""
    folder = tmp_path_factory.mktemp("history")
    with ExitStack() as stack, Broker(folder, *FLAGS, *PATIENT, *SHORT) as broker:
        deal = Deal(stack, broker, broker, "restored")
        deal.grant(filter=OPEN)
        deal.index("n")
        deal.retain(("trimmed", {"open": True}), ("hidden since", {"open": True}))
        trim_all_so_far(deal)
        for client_id in "same", "changed":
            subscribe(client := deal.reader(client_id, **PERSISTENT), "end", "$from/#")
            client.disconnect()
        deal.shop.subscribe()
        receiver = stack.enter_context(Receiver(broker, status=500))
        receiver.put(deal.shop)
        deal.retain(("kept", KEPT), ("erased", ERASED))
        deal.retain(("kept", {"open": False}), ("hidden since", {"open": False}))
        send_once(truck := deal.truck(client_id="truck", **PERSISTENT), 0)
        await_checkpoint(broker, deal.hauler.publish({})["cursor"])
        assert deal.retained() == {"kept": KEPT, "erased": ERASED}
        summary("backup", folder / "backup", "--dir", broker.dir, "--url", broker.url)

        truck.send(mqtt5.PubRelPacket(7))
        assert truck.receive().reason_code == 0
        deal.hauler.ok("POST", "/v1/erasures", {"filter": [rule("n", "eq", 2)]})
        for client_id, added in ("same", "end"), ("changed", "news"):
            client = deal.reader(client_id, **PERSISTENT)
            client.send(mqtt5.SubscribePacket(1, [topic_filter(added)]))
            while not isinstance(client.receive(), mqtt5.SubAckPacket):
                pass
        broker.stop()
        yield folder, receiver


@pytest.mark.parametrize("keeps_revocations", [False, True], ids=["plain", "newer, on NATS"])
def test_a_restore_gives_back_what_waited_and_loses_no_later_message(
    history, tmp_path, keeps_revocations
):
    folder, receiver = history
    receiver.status = 204
    with ExitStack() as stack:
        more, expected = [], {"kept": KEPT, "erased": ERASED}
        if keeps_revocations:
            nats = stack.enter_context(Nats(tmp_path))
            more = ["--keep-revocations", folder / "broker", "--log", nats.url]
            del expected["erased"]
        restored = run("restore", folder / "backup", "--dir", tmp_path / "broker", *more)
        assert restored.status == 0, restored.stderr
        assert ("MQTT session changed of ann ends" in restored.stderr) == keeps_revocations
        receiver.requests.clear()
        broker = stack.enter_context(Broker(tmp_path, *FLAGS, *PATIENT))
        deal, events = Deal(stack, broker, broker, "restored"), list(expected.values())

        same, changed = (deal.reader(each, **PERSISTENT) for each in ("same", "changed"))
        assert same.connack.session_present
        assert changed.connack.session_present != keeps_revocations
        assert payloads(*deal.due(same)) == events
        assert receiver.data_until(END) == events
        assert deal.retained() == expected
        deal.index("n")
        assert data(deal.shop, "search", filter=[rule("n", "in", [1, 2])]) == events

        truck = deal.truck(client_id="truck", **PERSISTENT)
        assert truck.connack.session_present
        send_once(truck, 1)
        own = broker.caller("truck", deal.hauler_org)
        assert data(own, "search", filter=[rule("once", "ge", 0)]) == [{"once": 0}, {"once": 1}]
