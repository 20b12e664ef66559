"""Stands in for the proxy: sends batches to one matcher session, and times only that session."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator
from typing import Any

from pubsub_loadgen.scan import Delivery
from pubsub_policy.access import Envelope
from pubsub_schemas import link
from pubsub_schemas.identity import Owner

ENVELOPE = Envelope(Owner("shipper", "telemetry"), time_ns=1_790_000_000 * 10**9)

Message = tuple[dict[str, Any], bytes]


class Driver:
    def __init__(
        self,
        handle: Callable[[dict[str, Any], bytes], list[bytes]],
        clock: Callable[[], float],
        events: list[bytes],
        batch_events_max: int,
        batch_bytes_max: int,
    ) -> None:
        self._handle = handle
        self._clock = clock
        self._events = events
        self._batch_events_max = batch_events_max
        self._batch_bytes_max = batch_bytes_max
        # Batches start at one event and grow, so that with slow filters a single batch cannot
        # overrun a time limit by much.
        self._batch_events = 1
        self._position = 1
        self._busy_s = 0.0
        self._changes_due = 0.0
        self.changes: list[Message] = []  # Churn messages, sent in a loop.
        self.changes_made = 0

    def timed_pass(self, count: int, seconds_min: float, changes_per_s: float) -> tuple[int, float]:
        """Matches the first `count` events repeatedly. Returns events matched and seconds spent."""
        done, self._busy_s = 0, 0.0
        while not done or self._busy_s < seconds_min:
            for _, answer in self._sweep(count, changes_per_s):
                done += answer.events_done
        return done, self._busy_s

    def collect(
        self, count_min: int, seconds_max: float, sample: Collection[int]
    ) -> tuple[list[int], dict[int, list[Delivery]]]:
        """Matches each event once, stopping after `seconds_max` if `count_min` events are done.

        Returns each event's number of matches, and the full deliveries of the events in `sample`.
        """
        counts: list[int] = []
        deliveries: dict[int, list[Delivery]] = {index: [] for index in sample}
        deadline = self._clock() + seconds_max
        for start, answer in self._sweep(len(self._events), changes_per_s=0):
            counts += [0] * answer.events_done
            for hits in sorted(answer.all_hits()):
                for number, offset in enumerate(hits.events):
                    index, view, ids = start + offset, hits.views[number], hits.ids[number]
                    counts[index] += ids.count(b" ") + 1
                    if index in deliveries:
                        text = self._events[index] if view == link.WHOLE else answer.cuts[view]
                        found = Delivery(
                            hits.reader, sorted(ids.decode().split()), json.loads(text)
                        )
                        deliveries[index].append(found)
            if len(counts) >= count_min and self._clock() > deadline:
                break
        return counts, deliveries

    def _sweep(self, count: int, changes_per_s: float) -> Iterator[tuple[int, link.Answer]]:
        """Matches the first `count` events once. Yields each batch's first index and its answer."""
        start = 0
        while start < count:
            before_s = self._busy_s
            while self._changes_due >= 1 and changes_per_s:
                self._send(*self.changes[self.changes_made % len(self.changes)])
                self.changes_made += 1
                self._changes_due -= 1
            answer = self._match(self._batch(start, count))
            # A batch earns at most one second's worth of changes. Otherwise a matcher that cannot
            # keep up with the churn would have more changes due after every batch, without end.
            self._changes_due += min(1.0, self._busy_s - before_s) * changes_per_s
            yield start, answer
            start += answer.events_done

    def _batch(self, start: int, stop: int) -> list[bytes]:
        batch, size = [], 0
        for event in self._events[start : min(stop, start + self._batch_events)]:
            batch.append(event)
            size += len(event)
            if size > self._batch_bytes_max:
                break
        return batch

    def _match(self, batch: list[bytes]) -> link.Answer:
        run = [len(batch), self._position, ENVELOPE.time_ns, *ENVELOPE.sender, None]
        header = {"type": "match", "id": 0, "queue": "live", "runs": [run]}
        [frame] = self._send(header, link.events_body(batch))
        _, answer = link.decode_answer(*link.decode_frame(frame))
        if answer.left_out or not 0 < answer.events_done <= len(batch):
            raise link.LinkError("an answer does not fit its batch")
        self._position += answer.events_done
        # Size batches as the proxy does: shrink to the number of events that fitted in one answer,
        # and grow back slowly.
        grown = min(self._batch_events_max, self._batch_events + self._batch_events // 8 + 1)
        self._batch_events = answer.events_done if answer.events_done < len(batch) else grown
        return answer

    def _send(self, header: dict[str, Any], body: bytes) -> list[bytes]:
        started = self._clock()
        frames = self._handle(header, body)
        self._busy_s += self._clock() - started
        return frames
