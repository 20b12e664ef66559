"""One connection's use of an MQTT session: its subscriptions, and the stream that carries them."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from functools import partial
from typing import Protocol

from pubsub_proxy.delivery.session import StreamRequest, StreamSession
from pubsub_proxy.delivery.sink import Close, Sink
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.matching.ephemeral import Selection, ephemeral
from pubsub_proxy.service.broker import Broker
from pubsub_proxy.service.mqtt_sessions.registry import Claim
from pubsub_proxy.service.roles import Role
from pubsub_proxy.state import mqtt_session_commands as commands
from pubsub_proxy.state.model import Subscription
from pubsub_proxy.state.mqtt_session_commands import Progress
from pubsub_proxy.state.mqtt_sessions import SessionSubscription
from pubsub_schemas.errors import BrokerError, OverQuota

__all__ = ["ClientSession", "Progress", "SessionHolder", "SessionSubscription", "ephemeral"]

Subscriptions = dict[str, SessionSubscription]  # By topic filter.

logger = logging.getLogger(__name__)


class SessionSink(Sink, Protocol):
    def window(self) -> int:
        """How many more events it can take."""

    def progress(self) -> Progress: ...

    def end(self, reason: Close | BrokerError) -> None:
        """Closes the connection, since its stream has ended."""


class SessionHolder(Role):
    """Any identity may have a session, as one that only publishes needs one too."""

    ROLE = None

    async def connect(
        self, client_id: str, clean_start: bool, expiry_s: int, on_takeover: Callable[[], None]
    ) -> ClientSession:
        """Once another connection has the session, `on_takeover` must lead to its `close`."""
        broker, credential = self._broker, self._credential
        expiry_s = min(expiry_s, broker.settings.max_mqtt_session_s)
        if not clean_start and "subscribe" not in credential.identity.roles:
            # It is refused before the takeover, which would close a connection that has the role.
            sessions = await self._read(lambda state: state.mqtt_sessions)
            if sessions.subscriptions(self._owner, client_id):
                credential.require("subscribe")
        claim = await broker.mqtt_sessions.claim(
            credential, client_id, clean_start, expiry_s, on_takeover
        )
        return ClientSession(broker, credential, claim, expiry_s)


class ClientSession:
    """Its coroutines are called one at a time, and `close` comes last."""

    def __init__(self, broker: Broker, credential: Credential, claim: Claim, expiry_s: int) -> None:
        self._broker = broker
        self._credential = credential
        self._claim = claim
        self.owner, self.client_id, _ = claim.holder
        self.expiry_s = expiry_s
        self.expires_at_s = credential.expires_at_s  # The connection's, not the session's.
        self.connection = claim.holder.connection if claim.is_stored else None
        self.is_present = claim.resumed is not None
        found = claim.resumed or commands.Resumed(Progress(0, 0, 0), [], 0)
        self.resumed_at, resumed, self.former_expiry_s = found
        self.subscriptions: Subscriptions = {each.id: each for each in resumed}
        self.skipped = broker.mqtt_sessions.skipped
        self._stream: StreamSession | None = None
        self._closing = AsyncExitStack()

    @property
    def passed(self) -> int:
        """The stream has given its sink all that it is due up to here."""
        return self._stream.stream.sent if self._stream else 0

    def stored_filter(self, subscription_id: str) -> str | None:
        found = self._broker.state.subscription_tables.find(self.owner, subscription_id)
        return found and found.filter

    def save_soon(self) -> None:
        self._claim.save_at_s = 0

    async def open_stream(self, sink: SessionSink) -> None:
        """Call it before each new subscription, as it also learns what other proxies have done."""
        self._credential.require("subscribe")
        if self._stream is not None:
            await self._broker.read(self._credential, lambda _: None)
            return
        position = self.resumed_at.position if self.subscriptions else self._broker.log.head
        selection = _selection_of(self.subscriptions)
        request = StreamRequest(position=position, selection=selection, window=sink.window)
        opening = self._broker.streams.open(self._credential, request)
        self._stream = await self._closing.enter_async_context(opening)
        self._closing.callback(asyncio.create_task(_send(self._stream, sink)).cancel)
        self._claim.progress = sink.progress

    async def change(self, put: list[SessionSubscription], removed: list[str]) -> int:
        """Applies all of it, or raises. The sink must have no room meanwhile.

        Returns the position at which new subscriptions start. One that replaces another goes on
        from where that was, so that new options or a new content filter lose none of its backlog.
        """
        broker, old = self._broker, self.subscriptions
        assert self._stream is not None
        await broker.router.wait_for_room(self.owner)
        with broker.scheduler.timing(self.owner.org):
            head = broker.log.head
            started = {each.id: _started(each, old.get(each.id), head) for each in put}
            new = old | started
            for topic_filter in removed:
                del new[topic_filter]
            self._check_room(new, started.values(), [*started, *removed])
            # From this moment, and so also while the log is written, events are matched with both.
            broker.streams.select(self._stream, {**_selection_of(old), **_selection_of(new)})
        try:
            if self._claim.is_stored and (put or removed):
                holder, rows = self._claim.holder, list(started.values())
                command = partial(commands.subscribe, holder, rows, removed)
                await broker.log_writer.submit(command, self._credential)
            self.subscriptions = new
        finally:
            with broker.scheduler.timing(self.owner.org):
                broker.streams.select(self._stream, _selection_of(self.subscriptions))
        if any(each.matched_as != old.get(each.id, each).matched_as for each in put):
            broker.router.rematch_unsent(self._stream.stream)
        return head

    async def close(self, progress: Progress, expiry_s: int) -> None:
        expiry_s = min(expiry_s, self._broker.settings.max_mqtt_session_s)
        self._claim.progress = None
        try:
            await self._closing.aclose()
        finally:
            await self._broker.mqtt_sessions.release(self._claim, progress, expiry_s)

    def _check_room(
        self, new: Subscriptions, put: Iterable[SessionSubscription], replaced: list[str]
    ) -> None:
        count_max = self._broker.settings.max_mqtt_subscriptions
        if len(new) > max(count_max, len(self.subscriptions)):
            problem = f"this would make over {count_max} subscriptions in the session"
            raise OverQuota(problem, "unsubscribe first, or use wildcards")
        if not self._claim.is_stored:
            usage_of = self._broker.state.mqtt_sessions.subscription_tables.usage_of
            gone = usage_of(filter(None, map(self.subscriptions.get, replaced)))
            usage = self._claim.usage.plus(usage_of(put)).plus(gone, -1)
            self._broker.mqtt_sessions.charge(self._claim, usage)


async def _send(stream: StreamSession, sink: SessionSink) -> None:
    try:
        sink.end(await stream.run(sink))
    except Exception:
        logger.exception("an MQTT client's stream has failed")
        sink.end(BrokerError("the broker has failed", "connect again"))


def _started(
    new: SessionSubscription, old: SessionSubscription | None, head: int
) -> SessionSubscription:
    return new._replace(start=head if old is None else old.start)


def _selection_of(subscriptions: Subscriptions) -> Selection:
    return {
        each.matched_as: Subscription(each.matched_as, each.filter, 0, None)
        if each.filter
        else None
        for each in subscriptions.values()
        if each.matched_as
    }
