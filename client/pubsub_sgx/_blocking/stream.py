"""`Stream`: performs the steps of `_core.feed` on a websocket, in the thread that reads."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Self

from pubsub_sgx import _network
from pubsub_sgx._base import BaseStream
from pubsub_sgx._core.feed import Feed
from pubsub_sgx._core.steps import (
    Connect,
    Disconnect,
    HangUp,
    Receive,
    Request,
    Send,
    Sleep,
    Step,
    Steps,
    run,
)
from pubsub_sgx._errors import GapError
from pubsub_sgx._models import Event
from pubsub_sgx._network import Network
from pubsub_sgx._websocket import WebSocket

# A waiting reader looks this often for an ack or a close from another thread.
_WAKE_S = 0.1


class Stream(BaseStream[object]):
    """Events in log order, each exactly once; for a consumer, at least once.

    Connected once entered; for one reader. Reading raises GapError where events are missing, and
    can go on afterwards. Any other error is final.
    """

    def __init__(self, feed: Feed, network: Network, request: Callable[[Step], object]) -> None:
        super().__init__(feed, network, request)
        self._socket: WebSocket | None = None
        # Reentrant, so that a signal handler that calls `ack` or `close` cannot deadlock the thread
        # that it interrupts. `_busy` tells such a call to leave the socket alone.
        self._lock = threading.RLock()
        self._busy = False

    def __enter__(self) -> Self:
        try:
            self._run(self._feed.open())
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._close(final=True)

    def close(self) -> None:
        """End the stream, and with it any loop that is reading. Any thread may call this."""
        self._close(final=False)

    def ack(self, cursor: str | None = None) -> None:
        """Tell the broker that all up to `cursor` is handled; by default, all handed out so far.

        Any thread may call this. It waits for no reply; leaving the block confirms the last ack.
        """
        self._feed.ack(cursor)
        if self._lock.acquire(blocking=False):  # If not, the reader sends it.
            try:
                if not self._busy:
                    self._run(self._feed.send_ack())
            finally:
                self._lock.release()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if not self._feed.pending:
            self._run(self._feed.fill())
        if self._feed.closed:
            raise StopIteration
        return self._feed.take_one()

    def receive(self, timeout_s: float | None = None) -> list[Event]:
        """The next frame's events, or none if the time ran out or the stream was closed."""
        self._run(self._feed.fill(timeout_s))
        return self._feed.take_all()

    def batches(self) -> Iterator[list[Event]]:
        """The events a frame at a time, which is the fastest way to read."""
        while events := self.receive():
            yield events

    def _close(self, *, final: bool) -> None:
        self._feed.closed = True
        with self._lock:
            if not self._busy:
                self._run(self._feed.finish(final=final))

    def _run(self, steps: Steps[None]) -> None:
        with self._lock:
            try:
                self._busy = True
                run(steps, self._perform)
            except GapError:
                raise
            except BaseException:
                # Ctrl-C can strike with a frame half read, so this connection is read no further.
                try:
                    run(self._feed.hang_up(), self._perform)
                finally:
                    self._perform(Disconnect())
                raise
            finally:
                self._busy = False

    def _perform(self, step: Step) -> object:
        return self._network.authorized(step, self._do_io)

    def _do_io(self, step: Step) -> object:
        try:
            match step:
                case Receive(timeout_s) if self._socket is not None:
                    return self._socket.receive(min(timeout_s, _WAKE_S))
                case Send(text) if self._socket is not None:
                    self._socket.send(text)
                case HangUp() if self._socket is not None:
                    self._socket.hang_up()
                case Connect(target, headers):
                    if self._network.must_attest and (failure := self._network.attest()):
                        return failure
                    self._socket = self._network.blocking_socket(target, headers)
                case Disconnect() if self._socket is not None:
                    self._socket.close()
                case Request():
                    return self._request(step)
                case Sleep(duration_s):
                    time.sleep(min(duration_s, _WAKE_S))
        except _network.SOCKET_ERRORS as error:
            return self._network.socket_outcome(error)
        return None
