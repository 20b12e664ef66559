"""What the role `admin` may know of its org's usage. It must show nothing of other orgs'."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter, itemgetter
from typing import Any

from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.base.workers import Worker
from pubsub_proxy.log.positions import next_record, split
from pubsub_proxy.log.rewinds import corrected_time
from pubsub_proxy.service.roles import Role
from pubsub_proxy.service.usage import consumers
from pubsub_proxy.service.webhooks.checks import Checks
from pubsub_proxy.service.webhooks.hosts import parse_url
from pubsub_proxy.service.webhooks.status import statuses
from pubsub_proxy.state.model import Consumer
from pubsub_proxy.state.state import State
from pubsub_schemas.identity import Owner
from pubsub_schemas.meter import Meter, metered_sort
from pubsub_schemas.times import format_time

_Named = tuple[str, Consumer]  # With the name of its identity.


class OrgUsage(Role):
    ROLE = "admin"

    def page(self, after: str, limit: int, worker: Worker) -> dict[str, Any]:
        """Some of the org's consumers and, on the first page, its totals and webhooks."""
        tables = worker.wait(self._consumer_tables())
        found = list(islice(_in_order(tables, after, worker), limit + 1))
        totals = {} if after else worker.wait(self._totals())
        listed = worker.wait(self._show_consumers(found[:limit]))
        last = "{name}/{id}".format_map(listed[-1]) if len(found) > limit else None
        return {"org": self._owner.org, **totals, "consumers": listed, "next": last}

    async def _consumer_tables(self) -> dict[str, list[Consumer]]:
        steps = await self._read(lambda state: _consumers_by_name(state, self._owner.org))
        return await self._broker.scheduler.run(self._owner.org, steps)

    async def _totals(self) -> dict[str, Any]:
        org, state = self._owner.org, self._broker.state
        oldest_ns = await self._oldest_event_ns()
        rate = self._broker.publish_rates.of(org, time.monotonic())
        log_bytes, windows = state.retention.bytes_of(org), state.id_windows
        used = {
            "max_org_log_bytes": log_bytes,
            "max_org_events_per_s": rate.events_per_s,
            "max_org_memory_bytes": state.memory_bytes(org),
            "max_org_streams": len(self._broker.router.readers.by_org.get(org, ())),
            "max_policies": len(state.policies(org)),
            "max_partners": len(state.partners(org)),
            "max_erasures": len(state.erasure_tables.of(org)),
            "max_blocks": len(state.blocks(org)),
            "max_org_webhooks": state.webhooks.counts[org],
            "max_indexes": len(state.indexes(org)),
            "max_credentials": state.credentials.count_unrevoked(org),
            "max_revocations": state.credentials.count_unlisted(org),
            "max_mqtt_sessions": state.mqtt_sessions.count_by_org[org],
            "max_retained_topics": len(state.retained.of(org)),
            "max_id_windows": len(windows.of_org(org)),
            "max_org_ids": windows.ids_by_org[org],
        }
        quotas = {
            name: {"used": amount, "limit": getattr(self._broker.settings, name)}
            for name, amount in used.items()
        }
        return {
            "log_bytes": log_bytes,
            "oldest_event": None if oldest_ns is None else format_time(oldest_ns),
            **rate._asdict(),
            "quotas": quotas,
            "webhooks": await self._show_webhooks(),
        }

    async def _show_webhooks(self) -> list[dict[str, Any]]:
        """Of a URL only the host is shown, since its path may be a secret of the receiver's."""
        broker, org, shown = self._broker, self._owner.org, []
        checks = Checks(broker, self._backend.authenticator)
        for status in await broker.scheduler.run(org, statuses(broker, checks, {org})):
            await broker.scheduler.turn(org)
            lag_s = await status.lag_s(broker, org)
            with broker.scheduler.timing(org):
                shown.append(
                    {
                        "name": status.owner.name,
                        "id": status.webhook.id,
                        "host": parse_url(status.webhook.target.url).authority,
                        "credential": status.webhook.principal.id,
                        "state": status.state,
                        "lag_s": lag_s,
                        "gap": status.is_past_retention(broker),
                        "expires": status.expires,
                        "last_error": status.last_error,
                    }
                )
        return sorted(shown, key=itemgetter("name", "id"))

    async def _oldest_event_ns(self) -> int | None:
        """It reads the log, since the time at which a segment starts may be another org's."""
        org, log = self._owner.org, self._broker.log
        for before, end in self._broker.state.retention.ranges_of(org):
            number, last = next_record(before), split(end)[0]
            while (number := max(number, log.start.number + 1)) <= last:
                for record in await self._broker.log_reader.read(org, number):
                    number += 1
                    for entry, _, _ in record.publications() if org in record.published else ():
                        if entry.org == org:
                            return corrected_time(log.rewinds, record.number, entry.time_ns)
        return None

    async def _show_consumers(self, found: list[_Named]) -> list[dict[str, Any]]:
        broker, org, shown = self._broker, self._owner.org, []
        for name, consumer in found:
            await broker.scheduler.turn(org)
            lag_s = await consumers.lag_s(broker, org, consumer)
            with broker.scheduler.timing(org):
                shown.append(
                    {
                        "name": name,
                        "id": consumer.id,
                        "connected": consumers.is_connected(broker, Owner(org, name), consumer),
                        "acked": format_time(consumer.acked_ns),
                        "lag_s": lag_s,
                        "gap": consumer.position < broker.log.start.last_event,
                    }
                )
        return shown


def _consumers_by_name(state: State, org: str) -> Steps[dict[str, list[Consumer]]]:
    found = {}
    for owner, table in list(state.consumer_tables.items()):
        if owner.org == org:
            found[owner.name] = table.snapshot()
        yield
    for owner, sessions in consumers.of_sessions(state, [org]):
        if sessions:
            found.setdefault(owner.name, []).extend(sessions)
        yield
    return found


def _in_order(tables: dict[str, list[Consumer]], after: str, meter: Meter) -> Iterator[_Named]:
    """`after` is NAME/ID. Only the tables that the page reaches are sorted."""
    after_name, _, after_id = after.partition("/")
    for name, table in metered_sort(tables.items(), meter, itemgetter(0)):
        for each in metered_sort(table, meter, attrgetter("id")) if name >= after_name else ():
            if (name, each.id) > (after_name, after_id):
                yield name, each
