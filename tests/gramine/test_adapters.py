"""MQTT, webhooks, indexes and the console, which need sockets and files of their own."""

import pytest

from support import mqtt, queries
from support.broker import Broker
from support.gramine import DirectProxy, make
from support.webhooks import Receiver

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def proxy(place, matchers):
    config = place / "broker/config.toml"
    original = config.read_text()
    config.write_text('mqtt_port = 0\nwebhook_hosts = ["127.0.0.1"]')
    try:
        make(place, "proxy-vault")
        with DirectProxy(place, *matchers) as proxy:
            yield proxy
    finally:
        config.write_text(original)
        make(place, "proxy-vault")


def test_an_mqtt_message_reaches_a_subscriber_a_webhook_and_a_query(proxy, tmp_path):
    ann = proxy.caller("ann", "doors")
    ann.subscribe([], "all")
    queries.index(ann, "n")
    credential = proxy.issue("ann", "doors", (), ("publish", "subscribe"))
    # The receiver takes its certificate from a native broker's folder.
    with Broker(tmp_path) as native, Receiver(native) as receiver:
        receiver.put(ann)
        with mqtt.Client(proxy, credential) as client:
            client.subscribe("#")
            client.publish("t", {"n": 1}, qos=0)
            assert client.receive().topic == "t"
        assert receiver.next().data == [{"n": 1}]
    assert queries.data(ann, "latest", by="n") == [{"n": 1}]
    assert proxy.caller_with(None).http.get("/console/").status_code == 200
