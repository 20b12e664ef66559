"""Bugs that the launcher can plant in a proxy, to show that the checker finds them."""

from __future__ import annotations

import itertools
from functools import partial
from unittest.mock import patch

import orjson

from pubsub_policy import partners
from pubsub_proxy.adapters.mqtt.outbound.sink import PublishSink
from pubsub_proxy.adapters.webhooks.messages import Answer
from pubsub_proxy.delivery import round_planning
from pubsub_proxy.delivery.policy_expiry import PolicyExpiry
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.matching import messages
from pubsub_proxy.state.dedup import DedupTable
from pubsub_proxy.state.mqtt_sessions import MqttSessions

_EVERY = 5


def _replace(owner, name, faulty):
    """Unlike an assignment, it fails if the name has moved, and so would plant nothing."""
    patch.object(owner, name, faulty).start()


def _corrupt_frames(spoil):
    """Now and then, replaces the first two deliveries of a frame with what `spoil` returns."""
    take, frames = Stream.take, itertools.count(1)

    def spoilt_take(stream, count_max):
        deliveries = take(stream, count_max)
        if len(deliveries) > 2 and next(frames) % _EVERY == 0:
            deliveries[:2] = spoil(*deliveries[:2])
        return deliveries

    _replace(Stream, "take", spoilt_take)


def _ignore_deletes():
    row = messages.policy_row
    _replace(
        messages,
        "policy_row",
        lambda name, policy, key: row(name if policy else "another", policy, key),
    )


def _show_price():
    row = messages.policy_row

    def widen(policy):
        document = orjson.loads(policy.document)
        document.get("fields", []).append("price")
        return policy._replace(document=orjson.dumps(document).decode())

    _replace(
        messages, "policy_row", lambda name, policy, key: row(name, policy and widen(policy), key)
    )


def _ignore_keys():
    _replace(DedupTable, "find", lambda *_: None)


def _ignore_erasures():
    row = messages.erasure_row
    _replace(messages, "erasure_row", lambda name, _: row(name, None))


def _ignore_suspensions():
    row = messages.partner_row
    _replace(
        messages,
        "partner_row",
        lambda org, entry: row(org, entry and entry._replace(suspended=False)),
    )


def _backdate_partners():
    updated = partners.updated
    _replace(partners, "updated", lambda old, request, _: updated(old, request, 0))


def _ignore_expiry():
    _replace(PolicyExpiry, "now_ns", lambda _: 0)


def _ignore_delay():
    _replace(round_planning, "before_first_later", lambda *_: None)


def _count_sent_as_acknowledged():
    progress = PublishSink.progress
    _replace(
        PublishSink, "progress", lambda sink: (now := progress(sink))._replace(position=now.sent)
    )


def _forget_packet_ids():
    _replace(MqttSessions, "receive_ids", lambda *_: None)


def _keep_packet_ids():
    _replace(MqttSessions, "release_ids", lambda *_: None)


def _take_failures_for_acks():
    _replace(Answer, "on_headers_complete", lambda answer: setattr(answer, "status", 204))


BUGS = {
    "takes a webhook's failure for an ack": _take_failures_for_acks,
    "loses a match": partial(_corrupt_frames, lambda a, b: [b]),
    "repeats a match": partial(_corrupt_frames, lambda a, b: [a, a, b]),
    "swaps two matches": partial(_corrupt_frames, lambda a, b: [b, a]),
    "ignores a policy's delete": _ignore_deletes,
    "shows a hidden field": _show_price,
    "ignores idempotency keys": _ignore_keys,
    "ignores erasures": _ignore_erasures,
    "ignores suspensions": _ignore_suspensions,
    "opens history to a new tag": _backdate_partners,
    "ignores expiry": _ignore_expiry,
    "ignores a stream's delay": _ignore_delay,
    "resends nothing over MQTT": _count_sent_as_acknowledged,
    "forgets the packet ids of QoS 2": _forget_packet_ids,
    "never releases the packet ids of QoS 2": _keep_packet_ids,
}
