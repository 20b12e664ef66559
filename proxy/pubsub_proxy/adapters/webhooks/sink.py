"""One try at a webhook: a stream whose frames are POSTed, one at a time, until one fails."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from pubsub_proxy.adapters.webhooks.connection import ReceiverConnection
from pubsub_proxy.adapters.webhooks.frame_limit import FrameLimit
from pubsub_proxy.adapters.webhooks.messages import Answer, Failure, signed_request
from pubsub_proxy.adapters.webhooks.unsent import UnsentRequests
from pubsub_proxy.base.waiting import unless, wait_at_most
from pubsub_proxy.service.streams import Close, Events, Notice, cursor_of, render
from pubsub_proxy.service.webhooks.assignment import Assignment

_IDLE_S = 4  # Many servers close an idle connection after 5 s, which a request could run into.
_BODY_WAIT_S = 0.2  # An answer's body is read only to keep the connection.
_GRACE_S = 2  # When the stream ends, a request under way has this long, or else is sent again.


class _Posted(NamedTuple):
    """All that is kept of a frame while its answer is awaited, since a retry is matched again."""

    cursor: str
    events: int


class WebhookSink:
    """It has room while no request is under way, and connects only when there is something to send.

    Events stay in the stream's outbox until then, so whatever is revoked meanwhile is not sent.
    """

    def __init__(
        self,
        assignment: Assignment,
        dial: Callable[[], Awaitable[ReceiverConnection]],
        timeout_s: float,
        limit: FrameLimit,
        unsent: UnsentRequests,
        tries: Counter[str],
    ) -> None:
        self._assignment = assignment
        self._dial = dial
        self._timeout_s = timeout_s
        self._limit = limit
        self._unsent = unsent
        self._unsent_bytes = 0  # Its own part of those.
        self._tries = tries
        self._connection: ReceiverConnection | None = None
        self._gap: Notice | None = None  # Taken from the stream, and not yet posted.
        self._posted: _Posted | None = None  # Until it is acknowledged.
        self._has_work, self._is_done = asyncio.Event(), asyncio.Event()
        self.has_room = asyncio.Event()
        self.has_room.set()

    async def run(self, connects_first: bool) -> Close | None:
        """Raises if the try fails. Otherwise returns why the broker has closed the stream, if so.

        With `connects_first`, nothing is matched for a receiver that cannot be reached.
        """
        try:
            if connects_first:
                await unless(self._assignment.ending, self._connect())
            return await self._stream()
        finally:
            self._disconnect()

    def write(self, item: Events | Notice) -> None:
        assert (self._gap or self._posted) is None, "the position would pass an unanswered frame"
        if not isinstance(item, Notice):
            self._post(item)  # `_window` has just let them through, so there is a connection.
        elif item.kind == "gap":
            self._gap = item
        else:
            self._assignment.pass_over(item)
            return
        self._wake()

    async def _stream(self) -> Close | None:
        posting = asyncio.create_task(self._serve_receiver())
        ending = asyncio.create_task(self._assignment.ending.wait())
        for task in posting, ending:
            task.add_done_callback(lambda _: self._is_done.set())
        try:
            async with self._assignment.open(self._window) as session:
                reason = await unless(self._is_done, session.run(self))
            self._is_done.set()
            if self._posted is not None:
                await asyncio.wait([posting], timeout=_GRACE_S)
        finally:
            ending.cancel()
            posting.cancel()
            await asyncio.wait([posting])
        if not posting.cancelled():
            posting.result()  # Raises if it has failed.
        return reason

    @property
    def _is_connected(self) -> bool:
        return self._connection is not None and not self._connection.is_stale

    @property
    def _must_stop(self) -> bool:
        return self._assignment.ending.is_set() or self._assignment.obstacle() is not None

    def _window(self) -> int:
        """How many events it can take. The session asks just before they leave the outbox."""
        if self._must_stop:
            self.has_room.clear()
            self._is_done.set()
        elif not (self._is_connected and self._unsent.has_room.is_set()):
            self._wake()
        return self._limit.events if self.has_room.is_set() else 0

    def _wake(self) -> None:
        self.has_room.clear()
        self._has_work.set()

    def _post(self, frame: Events | Notice) -> None:
        assert self._connection is not None
        hook = self._assignment
        name = f"{hook.org}/{hook.name}/{hook.id}"
        request = signed_request(hook.url, name, hook.secret, render(frame), time.time())
        self._set_unsent(self._connection.write(request))
        events = 0 if isinstance(frame, Notice) else len(frame)
        self._gap, self._posted = None, _Posted(cursor_of(frame) or "", events)

    async def _serve_receiver(self) -> None:
        while not self._is_done.is_set():
            if not await wait_at_most(_IDLE_S, self._has_work):
                self._disconnect()
                await self._has_work.wait()
            self._has_work.clear()
            if self._posted is None:
                await self._unsent.has_room.wait()
            if not self._is_connected:
                await self._connect()
            if self._gap is not None:
                await self._assignment.read_barrier()  # The session passes one only for events.
                if self._must_stop:
                    return
                self._post(self._gap)
            if self._posted is not None:
                await self._await_answer(self._posted)
            self.has_room.set()

    async def _await_answer(self, posted: _Posted) -> None:
        connection, answer = self._connection, Answer()
        assert connection is not None
        try:
            async with asyncio.timeout(self._timeout_s):
                # A receiver may refuse a request, and close, before it has read all of it.
                with suppress(ConnectionError):
                    await connection.drain()
                self._set_unsent(0)
                while answer.status is None:
                    answer.feed(await connection.read())
        except TimeoutError:
            self._limit.note_too_large(posted.events)
            raise Failure(f"the receiver did not answer within {self._timeout_s} s") from None
        except OSError:
            raise Failure("the connection to the receiver broke") from None
        if answer.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            self._limit.note_too_large(posted.events)
        if answer.status // 100 != 2:
            redirect = ", and redirects are not followed" if answer.status // 100 == 3 else ""
            raise Failure(f"the receiver answered {answer.status}{redirect}")
        self._posted = None
        self._limit.note_accepted(posted.events)
        self._assignment.acknowledge(posted.cursor)
        self._tries["acknowledged"] += 1
        with suppress(OSError):
            async with asyncio.timeout(_BODY_WAIT_S):
                while not answer.is_over:
                    answer.feed(await connection.read())
        if answer.keeps_alive:
            connection.set_idle()
        else:
            self._disconnect()

    async def _connect(self) -> None:
        self._disconnect()
        self._connection = await self._dial()

    def _set_unsent(self, size: int) -> None:
        self._unsent.add(size - self._unsent_bytes)
        self._unsent_bytes = size

    def _disconnect(self) -> None:
        self._set_unsent(0)
        if self._connection is not None:
            self._connection.close()
            self._connection = None
