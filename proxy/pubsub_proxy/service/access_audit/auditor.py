"""Runs an access audit, which takes the roles `admin` and `grant` together.

Whoever has `grant` could give itself any event that a policy can cover. But nobody may see an
erased event, and only its recipients one that was sent with `?to=`. So the filter is never tried on
either, and the answer has no events and no counts.
"""

from __future__ import annotations

from contextlib import AsyncExitStack
from typing import Any, NamedTuple

from pubsub_policy.access import Envelope
from pubsub_policy.policies import parse_time_field
from pubsub_proxy.base.workers import Worker
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log.cursors import CURSOR_CHARS
from pubsub_proxy.log.positions import BEGINNING
from pubsub_proxy.log.rewinds import Rewind
from pubsub_proxy.service.access_audit.findings import Findings
from pubsub_proxy.service.access_audit.history import History, rebuild
from pubsub_proxy.service.access_audit.scan import OutOfSteps, Scan, StepBudget
from pubsub_proxy.service.roles import Backend, Role
from pubsub_proxy.state.model import AuditEntry, StoredErasure, StoredPartner, StoredPolicy
from pubsub_proxy.state.state import State
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import Invalid, TooLarge
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filter_warnings import filter_warnings, warnings_field
from pubsub_schemas.filters import Filter
from pubsub_schemas.identity import Owner
from pubsub_schemas.times import format_time


class _Snapshot(NamedTuple):
    """All that a page needs of the state, copied at one moment."""

    trail: list[AuditEntry]
    creations: set[str]
    policies: list[StoredPolicy]
    partners: list[StoredPartner]
    erasures: list[StoredErasure]
    ranges: list[tuple[int, int]]  # See `RetentionIndex.ranges_of`.
    rewinds: tuple[Rewind, ...]
    retained_from_ns: int | None  # None if retention has never dropped an event.


class Auditor(Role):
    ROLE = "admin"

    def __init__(self, backend: Backend, credential: Credential) -> None:
        super().__init__(backend, credential)
        credential.require("grant")

    def access(self, document: Any, after: str | None, worker: Worker) -> dict[str, Any]:
        """One page, as docs/reference/api.md describes. `after` is the last page's `next`."""
        check_object(document, "", ["filter"], ["from", "until"])
        constraints = parse_filter(document["filter"], self._broker.settings, meter=worker)
        from_ns, until_ns = (
            parse_time_field(document.get(n), n, Invalid) for n in ("from", "until")
        )
        if from_ns is not None and until_ns is not None and until_ns <= from_ns:
            raise Invalid("until", "it is no later than `from`", "move either, or leave it out")
        turn = AsyncExitStack()
        try:
            worker.wait(turn.enter_async_context(self._broker.access_audits.take(self._owner.org)))
            snapshot = worker.wait(self._read(self._snapshot))
            scan = worker.wait(self._scan(from_ns, until_ns, after, snapshot))
            page = self._page(constraints, snapshot, scan, worker)
        finally:
            worker.wait(turn.aclose())
        return page | warnings_field(filter_warnings(document["filter"], constraints))

    def _snapshot(self, state: State) -> _Snapshot:
        org, retention = self._owner.org, state.retention
        # Not the log's time, which would show when any tenant last wrote.
        now_ns = self._broker.clock.now_ns()
        retained_from_ns = retention.segments[0].first_ns if retention.segments else now_ns
        return _Snapshot(
            list(state.audit(org)),
            set(state.audits[org].creations if org in state.audits else ()),
            state.policies(org).snapshot(),
            state.partners(org).snapshot(),
            state.erasure_tables.of(org).snapshot(),
            retention.ranges_of(org),
            retention.rewinds,
            None if retention.log_start.last_event == BEGINNING else retained_from_ns,
        )

    async def _scan(
        self, from_ns: int | None, until_ns: int | None, after: str | None, snapshot: _Snapshot
    ) -> Scan:
        """`after` holds the first page's end too, so that paging ends however fast events come."""
        log, reader, org = self._broker.log, self._broker.log_reader, self._owner.org
        start, end = BEGINNING, snapshot.ranges[-1][1] if snapshot.ranges else BEGINNING
        if from_ns is not None:
            start = await reader.position_at(org, from_ns - 1)
        if until_ns is not None:
            end = min(end, await reader.position_at(org, until_ns - 1))
        if after is not None:
            start = max(start, await log.locate(after[:CURSOR_CHARS], "after"))
            end = min(end, await log.locate(after[CURSOR_CHARS:], "after"))
        return Scan(reader, org, start, end)

    def _page(
        self, constraints: Filter, snapshot: _Snapshot, scan: Scan, worker: Worker
    ) -> dict[str, Any]:
        history = rebuild(*snapshot[:4], worker)
        findings = self._find(constraints, history, snapshot, scan, worker)
        return {
            "policies": findings.policies(worker) if findings else [],
            "to": findings.addressings(worker) if findings else [],
            "complete": findings is None or findings.is_complete,
            "trail_from": _time_or_none(history.lost_until_ns),
            "retained_from": _time_or_none(snapshot.retained_from_ns),
            "next": worker.wait(self._next(scan)) if scan.position < scan.end else None,
        }

    def _find(
        self, constraints: Filter, history: History, snapshot: _Snapshot, scan: Scan, worker: Worker
    ) -> Findings | None:
        """Scans as far as the budget allows. None if it met no event of the org's."""
        org, start, findings = self._owner.org, scan.position, None
        budget = StepBudget(self._broker.settings.max_access_audit_steps, worker)
        try:
            for span in scan.spans(snapshot.ranges, snapshot.rewinds, worker, budget):
                run = span.run
                if findings is None:
                    erasures = snapshot.erasures
                    findings = Findings(org, constraints, history, erasures, run.time_ns, budget)
                sender = Owner(run.org, run.name)
                if run.to is not None:
                    findings.add_addressed(Envelope(sender, run.time_ns), run.to)
                    continue
                for position, line in enumerate(span.lines.split(b"\n"), run.position):
                    findings.add_event(Envelope(sender, run.time_ns, None, position), line)
                    scan.position = position
        except OutOfSteps:
            if scan.position == start:
                problem = "one event takes too much work, with this filter and the org's rules"
                fix = "narrow the filter or the period, or have `max_access_audit_steps` raised"
                raise TooLarge(problem, fix) from None
        return findings

    async def _next(self, scan: Scan) -> str:
        log = self._broker.log
        return await log.cursor_at(scan.position) + await log.cursor_at(scan.end)


def _time_or_none(time_ns: int | None) -> str | None:
    return None if time_ns is None else format_time(time_ns)
