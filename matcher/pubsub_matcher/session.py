"""One proxy's conversation with the matcher, as frames in and frames out."""

from __future__ import annotations

import platform
import sys
import time
from itertools import chain
from typing import Any

from pubsub_matcher.engine import Engine
from pubsub_policy.policies import parse_policy
from pubsub_schemas import link
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import UNLIMITED


def interpreter() -> str:
    version = ".".join(map(str, sys.implementation.version[:3]))
    return f"{platform.python_implementation()} {version}"


class Session:
    def __init__(self) -> None:
        self._engine = Engine(time.monotonic)

    def hello(self) -> bytes:
        return link.encode({"type": "hello", "version": link.VERSION, "interpreter": interpreter()})

    def handle(self, header: dict[str, Any], body: bytes) -> bytes | None:
        """Gives the answer, if the message has one. The proxy has checked all that it sends."""
        kind, engine = header["type"], self._engine
        if kind == "match":
            runs = [link.Run(*run) for run in header["runs"]]
            only = None if header["readers"] is None else set(header["readers"])
            events = chain.from_iterable(link.rows(body))
            return link.encode_answer(engine.match(runs, events, only))
        if kind == "subscribe":
            for subscription_id, start, document in link.rows(body):
                constraints = parse_filter(document, UNLIMITED)
                engine.subscriptions.put(header["reader"], subscription_id, start, constraints)
        elif kind == "unsubscribe":
            engine.subscriptions.remove(header["reader"], header["id"])
        elif kind == "reader":
            identity = Identity(header["org"], header["name"], frozenset(header["groups"]))
            engine.subscriptions.add_reader(header["reader"], identity)
        elif kind == "forget":
            engine.subscriptions.remove_reader(header["reader"])
        elif kind == "grant":
            for org, policy_id, document in link.rows(body):
                engine.grants.put(policy_id, parse_policy(document, org, UNLIMITED))
        elif kind == "revoke":
            engine.grants.remove(header["org"], header["id"])
        else:
            raise link.LinkError("unknown message type")
        return None
