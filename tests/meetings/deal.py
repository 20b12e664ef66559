"""Two fresh orgs, one of which shares its events with the other by every way that there is."""

import json
import secrets

import pytest

from mqtt.receiving import subscribe, take
from support import queries
from support.mqtt import Client
from support.webhooks import Receiver

PERSISTENT = {"clean_start": False, "session_expiry_interval": 3600}
END = {"end": True}


def on(usual, long=None):
    """Runs a test on "sqlite" or on "cluster", and among the `long` tests on the other too."""
    setups = [usual, pytest.param(long, marks=pytest.mark.long)] if long else [usual]
    return pytest.mark.parametrize("proxies", setups, indirect=True)


class Deal:
    """The `hauler` writes through one proxy, and the `shop` reads through the other."""

    def __init__(self, stack, writing, reading, name=None):
        self._stack, self.writing, self.reading = stack, writing, reading
        self.name = name or secrets.token_hex(4)
        self.hauler_org, self.shop_org = f"hauler-{self.name}", f"shop-{self.name}"
        self.hauler = writing.caller("desk", self.hauler_org, token=True)
        self.shop = reading.caller("ann", self.shop_org, token=True)
        self.shop_admin = writing.caller("boss", self.shop_org, token=True)
        self.operator = writing.caller("olga", "cloud", roles=["operator"], token=True)
        for each in self.hauler, self.shop, self.shop_admin, self.operator:
            stack.callback(each.close)

    def grant(self, **terms):
        self.hauler.grant("deal", **{"group": f"org:{self.shop_org}", "since": None, **terms})

    def index(self, *paths):
        """Returns once the reading proxy has built them."""
        queries.index(self.reading.caller("desk", self.hauler_org, token=True), *paths)

    def truck(self, **options):
        token = self.writing.issue("truck", self.hauler_org, token=True)
        return self._stack.enter_context(Client(self.writing, token, **options))

    def retain(self, *messages, **options):
        """Each is a topic and a payload."""
        with self.truck() as truck:
            for topic, payload in messages:
                assert truck.publish(topic, payload, retain=True, **options).reason_code == 0

    def reader(self, client_id=None, token=None, at=None, **options):
        """An MQTT client with the shop's identity."""
        token = token or self.reading.issue("ann", self.shop_org, token=True)
        return self._stack.enter_context(Client(at or self.reading, token, client_id, **options))

    def session(self, token=None, **options):
        return self.reader("session", token, **PERSISTENT, **options)

    def receiver(self, status=204):
        self._stack.callback(self._delete_webhooks)
        return self._stack.enter_context(Receiver(self.reading, status))

    def mark_end(self):
        """Publishes END for the shop alone, on the topic `end`."""
        params = {"topic": "end", "to": f"org:{self.shop_org}"}
        return self.shop_admin.publish(END, params=params)["cursor"]

    def due(self, *clients):
        """For each client, which has subscribed to `end`, its packets up to a new END."""
        self.mark_end()
        return [before_end(each) for each in clients]

    def retained(self, content=None):
        """The hauler's retained messages, by the topics that it gave them."""
        with self.reader() as client:
            assert subscribe(client, "end") == [1]
            assert subscribe(client, f"$from/{self.hauler_org}/#", content=content) == [1]
            [packets] = self.due(client)
        return {each.topic.split("/", 2)[2]: json.loads(each.payload) for each in packets}

    def _delete_webhooks(self):
        """Or the shared brokers would go on trying them."""
        if self.reading.process is not None:
            ann = self.reading.caller("ann", self.shop_org, token=True)
            ann.http.delete("/v1/webhooks/hook")


def before_end(client):
    packets = []
    while (packet := take(client, 1)[0]).topic != "end":
        packets.append(packet)
    return packets


def payloads(packets):
    return [json.loads(each.payload) for each in packets]
