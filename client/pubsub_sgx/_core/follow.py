"""A stream that begins with a snapshot: the latest event of each key, and then all that follow."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from typing import TypeVar

from pubsub_sgx._core.api import Api
from pubsub_sgx._core.feed import Feed, Source
from pubsub_sgx._core.queries import Query
from pubsub_sgx._core.steps import Answer, Failure, Sleep, Steps
from pubsub_sgx._errors import GapError, PubSubError
from pubsub_sgx._models import Event, Filter

T = TypeVar("T")

# How long the subscription outlives a program that was killed, or a broken connection.
_TTL_S = 300
_SNAPSHOT_TRIES = 3


class SnapshotFeed(Feed):
    """Runs `latest`, and then streams from its cursor, on a temporary subscription.

    That subscription starts at "earliest". So it reaches back to the cursor whenever it is made:
    after the query, with a delay, or once more when a long outage has let it expire.
    """

    def __init__(
        self,
        api: Api,
        by: str,
        constraints: Filter,
        delay_s: float,
        reconnect_for_s: float,
        silence_s: float,
        *,
        renews_token: bool,
    ) -> None:
        source = Source(delay_s=delay_s)
        super().__init__(api, source, reconnect_for_s, silence_s, renews_token=renews_token)
        self._filter = constraints
        self._new_query: Callable[[], Query] = lambda: api.latest(by, constraints, delay_s=delay_s)

    def open(self) -> Steps[None]:
        snapshot = yield from self._unless_closed(self._snapshot())
        yield from super().open()
        if snapshot:
            # To resume from the query's cursor now would skip the snapshot.
            self.cursor, self.in_snapshot = None, True
            self.pending.extend(snapshot)

    def finish(self, *, final: bool) -> Steps[None]:
        yield from super().finish(final=final)
        made, self._source = self._source.subscription, replace(self._source, subscription=None)
        if made is not None:
            # One try, so that leaving is quick. If it fails, the TTL removes the subscription.
            with suppress(PubSubError):
                yield from replace(self._api, retry_for_s=0).delete_subscription(made)

    def _snapshot(self) -> Steps[list[Event]]:
        """Nothing of it is handed out yet, so one that retention cuts into is taken again."""
        for _ in range(_SNAPSHOT_TRIES - 1):
            with suppress(GapError):
                return (yield from self._read_all(self._new_query()))
        return (yield from self._read_all(self._new_query()))

    def _read_all(self, query: Query) -> Steps[list[Event]]:
        events = []
        while (event := (yield from query.next_event())) is not None:
            events.append(event)
        self._frame_cursor = self.cursor = query.cursor
        return events

    def _connect(self, wait_max_s: float) -> Steps[None]:
        if self._source.subscription is None:
            creation = self._api.create_subscription(self._filter, start="earliest", ttl_s=_TTL_S)
            if made := (yield from self._unless_closed(creation)):
                self._source = replace(self._source, subscription=made["id"])
        else:
            yield from super()._connect(wait_max_s)

    def _lost(self, outcome: Answer | Failure) -> None:
        if isinstance(outcome, Answer) and outcome.status == HTTPStatus.NOT_FOUND:
            self._source = replace(self._source, subscription=None)
            outcome = Failure("the subscription expired while the stream was away")
        super()._lost(outcome)

    def _unless_closed(self, steps: Steps[T]) -> Steps[T | None]:
        """Run an operation of the API. It needs whole pauses, and a stream may end one early."""
        outcome = None
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as finished:
                result: T = finished.value
                return result
            if isinstance(step, Sleep):
                outcome, until_s = None, self._api.clock() + step.duration_s
                while not self.closed and (left_s := until_s - self._api.clock()) > 0:
                    yield Sleep(left_s)
            elif self.closed:
                return None
            else:
                outcome = yield step
