"""What the role `operator` may know of each org's usage: totals, and no name but the org's."""

from __future__ import annotations

import heapq
import time
from typing import Any

from pubsub_proxy.base.workers import Worker
from pubsub_proxy.service.roles import Role
from pubsub_proxy.service.usage import consumers
from pubsub_proxy.service.webhooks.checks import Checks
from pubsub_proxy.service.webhooks.status import WebhookState, totals_by_org
from pubsub_proxy.state.model import Consumer
from pubsub_proxy.state.state import State
from pubsub_schemas.meter import metered


class BrokerUsage(Role):
    ROLE = "operator"

    def page(self, after: str, limit: int, worker: Worker) -> dict[str, Any]:
        """Ordered by org. See docs/reference/usage.md."""
        known = metered(worker.wait(self._read(_known_orgs)), worker)
        # This also leaves out the callers without a credential, whose org is "".
        orgs = heapq.nsmallest(limit + 1, (each for each in known if each > after))
        items = worker.wait(self._show(orgs[:limit]))
        return {"items": items, "next": orgs[limit - 1] if len(orgs) > limit else None}

    async def _show(self, orgs: list[str]) -> list[dict[str, Any]]:
        broker, state, payer, shown = self._broker, self._broker.state, self._owner.org, []
        totals = await broker.scheduler.run(payer, consumers.totals_by_org(broker, set(orgs)))
        checks = Checks(broker, self._backend.authenticator)
        webhooks = await broker.scheduler.run(payer, totals_by_org(broker, checks, set(orgs)))
        for org in orgs:
            await broker.scheduler.turn(payer)
            lag_s = await self._lag_s(totals[org].furthest_behind)
            webhook_lag_s = await self._lag_s(webhooks[org].furthest_behind)
            with broker.scheduler.timing(payer):
                shown.append(
                    {
                        "org": org,
                        "blocked": state.is_org_blocked(org),
                        "log_bytes": state.retention.bytes_of(org),
                        "memory_bytes": state.memory_bytes(org),
                        **broker.publish_rates.of(org, time.monotonic())._asdict(),
                        "consumers": totals[org].count,
                        "consumers_connected": totals[org].connected,
                        "consumers_past_retention": totals[org].past_retention,
                        "consumer_lag_s": lag_s,
                        "webhooks": webhooks[org].states.total(),
                        "webhooks_retrying": webhooks[org].states[WebhookState.RETRYING],
                        "webhooks_stopped": webhooks[org].states[WebhookState.STOPPED],
                        "webhook_lag_s": webhook_lag_s,
                    }
                )
        return shown

    async def _lag_s(self, furthest: Consumer | None) -> float | None:
        if furthest is None:
            return None
        return await consumers.lag_s(self._broker, self._owner.org, furthest)


def _known_orgs(state: State) -> set[str]:
    """The broker has no list of tenants, so these are the orgs that it stores anything for."""
    stored = (tables.memory_bytes for tables in state.tables().values())
    return set(state.org_blocks()).union(state.retention.by_org, *stored)
