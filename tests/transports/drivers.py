"""One driver for each way of receiving events, so that one test body can run on them all.

To add a transport, subclass `Subscriber` and list it in `DRIVERS`.
"""

import json
import ssl
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import mqtt5
from websockets.exceptions import ConnectionClosed

from support.broker import cap_buffer, wait_until
from support.mqtt import Client
from support.selis import Selis
from support.sse import EventStream
from support.webhooks import Receiver

GAP = "gap"
SUBSCRIPTION = "everything"
SETUPS = ["sqlite", "through another proxy"]


class Closed(NamedTuple):
    code: int | None


class Subscriber(ABC):
    """Subscribes to everything. It reads its connection only during `receive`, but for buffers."""

    has_cursors = True  # It can resume, and the broker can tell it of a gap.
    has_close_codes = True
    has_session = False  # Its connection outlasts its subscriptions, but not a gap.

    def __init__(self, broker, token):
        self.caller = broker.caller_with(token)
        self.token = token

    @abstractmethod
    def connect(self):
        """Continues after the last event received, if the protocol can."""

    @abstractmethod
    def receive(self):
        """The next event's data, `GAP`, or `Closed`."""

    @abstractmethod
    def disconnect(self): ...

    @abstractmethod
    def unsubscribe(self): ...

    def close(self):
        self.disconnect()
        self.caller.close()

    def closed_with(self, code):
        """What `receive` gives when the broker ends the stream with that code."""
        return Closed(code if self.has_close_codes else None)


class WebSocket(Subscriber):
    def __init__(self, broker, token):
        super().__init__(broker, token)
        self.caller.subscribe([], SUBSCRIPTION)
        self.cursor = None

    def connect(self):
        self._stream, self._events = self._open(), deque()

    def receive(self):
        while not self._events:
            try:
                frame = self._stream.frame()
            except ConnectionClosed as closed:
                return Closed(closed.rcvd and closed.rcvd.code)
            if frame["type"] == "close":
                return Closed(frame["code"])
            if frame["type"] == "gap":
                return GAP
            self._events += frame.get("events", [])
        event = self._events.popleft()
        self.cursor = event["cursor"]
        return event["data"]

    def disconnect(self):
        self._stream.close()

    def unsubscribe(self):
        self.caller.ok("DELETE", f"/v1/subscriptions/{SUBSCRIPTION}")

    def _open(self):
        resume = {"after": self.cursor} if self.cursor else {}
        return self.caller.stream(subscription=SUBSCRIPTION, **resume)


class ServerSentEvents(WebSocket):
    def _open(self):
        resume = {"Last-Event-ID": self.cursor} if self.cursor else {}
        return EventStream(self.caller, resume, subscription=SUBSCRIPTION)


class SelisWebSocket(Subscriber):
    has_cursors = False
    kind = "frames"

    def __init__(self, broker, token):
        super().__init__(broker, token)
        self._selis = Selis(broker)

    def connect(self):
        # A SELIS subscription ends with its last connection, so each connection needs a new one.
        wait_until(lambda: not self.caller.ok("GET", "/v1/subscriptions")["items"])
        self._selis.subscribe(self.token, name=SUBSCRIPTION)
        self._socket = self._selis.connect(self.token, SUBSCRIPTION, self.kind)

    def receive(self):
        try:
            return json.loads(self._socket.line())
        except ConnectionClosed as closed:
            return Closed(closed.rcvd and closed.rcvd.code)
        except (ConnectionResetError, ssl.SSLEOFError):
            return Closed(None)

    def disconnect(self):
        self._socket.close()

    def unsubscribe(self):
        self._selis.post("/unsubscribe", {"authHash": self.token, "subscriptionId": SUBSCRIPTION})

    def close(self):
        super().close()
        self._selis.__exit__()


class SelisLines(SelisWebSocket):
    has_close_codes = False  # Its clients would take any line for an event, so it is reset.
    kind = "lines"


class Webhook(Subscriber):
    """Its receiver answers a request only once `receive` has come to it."""

    has_close_codes = False  # It is closed once it shows as stopped.

    def __init__(self, broker, token):
        super().__init__(broker, token)
        self.caller.subscribe([], SUBSCRIPTION)
        who = self.caller.ok("GET", "/v1/whoami")
        self._name, self._admin = who["name"], broker.caller("watcher", who["org"])
        self._receiver, self._items, self._seen = Receiver(broker), deque(), set()
        self._receiver.put(self.caller, subscription=SUBSCRIPTION)

    def connect(self):
        self._receiver.status = None

    def receive(self):
        while not self._items:
            wait_until(lambda: self._receiver.requests or self._is_stopped())
            if not self._receiver.requests:
                return Closed(None)
            request = self._receiver.next()
            if request.answered is None:
                request.answer(204)
                self._take(request.frame)
        return self._items.popleft()

    def disconnect(self):
        self._receiver.status = 503

    unsubscribe = WebSocket.unsubscribe

    def close(self):
        self.caller.http.delete("/v1/webhooks/hook")  # If that is refused, it has stopped anyway.
        self._receiver.close()
        self._admin.close()
        super().close()

    def _take(self, frame):
        if frame["type"] == "gap":
            self._items.append(GAP)
        for event in frame.get("events", []):
            assert event["cursor"] not in self._seen, "an acknowledged event has come again"
            self._seen.add(event["cursor"])
            self._items.append(event["data"])

    def _is_stopped(self):
        answer = self._admin.http.get("/v1/usage")
        if answer.status_code == 401:  # The whole org is blocked.
            return True
        [own] = [each for each in answer.json()["webhooks"] if each["name"] == self._name]
        return own["state"] == "stopped"


class Mqtt(Subscriber):
    """A persistent session at QoS 1."""

    has_close_codes = False  # A PUBACK that crosses the DISCONNECT resets the connection.
    has_session = True
    _FILTERS = "#", "$from/#"

    def connect(self):
        lasting = {"clean_start": False, "session_expiry_interval": 3600}
        self._client = Client(self.caller.broker, self.token, "c", **lasting)
        cap_buffer(self._client.socket)
        self.is_present = self._client.connack.session_present
        if not self.is_present:
            self.subscribe()

    def receive(self):
        with suppress(IndexError, ValueError):  # It was reset within a packet.
            if isinstance(packet := self._client.receive(), mqtt5.PublishPacket):
                with suppress(OSError):
                    self._client.ack(packet)
                return json.loads(packet.payload)
        return Closed(None)

    def disconnect(self):
        self._client.disconnect()

    def subscribe(self):
        assert self._client.subscribe(*self._FILTERS).reason_codes == [1, 1]

    def unsubscribe(self):
        self._client.send(mqtt5.UnsubscribePacket(self._client.next_id(), list(self._FILTERS)))
        assert self._client.receive().reason_codes == [0, 0]

    def close(self):
        self._client.close()
        self.caller.close()


DRIVERS = [WebSocket, ServerSentEvents, SelisWebSocket, SelisLines, Webhook, Mqtt]
