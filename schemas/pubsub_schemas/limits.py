"""The bounds on what users send and keep. Each is a setting of the same name."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field, fields
from typing import Any

KIB = 1024
MIB = 1024 * KIB


def setting(default: Any, meaning: str, *, low: int = 1, high: int = sys.maxsize) -> Any:
    """A dataclass field that users can set. `low` and `high` bound an integer."""
    return field(default=default, metadata={"meaning": meaning, "low": low, "high": high})


@dataclass(frozen=True)
class Limits:
    max_event_bytes: int = setting(512 * KIB, "Size of one event, as compact JSON", high=16 * MIB)
    # The ceiling keeps the number of events in one log record within what a cursor can hold.
    max_request_bytes: int = setting(4 * MIB, "Size of a request body, after gzip", high=16 * MIB)
    max_nesting: int = setting(64, "Depth of objects and lists in an event", high=128)
    # The ceiling leaves room, within MQTT's own limit, for a prefix such as `$from/ORG/`.
    max_topic_bytes: int = setting(1024, "Size of a topic", high=32 * KIB)
    max_mqtt_properties_bytes: int = setting(
        16 * KIB, "Size of a message's MQTT 5 properties, as JSON"
    )
    max_constraints: int = setting(256, "Constraints in a filter, at all levels together")
    max_filter_levels: int = setting(
        8, "Levels of a filter; `or`, `not` and `any` add one", high=32
    )
    max_in_values: int = setting(10_000, "Values in one `in` or `nin`")
    max_polygon_points: int = setting(100_000, "Points in all the polygons of one `within`")
    max_path_chars: int = setting(1024, "Characters in one path")
    max_fields: int = setting(1024, "Entries in a policy's `fields`, at all levels together")
    max_description_chars: int = setting(2000, "Characters in a policy's `description`")
    max_groups: int = setting(256, "Groups in one credential, or in one request's `to`")
    max_subscriptions: int = setting(250_000, "Subscriptions of one identity")
    max_streams: int = setting(1000, "Open streams of one identity")
    max_policies: int = setting(100_000, "Policies of one org")
    max_partners: int = setting(100_000, "Partners in one org's register")
    max_partner_tags: int = setting(64, "Tags of one partner, and lists in its `values`")
    max_partner_values: int = setting(10_000, "Values in all the lists of one partner together")
    max_erasures: int = setting(10_000, "Erasures of one org whose events are still retained")
    max_blocks: int = setting(100_000, "Identities that one org has ever blocked")
    max_audit_entries: int = setting(100_000, "Latest audit entries kept for one org")
    max_stored_bytes: int = setting(
        256 * MIB,
        "Size of an identity's filters; and of an org's policies, partners, erasures and audit "
        "trail, each",
    )
    max_org_memory_bytes: int = setting(
        3072 * MIB, "Estimated memory in the matchers of all that one org has stored"
    )
    retention_s: int = setting(24 * 3600, "Age after which events are dropped")
    max_idempotency_keys: int = setting(1_000_000, "Idempotency keys kept for one identity")
    max_anonymous_subscriptions: int = setting(
        10_000, "Subscriptions, and streams, of all callers without a credential together"
    )
    max_anonymous_ttl_s: int = setting(300, "`ttl_s` of a subscription made without a credential")


# For reading what was accepted earlier: lowering a limit must not make stored data unreadable.
UNLIMITED = Limits(**{limit.name: sys.maxsize for limit in fields(Limits)})
