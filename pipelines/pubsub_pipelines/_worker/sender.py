"""Publishes a worker's outbox, and finds out how much of it was published before a crash."""

from __future__ import annotations

import logging
import secrets
import threading
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import TypeVar

from pubsub_pipelines._errors import PipelineError
from pubsub_pipelines._plan import FAILED
from pubsub_pipelines._worker.stamps import PIPELINE, SHARD, Stamp
from pubsub_schemas.paths import Event
from pubsub_sgx import Client, GapError, RefusedError, UnavailableError

logger = logging.getLogger("pubsub_pipelines")

T = TypeVar("T")

_RETRY_S = 1.0
_BAD_EVENT_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
_RESTART = "restart"
_SUBSCRIPTION_TTL_S = 60


class Sender:
    def __init__(self, client: Client, stamp: Stamp, name: str, stop: threading.Event) -> None:
        """`name` is that of the client's identity."""
        self._client = client
        self._stamp = stamp
        self._name = name
        self._stop = stop

    def retrying(self, action: Callable[[], T]) -> T:
        """Retry the action for as long as the broker is unavailable, or until the worker stops."""
        while True:
            try:
                return action()
            except UnavailableError as error:
                logger.warning("%s; trying again", error)
                if self._stop.wait(_RETRY_S):
                    raise

    def send(self, events: Sequence[Event], key: str) -> str | None:
        """Publish the events under this idempotency key, and return the cursor after them.

        If the broker refuses them, bisect to find each event at fault, and replace it by a notice.
        """
        try:
            return self._client.publish(events, idempotency_key=key).cursor
        except RefusedError as error:
            if error.status not in _BAD_EVENT_STATUSES:
                raise
            rest, reason = events[error.stored :], error.detail
        if len(rest) > 1:
            self.send(rest[: len(rest) // 2], f"{key}<")
            return self.send(rest[len(rest) // 2 :], f"{key}>")
        logger.warning("the broker refused a result: %s", reason)
        notice = self._stamp.on({"step": "output", "reason": reason}, FAILED)
        return self._client.publish(notice, idempotency_key=f"{key}!").cursor

    def head(self) -> str | None:
        """A cursor at the end of the log."""
        with self._client.stream(after="now") as stream:
            return stream.cursor

    def read_back(self, after: str | None) -> tuple[int, str]:
        """How many events this worker published after the cursor, and a cursor past them.

        It is for when the broker may have forgotten the idempotency key. It publishes a random
        marker event, and reads the log up to that.
        """
        ours = [{"key": PIPELINE, "op": "prefix", "val": self._stamp.name}]
        made = self._client.create_subscription(ours, start="earliest", ttl_s=_SUBSCRIPTION_TTL_S)
        marker = self._stamp.on({"marker": secrets.token_hex(16)}, _RESTART)
        self._client.publish(marker)
        count = 0
        try:
            with self._client.stream(made["id"], after=after) as stream:
                while (event := next(stream)).data != marker:
                    count += event.sender == self._name and self._is_ours(event.data)
        except GapError:
            problem = (
                "the broker no longer has the log that shows whether its last results were sent"
            )
            raise PipelineError(
                "checkpoint", problem, "start afresh with another --state"
            ) from None
        return count, event.cursor

    def _is_ours(self, event: Event) -> bool:
        stamp = self._stamp
        is_of_shard = stamp.is_of_pipeline(event) and event.get(SHARD) == stamp.shard
        return is_of_shard and not stamp.is_on(event, _RESTART)
