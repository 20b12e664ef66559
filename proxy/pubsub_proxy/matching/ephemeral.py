"""Ephemeral subscriptions: filters that an open stream brings along, and that no log holds.

Matchers hold one beside its identity's stored subscriptions, for as long as a stream names it. Its
id is a hash of its filter, so the streams of one identity share it, and it never changes. It has no
start either: whoever names it passes over the events that are too early.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Mapping

from pubsub_proxy.state.model import Subscription

MARK = "+"  # It starts such an id, and no stored subscription's id holds it.

# The subscriptions that one stream carries, by id. A stored one is None, as the state has it.
Selection = Mapping[str, Subscription | None]


def ephemeral(filter_text: str) -> Subscription:
    digest = hashlib.sha256(filter_text.encode()).hexdigest()[:24]
    return Subscription(sys.intern(MARK + digest), filter_text, start=0, ttl_s=None)
