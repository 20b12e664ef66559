"""The settings that bound the state and the retained log."""

from __future__ import annotations

from dataclasses import dataclass

from pubsub_schemas.limits import KIB, MIB, Limits, setting


@dataclass(frozen=True)
class StateSettings(Limits):
    retention_bytes: int = setting(
        10 * 1024 * MIB, "Size of the log past which the oldest events are dropped", low=256 * KIB
    )
    min_retention_s: int = setting(3600, "Retention that one org's flood cannot take from others")
    clock_settle_s: int = setting(300, "Time for which a clock must stay ahead to be believed")
    checkpoint_bytes: int = setting(32 * MIB, "About how much a start reads past the checkpoint")
    max_consumers: int = setting(10_000, "Named consumers of one identity; each shard counts")
    max_throttle_bytes: int = setting(
        32 * MIB, "Keys that a stream with `every_s` tracks in one pass", low=KIB
    )
    max_org_throttle_bytes: int = setting(128 * MIB, "The same for all of one org's on a proxy")
    max_audit_to_entries: int = setting(10_000, "Latest sums of uses of `?to=` kept for one org")
    max_ids: int = setting(100_000, "Latest ids of one identity that `?id=` keeps", high=1_000_000)
    max_id_windows: int = setting(100_000, "Identities of one org that have an id window")
    max_org_ids: int = setting(2_000_000, "Ids in all the id windows of one org together")
    max_blocked_orgs: int = setting(10_000, "Orgs that the operator has blocked at one time")
    max_credentials: int = setting(100_000, "Unrevoked credentials that one org got from a proxy")
    max_revocations: int = setting(100_000, "Revoked credentials of one org that are not listed")
    max_audit_renewals: int = setting(10_000, "Latest renewals kept in one org's audit trail")
    max_retained_topics: int = setting(100_000, "Topics of one org that have a retained message")
    max_webhooks: int = setting(1000, "Webhooks of one identity")
    max_org_webhooks: int = setting(2000, "Webhooks of one org")
    max_indexes: int = setting(8, "Indexes of one org")
    max_mqtt_sessions: int = setting(100_000, "Persistent MQTT sessions of one org")
    max_mqtt_session_s: int = setting(
        30 * 24 * 3600, "Time for which an MQTT session outlasts its connection", high=2**32 - 2
    )
    max_mqtt_subscriptions: int = setting(1000, "Topic filters of one MQTT session")
    max_org_streams: int | None = setting(None, "Open streams of one org on a proxy, even if alone")
    max_org_log_bytes: int | None = setting(None, "Retained events of one org, even if alone")
