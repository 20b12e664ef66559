"""Bugs that the launcher can plant in a proxy, to show that the checker finds them."""

from __future__ import annotations

import itertools
from functools import partial

import orjson

from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.matching import messages
from pubsub_proxy.state.dedup import DedupTable

_EVERY = 5


def _corrupt_frames(spoil):
    """Now and then, replaces the first two deliveries of a frame with what `spoil` returns."""
    take, frames = Stream.take, itertools.count(1)

    def spoilt_take(stream):
        deliveries = take(stream)
        if len(deliveries) > 2 and next(frames) % _EVERY == 0:
            deliveries[:2] = spoil(*deliveries[:2])
        return deliveries

    Stream.take = spoilt_take


def _ignore_deletes():
    row = messages.policy_row
    messages.policy_row = lambda name, policy: row(name if policy else "another", policy)


def _show_price():
    row = messages.policy_row

    def widen(policy):
        document = orjson.loads(policy.document)
        document.get("fields", []).append("price")
        return policy._replace(document=orjson.dumps(document).decode())

    messages.policy_row = lambda name, policy: row(name, policy and widen(policy))


def _ignore_keys():
    DedupTable.find = lambda *_: None


BUGS = {
    "loses a match": partial(_corrupt_frames, lambda a, b: [b]),
    "repeats a match": partial(_corrupt_frames, lambda a, b: [a, a, b]),
    "swaps two matches": partial(_corrupt_frames, lambda a, b: [b, a]),
    "ignores a policy's delete": _ignore_deletes,
    "shows a hidden field": _show_price,
    "ignores idempotency keys": _ignore_keys,
}
