"""Handles one proxy's requests, without I/O. `pubsub_schemas.link` describes the protocol."""

from __future__ import annotations

import platform
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pubsub_matcher import changes
from pubsub_matcher.engine import Engine
from pubsub_matcher.scheduler import Job, Scheduler
from pubsub_matcher.versions import Garbage, Snapshot
from pubsub_matcher.work import WorkMeter
from pubsub_schemas import link
from pubsub_schemas.meter import metered

# While this much is unanswered, the server reads no more, and the rest waits in the proxy.
REQUESTS_MAX = 16_384
REQUEST_BYTES_MAX = 256 * 1024 * 1024

_RETIRE_STEPS = 16
# A batch is small if its body has fewer bytes, and it takes fewer steps: about 1 ms of them, once
# they are compiled. One event for a thousand readers is still small.
_SMALL_BYTES, _SMALL_STEPS = 8192, 32_768
_REPEAT_ID = -1  # A proxy numbers its requests from 0.
_REPEAT_QUEUE = "*"  # No org can have this name.


class Answered(NamedTuple):
    """A `match` that has been answered."""

    header: dict[str, Any]
    body: bytes
    is_small: bool


def interpreter() -> str:
    version = ".".join(map(str, sys.implementation.version[:3]))
    return f"{platform.python_implementation()} {version}"


class Session:
    """`receive` takes requests, `run` works on them, and `take_answers` gives their frames.

    The proxy has validated the content of all requests.
    """

    def __init__(self, clock_s: Callable[[], float] = time.monotonic) -> None:
        self._scheduler = Scheduler(clock_s)
        self._meter = WorkMeter(self._scheduler.pause)
        self.engine = Engine(self._meter)
        self._unanswered: dict[int, tuple[Job, int]] = {}  # By id, with the size of the body.
        self._unanswered_bytes = 0
        self._snapshots: dict[int, Snapshot] = {}  # Of the unanswered that are matches.
        self._change_queues: dict[str, str] = {}  # By org.
        self._answers: list[bytes] = []
        self._last_match: Answered | None = None

    def hello(self, quote: bytes = b"") -> bytes:
        header = {"type": "hello", "version": link.VERSION, "interpreter": interpreter()}
        return link.encode(header, quote)

    def handle(self, header: dict[str, Any], body: bytes = b"") -> list[bytes]:
        """Takes one frame, works until nothing is left to do, and returns the answers."""
        self.receive(header, body)
        self.run()
        return self.take_answers()

    def has_room(self) -> bool:
        return len(self._unanswered) < REQUESTS_MAX and self._unanswered_bytes < REQUEST_BYTES_MAX

    def receive(self, header: dict[str, Any], body: bytes = b"") -> None:
        kind = header["type"]
        if kind in ("match", "query"):
            # Taken now, and not when its turn comes, so that it sees no change that was sent later.
            self._snapshots[header["id"]] = self.engine.versions.open()
            self._accept(header, body, self._match)
        elif kind == "change":
            # One org's changes must not be interleaved with each other, and one queue sees to that.
            if self._change_queues.setdefault(header["org"], header["queue"]) != header["queue"]:
                raise link.LinkError("an org's changes came in two queues")
            self._accept(header, body, self._change)
        elif kind == "ping":
            self._answers.append(link.encode_answer(header["id"], link.Answer()))
        elif kind != "cancel":
            raise link.LinkError("unknown message type")
        elif header["id"] in self._unanswered:
            job, _ = self._unanswered[header["id"]]
            job.cancel()
            self._answer(
                header["id"], link.encode_answer(header["id"], link.Answer(busy_s=job.busy_s))
            )

    def run(self, between_slices: Callable[[], None] = lambda: None) -> None:
        """Works until nothing is left to do. `between_slices` may call all other methods but one.

        That is `handle`. After an exception, the session is of no further use.
        """
        self._scheduler.run(between_slices)

    def take_answers(self) -> list[bytes]:
        answers, self._answers = self._answers, []
        return answers

    def take_last_match(self) -> Answered | None:
        """The last to be answered since this was last called."""
        last, self._last_match = self._last_match, None
        return last

    def repeat(self, match: Answered) -> None:
        """Takes the request again, to run its code. It gets no answer, and uses no org's turns."""
        self.receive({**match.header, "id": _REPEAT_ID, "queue": _REPEAT_QUEUE}, match.body)

    def _accept(
        self,
        header: dict[str, Any],
        body: bytes,
        work: Callable[[dict[str, Any], bytes], link.Answer],
    ) -> None:
        def work_and_answer() -> None:
            self._meter.start()
            answer = work(header, body)._replace(busy_s=self._scheduler.busy_s())
            frame = link.encode_answer(header["id"], answer, self._meter)
            if header["type"] == "match" and header["id"] != _REPEAT_ID:
                is_small = len(body) < _SMALL_BYTES and self._meter.steps() < _SMALL_STEPS
                self._last_match = Answered(header, body, is_small)
            self._answer(header["id"], frame)

        job = Job(work_and_answer)
        self._unanswered[header["id"]] = job, len(body)
        self._unanswered_bytes += len(body)
        is_live = header["type"] == "match" and header.get("readers") is None
        self._scheduler.add(header["queue"], job, is_live)

    def _answer(self, request_id: int, frame: bytes) -> None:
        if request_id != _REPEAT_ID:
            self._answers.append(frame)
        self._unanswered_bytes -= self._unanswered.pop(request_id)[1]
        if snapshot := self._snapshots.pop(request_id, None):
            self.engine.versions.close(snapshot)
            for org, garbage in snapshot.kept.items():
                collect = Job(partial(self._collect, org, garbage))
                self._scheduler.add(self._change_queues[org], collect)

    def _match(self, header: dict[str, Any], body: bytes) -> link.Answer:
        given = {name: header[name] for name in link.Scope._fields if header.get(name) is not None}
        scope = link.Scope(**given)
        runs = [link.Run(*run) for run in header["runs"]]
        snapshot = self._snapshots[header["id"]]
        if header["type"] == "query":
            return self.engine.query(snapshot, runs, body, scope, header["views"])
        return self.engine.match(snapshot, runs, body, scope)

    def _change(self, header: dict[str, Any], body: bytes) -> link.Answer:
        changes.apply(self.engine, header["org"], body, self._meter)
        return link.Answer()

    def _collect(self, org: str, garbage: list[Garbage]) -> None:
        """Finishes an org's removals, in its own queue and at its own expense."""
        self._meter.start()
        for entry, discard in metered(garbage, self._meter, _RETIRE_STEPS):
            self.engine.versions.retire(org, entry, discard)
