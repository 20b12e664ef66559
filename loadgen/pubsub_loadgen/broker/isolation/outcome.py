"""What a trial found, and how that compares with the targets. There is no I/O here."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from pubsub_loadgen.broker.isolation.scenario import Scenario
from pubsub_loadgen.broker.isolation.steps import COSTLY_ORG
from pubsub_loadgen.broker.isolation.tenants import Incident
from pubsub_loadgen.broker.probe import Latencies
from pubsub_loadgen.broker.usage import Peak

P99_MS = 50  # Or P99_FACTOR times the p99 alone, if that is more.
P99_FACTOR = 5
LONGEST_MS = 250

_HARM_OF_A_FAULT = 100


@dataclass(frozen=True)
class Outcome:
    scenario: Scenario
    alone: Latencies
    during_setup: Latencies
    during_load: Latencies  # Until every stream has caught up.
    incidents: Counter[Incident]
    published: int  # Numbered events that the broker accepted.
    delivered: int  # Checked deliveries, to all orgs.
    undelivered: int  # Deliveries that were still due at the end.
    cut_short: str | None  # The phase in which the time ran out.
    usage: dict[str, Peak]

    @property
    def p99_allowed_ms(self) -> float:
        return round(max(P99_MS, P99_FACTOR * self.alone.p99_ms), 1)

    @property
    def longest_ms(self) -> float:
        return max(self.during_setup.max_ms, self.during_load.max_ms)

    @property
    def faults(self) -> int:
        """All that happened to other orgs, and what happened to the costly one without a cause."""
        return sum(
            count
            for incident, count in self.incidents.items()
            if incident.org != COSTLY_ORG or not incident.has_cause
        )

    @property
    def harm(self) -> float:
        """At most 1 if every target is met. A fault counts as a wait of 100 times the target."""
        slowdown = self.during_load.p99_ms / self.p99_allowed_ms
        return max(slowdown, self.longest_ms / LONGEST_MS) + _HARM_OF_A_FAULT * bool(self.faults)

    def describe_others(self) -> str:
        return self._describe_incidents(costly=False) or "unharmed"

    def describe_costly(self) -> str:
        parts = [self._describe_incidents(costly=True)]
        if self.cut_short:
            parts.append(f"out of time in the {self.cut_short}")
        parts = [part for part in parts if part] or [
            "not refused" if self.undelivered else "served in full"
        ]
        if self.published:
            due = f", {self.undelivered:,} still due" if self.undelivered else ""
            parts.append(f"{self.published:,} events, {self.delivered:,} deliveries checked{due}")
        return "; ".join(parts)

    def _describe_incidents(self, costly: bool) -> str:
        counts: Counter[str] = Counter()
        for (org, what, _), count in self.incidents.items():
            if (org == COSTLY_ORG) == costly:
                # The numbered partners are reported as one.
                counts[what if costly else f"{org.partition('-')[0]}: {what}"] += count
        return "; ".join(f"{what} ×{count:,}" for what, count in counts.items())
