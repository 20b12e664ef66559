"""One driver for each way of receiving events, so that one test body can run on them all.

To add a transport, subclass `Subscriber` and list it in `DRIVERS`.
"""

import json
import ssl
from abc import ABC, abstractmethod
from collections import deque
from typing import NamedTuple

from websockets.exceptions import ConnectionClosed

from support.broker import wait_until
from support.selis import Selis
from support.sse import EventStream

GAP = "gap"
SUBSCRIPTION = "everything"


class Closed(NamedTuple):
    code: int | None


class Subscriber(ABC):
    """Subscribes to everything. It reads its connection only during `receive`, but for buffers."""

    has_cursors = True  # It can resume, and the broker can tell it of a gap.
    has_close_codes = True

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


DRIVERS = [WebSocket, ServerSentEvents, SelisWebSocket, SelisLines]
