"""Handles one proxy's messages, without I/O. `pubsub_schemas.link` describes the protocol."""

from __future__ import annotations

import platform
import sys
import time
from collections.abc import Callable
from itertools import chain
from typing import Any

from pubsub_matcher.engine import Engine
from pubsub_matcher.stopwatch import Budget
from pubsub_policy.policies import parse_policy
from pubsub_schemas import link
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import UNLIMITED
from pubsub_schemas.paths import parse_key


def interpreter() -> str:
    version = ".".join(map(str, sys.implementation.version[:3]))
    return f"{platform.python_implementation()} {version}"


class Session:
    def __init__(self, clock_s: Callable[[], float] = time.monotonic) -> None:
        self._clock_s = clock_s
        self._engine = Engine(clock_s)
        self._busy_s = 0.0  # Time spent working that no answer has reported yet.
        self._live_ended_early = False

    def hello(self, quote: bytes = b"") -> bytes:
        header = {"type": "hello", "version": link.VERSION, "interpreter": interpreter()}
        return link.encode(header, quote)

    def handle(self, header: dict[str, Any], body: bytes) -> bytes | None:
        """Returns the answer, if the message has one. The proxy has validated the content."""
        started_s, frame = self._clock_s(), None
        if header["type"] == "match":
            answer = self._match(header, body)
            matched_s = self._clock_s()
            frame = link.encode_answer(answer._replace(busy_s=self._busy_s + matched_s - started_s))
            self._busy_s, started_s = 0.0, matched_s
        else:
            self._change(header, body)
        self._busy_s += self._clock_s() - started_s
        return frame

    def _match(self, header: dict[str, Any], body: bytes) -> link.Answer:
        only = None if header.get("readers") is None else set(header["readers"])
        is_live = only is None and bool(header["runs"])
        if is_live and self._live_ended_early and header.get("follows"):
            # The proxy sent this batch before it learned that the previous one ended early. It will
            # send both again, so matching this one would be wasted.
            return link.Answer(0, [], [])
        runs = [link.Run(*run) for run in header["runs"]]
        events = chain.from_iterable(link.rows(body))
        budget = Budget(**{n: header[n] for n in Budget._fields if header.get(n) is not None})
        answer = self._engine.match(runs, events, only, set(header.get("without") or ()), budget)
        if is_live:
            self._live_ended_early = answer.events_done < sum(run.length for run in runs)
        return answer

    def _change(self, header: dict[str, Any], body: bytes) -> None:
        kind, engine = header["type"], self._engine
        if kind == "subscribe":
            for subscription_id, start, document in link.rows(body):
                constraints = parse_filter(document, UNLIMITED)
                engine.subscriptions.put(header["reader"], subscription_id, start, constraints)
        elif kind == "unsubscribe":
            for subscription_id in link.rows(body):
                engine.subscriptions.remove(header["reader"], subscription_id)
        elif kind == "reader":
            identity = Identity(header["org"], header["name"], frozenset(header["groups"]))
            by = None if header.get("by") is None else parse_key(header["by"])
            engine.subscriptions.add_reader(header["reader"], identity, by)
        elif kind == "forget":
            engine.subscriptions.remove_reader(header["reader"])
        elif kind == "grant":
            for org, policy_id, document in link.rows(body):
                engine.grants.put(policy_id, parse_policy(document, org, UNLIMITED))
        elif kind == "revoke":
            engine.grants.remove(header["org"], header["id"])
        else:
            raise link.LinkError("unknown message type")
