"""Checks a history against the contract. No I/O and no clocks.

Each connection is checked by itself, over the stretch of the log from where it was to start to its
last frame. Readers resume where they stopped, so their stretches join up.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import accumulate
from math import inf
from typing import NamedTuple

from chaos.consumers import Consumers
from chaos.history import Violation
from chaos.rules import Case, Rules, Window
from chaos.timeline import Timeline
from pubsub_schemas.limits import MIB

# The most that can be buffered between a proxy's outbox and a reader: in TLS, the kernel and
# the websocket library at both ends, and in a relay. The run keeps the kernel's buffers small.
SOCKET_BYTES = 4 * MIB


class Verdict(NamedTuple):
    violations: list[Violation]
    counts: Counter


def check(history):
    checker = _Checker(history)
    for connection in history.connections:
        if connection.frames:
            checker.check_connection(connection)
    return Verdict(checker.violations, checker.counts)


def check_coverage(counts):
    """Returns violations if the run demanded so little of the broker that it proves nothing."""
    needs = {
        "events were acknowledged": counts["acknowledged"] >= 100,
        "deliveries were required": counts["required"] >= max(100, counts["allowed"]),
        "deliveries were cut to a view": counts["cut"] > 0,
        "events were withheld because their policy had ended": counts["revoked"] > 0,
    }
    return [Violation("vacuous", f"too few {what}") for what, met in needs.items() if not met]


class _Checker:
    def __init__(self, history):
        self._history = history
        self._timeline = Timeline(history)
        self._rules = Rules(history)
        self._consumers = Consumers(history)
        self._shard_of = {}
        self._missed_by = defaultdict(set)
        self.violations = [*history.incidents, *self._timeline.violations]
        self.counts = Counter()
        for request in history.requests:
            outcome = "unacknowledged" if request.position is None else "acknowledged"
            self.counts[outcome] += len(request.events)
        self.counts["stored"] = len(self._timeline.events)
        self._learn_shards()

    def check_connection(self, connection):
        self.counts["connections"] += 1
        reached = self._consumers.start_of(connection)
        self.violations += self._consumers.check(connection, self._timeline)
        delivered = self._check_order(connection, reached)
        for frame, written_after_s in zip(connection.frames, _write_times(connection), strict=True):
            passed = self._timeline.between(reached, frame.position)
            reached = max(reached, frame.position)
            if frame.kind.startswith("gap"):
                self._check_gap(connection, frame, passed)
                continue
            for event in passed:
                window = Window(max(event.earliest_s, connection.opened_s), frame.received_s)
                if got := delivered.get(event.position):
                    backlog = window._replace(written_after_s=written_after_s)
                    self._check_delivery(connection, event, got, backlog)
                else:
                    self._check_absence(connection, event, window)

    def _check_order(self, connection, start):
        """Gives the deliveries by their positions."""
        delivered, reached = {}, start
        for frame in connection.frames:
            for got in frame.deliveries:
                name = f"event {got.data.get('id')}"
                if got.position in delivered or got.position <= start:
                    self._add("repeated", f"{connection} got {name} again")
                elif got.position <= reached:
                    self._add("reordered", f"{connection} got {name} after a later cursor")
                delivered[got.position] = got
                reached = max(reached, got.position)
            if frame.position < reached:
                self._add("reordered", f"{connection} went back at {frame.received_s:.3f} s")
            reached = max(reached, frame.position)
        return delivered

    def _check_delivery(self, connection, event, got, window):
        case = Case(self._rules, connection, event, window)
        if not got.subscriptions or not case.allows(got.subscriptions, got.data):
            kind = case.fault_in(got.subscriptions, got.data)
            shown = f"{sorted(got.data)} for {got.subscriptions} at {window.to_s:.3f} s"
            self._add(kind, f"{connection} got {event} as {shown}")
        org, name = event.request.sender
        inside = org == connection.stream.identity.org
        if (got.publisher, got.sender) != (org, name if inside else None):
            self._add("wrong_envelope", f"{connection} got {event} with the wrong origin")
        self.counts["allowed" if case.allows(()) else "required"] += 1
        self.counts["cut"] += got.data != event.data
        self.counts["backlog"] += window.written_after_s > window.from_s

    def _check_absence(self, connection, event, window):
        shard = connection.stream.shard
        owner = shard and self._shard_of.get(_shard_key(connection, event.data))
        if owner not in (None, shard):
            return
        case = Case(self._rules, connection, event, window)
        if case.allows(()):
            self.counts["withheld"] += 1
            self.counts["revoked"] += case.was_revoked()
            return
        if shard and owner is None:  # No shard ever got this key, so any of them may own it.
            missed_by = self._missed_by[_shard_key(connection, event.data), event.position]
            missed_by.add(shard)
            if len(missed_by) < shard.count:
                return
        self._add("lost", f"{connection} passed over {event} at {window.to_s:.3f} s")

    def _check_gap(self, connection, frame, passed):
        self.counts["gaps"] += 1
        self.counts["excused"] += len(passed)
        retention_bytes = self._history.retention_bytes
        if frame.kind != "gap:retention" or retention_bytes is None:
            return self._add("false_gap", f"{connection} got a {frame.kind} without cause")
        kept_bytes = sum(
            request.size
            for request in self._history.requests
            if request.sent_s < frame.received_s and (request.position or inf) > frame.position
        )
        if kept_bytes < retention_bytes / 2:
            self._add("false_gap", f"{connection} got a gap with only {kept_bytes} bytes after it")
        return None

    def _learn_shards(self):
        """The contract does not say which shard gets a key, only that one does."""
        for connection in (each for each in self._history.connections if each.stream.shard):
            shard = connection.stream.shard
            for got in (each for frame in connection.frames for each in frame.deliveries):
                if self._shard_of.setdefault(_shard_key(connection, got.data), shard) != shard:
                    self._add("wrong_shard", f"{connection} got a key of another shard")

    def _add(self, kind, detail):
        self.violations.append(Violation(kind, detail))


def _shard_key(connection, data):
    identity, _, _, shard = connection.stream
    return identity, shard.count, shard.by, data.get(shard.by)


def _write_times(connection):
    """For each frame, a time at which it cannot have been on the socket yet."""
    starts = [0, *accumulate(frame.size for frame in connection.frames[:-1])]
    for start in starts:
        too_far_back = bisect_left(starts, start - SOCKET_BYTES)
        yield connection.frames[too_far_back - 1].received_s if too_far_back else -inf
