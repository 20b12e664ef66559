"""Reads the worker's stream in batches, and measures for how long it has been idle."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack

from pubsub_pipelines._columns.batch import Batch, Extra
from pubsub_pipelines._columns.column import MISSING, Column, objects
from pubsub_pipelines._plan import Plan
from pubsub_pipelines._worker.stamps import PIPELINE, Stamp
from pubsub_schemas.times import SECOND_NS
from pubsub_sgx import Client, Event, GapError, Stream, UnavailableError

logger = logging.getLogger("pubsub_pipelines")

_WAKE_S = 0.1
_RECONNECT_S = 0.5
_PROBE_S = 0.5  # Between probes of a quiet broker, and the longest that one may take.
_BATCH_FRAMES = 64


class Reader:
    """Reconnects by itself, since an outage that the client hid would count as idle time."""

    def __init__(
        self, client: Client, plan: Plan, shard: tuple[int, int] | None, after: str | None
    ) -> None:
        self._client, self._plan, self._shard = client, plan, shard
        self._stamp = Stamp(plan.name, None)
        self._subscription = f"pipeline.{plan.name}"
        self._open = ExitStack()
        self._stream: Stream | None = None
        self._waited_s = 0.0
        self.cursor = after

    def start(self) -> None:
        plan = self._plan
        self._client.put_subscription(
            self._subscription, plan.filter_document, start="now" if plan.from_now else "earliest"
        )
        self._connect()

    def close(self) -> None:
        self._stream = None
        self._open.close()

    def gather(self, most: int, linger_s: float, on_gap: Callable[[], None]) -> Batch:
        """The next batch, which may be empty. It waits up to `linger_s` to fill to `most`."""
        events: list[Event] = []
        try:
            stream = self._stream or self._connect()
            try:
                began_s = time.monotonic()
                events = stream.receive(_WAKE_S)
                until_s = time.monotonic() + linger_s
                self._waited_s += min(time.monotonic() - began_s, _WAKE_S)
                for _ in range(_BATCH_FRAMES):
                    left_s = until_s - time.monotonic()
                    if not 0 < len(events) < most or left_s <= 0:
                        break
                    events += stream.receive(left_s)
            finally:
                self.cursor = stream.cursor
        except GapError as gap:
            logger.warning("%s, so results may be incomplete", gap)
            on_gap()
        except UnavailableError:
            if self._stream is not None:
                logger.warning("the stream broke; connecting again")
            self.close()
            self._waited_s = 0.0
            time.sleep(_RECONNECT_S)
        # An identity receives what it publishes, so drop this pipeline's own output. `sender` is
        # set only on events from the worker's own org.
        is_ours = self._stamp.is_of_pipeline
        events = [e for e in events if not (PIPELINE in e.data and e.sender and is_ours(e.data))]
        self._waited_s = 0.0 if events else self._waited_s
        return self._as_batch(events)

    def take_quiet_s(self) -> float:
        """The seconds without an event since the last call.

        A dead connection is silent too, so they count only if the broker answers a probe promptly.
        """
        if self._waited_s < _PROBE_S:
            return 0.0
        waited_s, self._waited_s, began_s = self._waited_s, 0.0, time.monotonic()
        try:
            self._client.whoami()
        except UnavailableError:
            return 0.0
        return waited_s if time.monotonic() - began_s < _PROBE_S else 0.0

    def _connect(self) -> Stream:
        by = self._plan.shard_by if self._shard else None
        stream = self._client.stream(
            self._subscription,
            after=self.cursor,
            shard=self._shard,
            by=by,
            delay_s=self._plan.delay_ns / SECOND_NS,
            reconnect_for_s=0,
        )
        self._stream = self._open.enter_context(stream)
        self.cursor = stream.cursor
        return stream

    def _as_batch(self, events: list[Event]) -> Batch:
        # The log times are not converted to Arrow, since usually only the first is read.
        extras = {Extra.LOGGED: Column(objects([event.time for event in events]))}
        if Extra.PUBLISHER in self._plan.reads:
            extras[Extra.PUBLISHER] = Column.of([event.publisher for event in events])
        if Extra.SENDER in self._plan.reads:
            extras[Extra.SENDER] = Column.of([event.sender or MISSING for event in events])
        return Batch.of_events([event.data for event in events]).with_fields(extras)
