"""Sends the webhooks that are assigned to this proxy, and tries again whenever one fails.

A webhook that fails has no stream and no connection until its next try. So a dead one holds no
events in memory and is in no batch, and each try is matched afresh from the stored position.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from weakref import WeakValueDictionary

from pubsub_proxy.adapters.webhooks.connection import ReceiverConnection
from pubsub_proxy.adapters.webhooks.dialer import Dialer
from pubsub_proxy.adapters.webhooks.frame_limit import FrameLimit
from pubsub_proxy.adapters.webhooks.messages import Failure
from pubsub_proxy.adapters.webhooks.pauses import retry_pause_s, stopped_pause_s
from pubsub_proxy.adapters.webhooks.resolver import Resolver
from pubsub_proxy.adapters.webhooks.sink import WebhookSink
from pubsub_proxy.adapters.webhooks.unsent import UnsentRequests
from pubsub_proxy.base.waiting import wait_at_most
from pubsub_proxy.net.acceptor import PortContext
from pubsub_proxy.net.http.replies import log_bug
from pubsub_proxy.service.streams import Close
from pubsub_proxy.service.webhooks.assignment import Assignment
from pubsub_proxy.service.webhooks.hosts import AllowList
from pubsub_proxy.service.webhooks.settings import WebhookSettings
from pubsub_schemas.errors import BrokerError


class WebhookSender:
    def __init__(
        self, settings: WebhookSettings, context: PortContext, tries: Counter[str]
    ) -> None:
        self._settings = settings
        self._scheduler = context.scheduler
        hosts = AllowList(settings.webhook_hosts)
        self._dialer = Dialer(context, hosts, Resolver(), settings.webhook_timeout_s)
        self._chance = random.Random()
        self._failing, self._stopped = Counter[str](), Counter[str]()  # Webhooks, by org.
        self._unsent = WeakValueDictionary[str, UnsentRequests]()  # By org.
        self._tries = tries  # By outcome.

    async def send(self, assignment: Assignment) -> None:
        """Returns once the assignment ends."""
        failures, limit = 0, FrameLimit()
        if assignment.error and not assignment.obstacle():
            # It was failing before a restart or a move, after which all would be tried at once.
            await self._pause(assignment, failures := 2)
        while not assignment.ending.is_set():
            await self._scheduler.turn(assignment.org)
            if assignment.obstacle():
                await self._wait_out_obstacle(assignment)
                continue
            error = await self._try(assignment, limit)
            if error is not None:
                failures = failures + 1 if assignment.error else 1  # An ack clears the error.
                self._tries["failed"] += 1
                assignment.report(error)
                await self._pause(assignment, failures)

    async def _try(self, assignment: Assignment, limit: FrameLimit) -> str | None:
        """Returns why it failed. None if it ended for a reason that needs no pause."""
        is_retry = assignment.error is not None
        dial = partial(self._dial, assignment)
        unsent = self._unsent.setdefault(assignment.org, UnsentRequests())
        timeout_s = self._settings.webhook_timeout_s
        sink = WebhookSink(assignment, dial, timeout_s, limit, unsent, self._tries)
        try:
            reason = await sink.run(connects_first=is_retry)
        except Failure as failure:
            return str(failure)
        except BrokerError as refusal:
            return refusal.detail
        except Exception as bug:  # It must end this try, and not the proxy.
            log_bug(bug)
            return "the proxy has failed; its own log says how"
        if reason in (None, Close.EXPIRED) or assignment.obstacle():  # It may have been renewed.
            return None
        return str(reason.value[1]).partition(";")[0]  # The rest is advice for a client.

    async def _dial(self, assignment: Assignment) -> ReceiverConnection:
        is_retry = assignment.error is not None
        return await self._dialer.dial(assignment.url, assignment.ca, assignment.org, is_retry)

    async def _pause(self, assignment: Assignment, failures: int) -> None:
        with _counted(self._failing, assignment.org):
            failing, longest_s = self._failing[assignment.org], self._settings.max_webhook_pause_s
            pause_s = retry_pause_s(failures, failing, longest_s, self._chance)
            await wait_at_most(pause_s, assignment.ending)

    async def _wait_out_obstacle(self, assignment: Assignment) -> None:
        """The obstacle is stored too, since a proxy with other settings may not see it itself."""
        with _counted(self._stopped, assignment.org):
            while (obstacle := assignment.obstacle()) and not assignment.ending.is_set():
                if obstacle != assignment.error:
                    assignment.report(obstacle)
                await wait_at_most(
                    stopped_pause_s(self._stopped[assignment.org]), assignment.ending
                )
        if obstacle is None:
            assignment.report(None)


@contextmanager
def _counted(counts: Counter[str], org: str) -> Iterator[None]:
    counts[org] += 1
    try:
        yield
    finally:
        counts[org] -= 1
        if not counts[org]:
            del counts[org]
