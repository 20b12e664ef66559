"""What the role `operator` may know of each org's usage: totals, and no name but the org's."""

from __future__ import annotations

import heapq
import time
from typing import Any

from pubsub_proxy.base.workers import Worker
from pubsub_proxy.service.roles import Role
from pubsub_proxy.service.usage import consumers
from pubsub_proxy.state.state import State
from pubsub_schemas.meter import metered


class BrokerUsage(Role):
    ROLE = "operator"

    def page(self, after: str, limit: int, worker: Worker) -> dict[str, Any]:
        """Ordered by org. See docs/api.md."""
        known = metered(worker.wait(self._read(_known_orgs)), worker)
        # This also leaves out the callers without a credential, whose org is "".
        orgs = heapq.nsmallest(limit + 1, (each for each in known if each > after))
        items = worker.wait(self._show(orgs[:limit]))
        return {"items": items, "next": orgs[limit - 1] if len(orgs) > limit else None}

    async def _show(self, orgs: list[str]) -> list[dict[str, Any]]:
        broker, state, payer, shown = self._broker, self._broker.state, self._owner.org, []
        totals = await broker.scheduler.run(payer, consumers.totals_by_org(broker, set(orgs)))
        for org in orgs:
            await broker.scheduler.turn(payer)
            furthest = totals[org].furthest_behind
            lag_s = None if furthest is None else await consumers.lag_s(broker, payer, furthest)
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
                    }
                )
        return shown


def _known_orgs(state: State) -> set[str]:
    """The broker has no list of tenants, so these are the orgs that it stores anything for."""
    stored = (tables.memory_bytes for tables in state.tables().values())
    return set(state.org_blocks()).union(state.retention.by_org, *stored)
