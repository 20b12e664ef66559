"""`Publisher`: batches single events, and sends the batches from a background thread."""

import threading
import time
from collections.abc import Callable
from typing import Self

from pubsub_sgx._core.batch import EventBatch, Outbox
from pubsub_sgx._models import Document, Receipt


class Publisher:
    """Sends events in order from a background thread. Leaving the block stores what is left.

    If a request fails and cannot be retried, nothing later is sent, and every call from then on
    raises its error, as does leaving the block. Threads may share a publisher.
    """

    def __init__(
        self,
        outbox: Outbox,
        send: Callable[[EventBatch], Receipt],
        encode: Callable[[object], bytes],
    ) -> None:
        self._outbox = outbox
        self._send = send
        self._encode = encode
        self._changed = threading.Condition()
        self._sender = threading.Thread(target=self._drain, name="pubsub-sgx", daemon=True)

    def __enter__(self) -> Self:
        with self._changed:
            self._sender.start()
            self._outbox.open = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._changed:
            self._outbox.close()
            self._changed.notify_all()
        self._sender.join()
        if error is not self._outbox.error:
            self._outbox.check()

    @property
    def stored(self) -> int:
        """How many events, from the first, the broker has confirmed."""
        return self._outbox.stored

    @property
    def skipped(self) -> int:
        """How many of those it had already, by their `id`."""
        return self._outbox.skipped

    def publish(self, event: Document) -> None:
        """Queue the event as it is now. Waits while the queue is full."""
        encoded = self._encode(event)
        with self._changed:
            while not self._outbox.offer(encoded, time.monotonic()):
                self._changed.notify_all()
                self._changed.wait()
            if self._outbox.just_started:
                self._changed.notify_all()

    def flush(self) -> None:
        """Return once every event queued so far is on disk."""
        with self._changed:
            count = self._outbox.taken
            self._outbox.send_now()
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._outbox.settled(count))

    def _drain(self) -> None:
        try:
            while (batch := self._next_batch()) is not None:
                receipt = self._send(batch)
                with self._changed:
                    self._outbox.confirm(receipt)
                    self._changed.notify_all()
        except Exception as error:
            with self._changed:
                self._outbox.fail(error)
                self._changed.notify_all()

    def _next_batch(self) -> EventBatch | None:
        with self._changed:
            while (wait_s := self._outbox.wait_s(time.monotonic())) != 0:
                self._changed.wait(wait_s)
            self._changed.notify_all()
            return self._outbox.take()
