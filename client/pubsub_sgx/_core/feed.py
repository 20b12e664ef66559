"""A stream's state: its cursor, the events not yet handed out, and when to reconnect."""

import math
from collections import deque
from contextlib import suppress
from urllib.parse import urlencode

from pubsub_sgx._core import codec
from pubsub_sgx._core.api import Api
from pubsub_sgx._core.retry import Backoff
from pubsub_sgx._core.steps import (
    Answer,
    Closed,
    Connect,
    Disconnect,
    Failure,
    Receive,
    Sleep,
    Steps,
)
from pubsub_sgx._errors import GapError, InputError, PubSubError, RefusedError, UnavailableError
from pubsub_sgx._models import Event

# The broker sends a position at least every 10 s, so this is two missed in a row.
SILENCE_S = 25.0

_FINAL_CLOSES = {
    4400: ("bad_frame", "the broker could not read a frame from this client"),
    4401: ("credential_ended", "the credential expired or was blocked; get a new one"),
    4404: ("subscription_gone", "the subscription was deleted or expired; create it again"),
}
_KNOWN_FRAMES = ("ready", "events", "position", "gap")


class Feed:
    """Gives each event exactly once, over any number of connections.

    The socket is read only when no event is pending, so `cursor` is always both the last place
    handed out and the right place to reconnect from. All state lives here, none in a generator:
    an operation may be abandoned at any step, as when a task is cancelled.
    """

    def __init__(
        self,
        api: Api,
        subscription: str | None,
        after: str | None,
        reconnect_for_s: float,
        silence_s: float,
    ) -> None:
        if not (reconnect_for_s >= 0 and 0 < silence_s < math.inf):
            raise InputError("reconnect_for_s must be 0 or more, and silence_s more than 0")
        self._api = api
        self._subscription = subscription
        self._reconnect_for_s = reconnect_for_s
        self._silence_s = silence_s
        self._backoff = Backoff(api.url, api.retry_for_s)
        self._from_now = after == "now"
        self._frame_cursor = self.cursor = None if self._from_now else after
        self._connected = False
        self._ready = False
        self._connect_at_s = -math.inf
        self._heard_at_s = 0.0
        self._error: PubSubError | None = None
        self.pending: deque[Event] = deque()
        self.closed = False

    def open(self) -> Steps[None]:
        while not self._ready and not self.closed:
            yield from self._advance(math.inf)

    def fill(self, timeout_s: float | None = None) -> Steps[None]:
        """Go on until events are pending, the time is up or the stream is closed."""
        if not self._ready and not self.closed:
            raise RuntimeError("read the stream inside its `with` block")
        deadline_s = math.inf if timeout_s is None else self._api.clock() + timeout_s
        while not self.pending and not self.closed:
            yield from self._advance(max(0.0, deadline_s - self._api.clock()))
            if self._api.clock() >= deadline_s:
                return

    def close(self) -> Steps[None]:
        self.closed = True
        self.pending.clear()
        yield Disconnect()

    def take_one(self) -> Event:
        event = self.pending.popleft()
        self.cursor = event.cursor if self.pending else self._frame_cursor
        return event

    def take_all(self) -> list[Event]:
        events = list(self.pending)
        if events:
            self.pending.clear()
            self.cursor = self._frame_cursor
        return events

    def _advance(self, wait_max_s: float) -> Steps[None]:
        if self._error is not None:
            raise self._error
        try:
            yield from self._receive(wait_max_s) if self._connected else self._connect(wait_max_s)
        except (RefusedError, UnavailableError) as error:
            self._error = error
        if self._error is not None:
            yield Disconnect()
            raise self._error

    def _connect(self, wait_max_s: float) -> Steps[None]:
        pause_s = self._connect_at_s - self._api.clock()
        if pause_s > 0:
            yield Sleep(min(pause_s, wait_max_s))
            return
        yield Disconnect()
        outcome: Answer | Failure | None = yield Connect(self._target())
        if self.closed:
            yield Disconnect()
        elif outcome is None:
            self._connected = True
            self._heard_at_s = self._api.clock()
        else:
            self._lost(outcome)

    def _receive(self, wait_max_s: float) -> Steps[None]:
        silent_at_s = self._heard_at_s + self._silence_s
        # A reader that was long away still looks at the socket before it calls the link dead.
        wait_s = max(silent_at_s - self._api.clock(), self._silence_s / 10)
        outcome: bytes | Closed | Failure | None = yield Receive(min(wait_s, wait_max_s))
        if self.closed:
            yield Disconnect()
        elif outcome is None:
            if self._api.clock() >= silent_at_s:
                self._lost(Failure(f"the stream was silent for {self._silence_s:g} s"))
        elif isinstance(outcome, Closed):
            self._lost(_passing_failure(outcome))
        elif isinstance(outcome, Failure):
            self._lost(outcome)
        else:
            self._heard_at_s = self._api.clock()
            self._accept(*self._parse(outcome))

    def _lost(self, outcome: Answer | Failure) -> None:
        self._connected = False
        now_s = self._api.clock()
        self._connect_at_s = now_s + self._backoff.pause_s(outcome, now_s)

    def _target(self) -> str:
        after = "now" if self.cursor is None and self._from_now else self.cursor
        query = {"subscription": self._subscription, "after": after}
        given = {name: value for name, value in query.items() if value is not None}
        return f"/v1/stream?{urlencode(given, errors='replace')}".removesuffix("?")

    def _parse(self, text: bytes) -> tuple[str, str, list[Event]]:
        with suppress(ValueError, KeyError, TypeError):
            frame = codec.decode(text)
            kind = frame["type"]
            if kind not in _KNOWN_FRAMES:
                return kind, "", []
            events = [
                Event(
                    each["cursor"],
                    each["subscriptions"],
                    each["publisher"],
                    each["time"],
                    each["data"],
                    each.get("sender"),
                )
                for each in (frame["events"] if kind == "events" else ())
            ]
            return kind, frame["cursor"], events
        # To skip the frame would be to lose its events in silence.
        raise UnavailableError(f"{self._api.url} sent a frame that this client cannot read")

    def _accept(self, kind: str, cursor: str, events: list[Event]) -> None:
        if kind == "ready":
            self._ready = True
            self._backoff.renew(self._reconnect_for_s)
            if self.cursor is None:
                self.cursor = cursor
        elif kind in _KNOWN_FRAMES:
            # Not on `ready`: a broker that accepts and at once closes must see pauses grow.
            self._backoff.relax()
            self._frame_cursor = cursor
            self.pending.extend(events)
            if not events:
                self.cursor = cursor
            if kind == "gap":
                raise GapError(cursor)


def _passing_failure(closed: Closed) -> Failure:
    """Describe a close that reconnecting may mend, and raise for one that it cannot."""
    if closed.code in _FINAL_CLOSES:
        raise RefusedError(closed.code, *_FINAL_CLOSES[closed.code])
    return Failure(f"the broker closed the stream ({closed.code} {closed.reason}".rstrip() + ")")
