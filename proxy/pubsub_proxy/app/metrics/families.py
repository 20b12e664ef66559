"""Every metric, computed from the broker at each scrape. docs/how-to/monitoring.md lists them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from itertools import accumulate
from typing import Any

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from pubsub_proxy.adapters.http.app import ReplyCounts
from pubsub_proxy.adapters.mqtt.counts import MqttCounts
from pubsub_proxy.app.metrics.consumers import Consumers
from pubsub_proxy.app.metrics.lag import Lag
from pubsub_proxy.app.metrics.webhooks import Webhooks
from pubsub_proxy.delivery.sink import Close
from pubsub_proxy.delivery.stream import StreamState
from pubsub_proxy.ingest.counts import BUCKETS_S, IngestCounts
from pubsub_proxy.log import levels
from pubsub_proxy.log.store import Room
from pubsub_proxy.net.connection_limits import ConnectionLimits
from pubsub_proxy.service.broker import Broker
from pubsub_schemas.times import SECOND_NS

PREFIX = "pubsub_sgx_"

_VERSION = metadata.version("pubsub-sgx")

# One number, or a number for each label value. With several labels, the keys are tuples.
_Values = float | Mapping[Any, float]


def of_log(broker: Broker, consumers: Consumers) -> Iterator[Metric]:
    """Metrics of the log. All processes agree on them, so they get no `worker` label."""
    state, retention = broker.state, broker.state.retention
    yield _counter("log_records", "Records ever written to the log", broker.log.head_number)
    yield gauge("log_bytes", "Size of the retained log", retention.size + retention.loose_bytes)
    is_full = broker.log.store.room is not Room.AMPLE
    yield gauge("log_full", "1 while events are refused for space", is_full)
    yield gauge("subscriptions", "Stored subscriptions", state.subscription_tables.count)
    yield gauge("policies", "Stored policies", state.policy_tables.count)
    yield gauge("blocked_orgs", "Orgs that the operator has shut out", len(state.org_blocks()))
    yield from _space(broker)
    yield from _consumers(consumers)


def of_process(
    broker: Broker,
    connection_limits: ConnectionLimits,
    replies: ReplyCounts,
    lag: Lag,
    log_up: bool,
) -> Iterator[Metric]:
    yield gauge("build_info", "1, with the proxy's release", {_VERSION: 1}, "version")
    yield gauge("log_up", "1 if the log answers, takes writes and shows no damage", log_up)
    yield gauge("log_damaged", "1 if a record cannot be read", broker.log.damage is not None)
    is_failing = broker.retention.fault is not None
    yield gauge("retention_failing", "1 while checkpoints or trimming fail", is_failing)
    yield _counter("log_commit_seconds", "Time spent writing records", broker.log_writer.commit_s)
    yield gauge("feature_level", "The log's feature level", broker.log.level)
    yield gauge("max_feature_level", "The highest level that this release reads", levels.LATEST)
    lead_s, jump_s = broker.health.log_time_lead_ns / SECOND_NS, broker.clock.jump_ns / SECOND_NS
    yield gauge("log_time_ahead_seconds", "How far the log's time is ahead of the clock", lead_s)
    yield gauge("clock_jump_seconds", "A step of the clock that is not yet believed", jump_s)
    yield gauge("witnesses", "Witnesses in the settings", broker.witnesses.configured)
    yield gauge("witnesses_reachable", "Those that answered last time", broker.witnesses.answering)
    yield gauge("connections", "Open connections", connection_limits.open_count)
    yield _counter(
        "shed_connections", "Connections closed to make room", connection_limits.shed_count
    )
    yield from _requests(replies, broker.ingest.counts)
    yield from _streams(broker, lag)
    yield from _matchers(broker)
    yield from ProcessCollector(registry=None).collect()


def of_webhooks(webhooks: Webhooks) -> Iterator[Metric]:
    """These rest on the log too."""
    states, past_retention, lag_s = webhooks
    yield gauge("webhooks", "Stored webhooks", states, "state")
    yield gauge("webhooks_past_retention", "Those that are due a gap", past_retention)
    yield gauge("webhook_lag_seconds", "Time since the furthest of the rest was caught up", lag_s)


def of_webhook_tries(tries: Mapping[str, int]) -> Metric:
    return _counter("webhook_tries", "Tries at sending a frame to a receiver", tries, "outcome")


def of_mqtt(counts: MqttCounts) -> Iterator[Metric]:
    yield gauge("mqtt_connections", "MQTT clients that are connected", counts.connections)
    yield _counter("mqtt_closed_connections", "Those that have ended", counts.endings, "reason")
    yield _counter("mqtt_refused_messages", "PUBLISH packets refused", counts.refusals, "code")
    yield _counter("mqtt_wills", "Wills of connections that ended", counts.wills, "outcome")


def of_certificates(ends_s: Mapping[str, float]) -> Metric:
    return gauge("certificate_expiry_timestamp_seconds", "When it ends", ends_s, "certificate")


def of_workers(ages_s: Mapping[str, float], restarts: Mapping[str, int]) -> Iterator[Metric]:
    yield gauge("report_age_seconds", "Age of the worker's numbers", ages_s, "worker")
    yield _counter("worker_restarts", "Times that the worker was replaced", restarts, "worker")


def gauge(name: str, meaning: str, values: _Values, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(PREFIX + name, meaning, labels=labels), values)


def _counter(name: str, meaning: str, values: _Values, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(PREFIX + name, meaning, labels=labels), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: _Values) -> Metric:
    rows: Iterable[tuple[Any, float]]
    rows = values.items() if isinstance(values, Mapping) else [((), values)]
    for key, value in rows:
        family.add_metric([*map(str, key)] if isinstance(key, tuple) else [key], float(value))
    return family


def _space(broker: Broker) -> Iterator[Metric]:
    settings, headroom = broker.settings, broker.log.store.headroom_bytes
    oldest_ns = broker.state.retention.oldest_event_ns()
    age_s = 0 if oldest_ns is None else max(0, broker.clock.now_ns() - oldest_ns) / SECOND_NS
    free: _Values = {} if headroom is None else headroom
    yield gauge("log_free_bytes", "Space left until events are refused, if that is known", free)
    yield gauge("oldest_event_age_seconds", "Age of the oldest retained event", age_s)
    yield gauge("retention_seconds", "The setting `retention_s`", settings.retention_s)
    yield gauge("retention_bytes", "The setting `retention_bytes`", settings.retention_bytes)


def _consumers(consumers: Consumers) -> Iterator[Metric]:
    totals, lag_s = consumers
    states = {"connected": totals.connected, "gone": totals.count - totals.connected}
    yield gauge("consumers", "Consumers that have acknowledged something", states, "state")
    yield gauge("consumers_past_retention", "Those that are due a gap", totals.past_retention)
    yield gauge("consumer_lag_seconds", "Time since the furthest of the rest was caught up", lag_s)


def _requests(replies: ReplyCounts, ingest: IngestCounts) -> Iterator[Metric]:
    yield _counter("http_requests", "Answered requests", replies, "route", "status", "code")
    yield _counter("published_events", "Events stored through this process", ingest.events)
    yield _counter("published_bytes", "Size of those events", ingest.event_bytes)
    bounds = [*map(str, BUCKETS_S), "+Inf"]
    yield HistogramMetricFamily(
        PREFIX + "publish_duration_seconds",
        "Time from having a whole publish to having it on disk",
        buckets=list(zip(bounds, accumulate(ingest.durations), strict=True)),
        sum_value=ingest.durations_sum_s,
    )


def _streams(broker: Broker, lag: Lag) -> Iterator[Metric]:
    router = broker.router
    labels = {StreamState.STANDBY: "standby", StreamState.LIVE: "live"}
    # Each series starts at 0, or PromQL's `increase` would miss its first step.
    states = Counter(live=0, catching_up=0, standby=0)
    states.update(labels.get(each.state, "catching_up") for each in router.streams)
    endings = {reason.name.lower(): broker.streams.endings[reason] for reason in Close}
    gaps = {"retention": 0, "unmatchable": 0, **router.gaps_sent}
    yield gauge("streams", "Open streams", states, "state")
    yield _counter("closed_streams", "Streams that have ended", endings, "reason")
    yield _counter("delivered_events", "Events sent, once for each stream", router.events_sent)
    yield _counter("gaps", "Times that a stream was told of missing events", gaps, "reason")
    skipped = {"expired": 0, "too_large": 0, **broker.mqtt_sessions.skipped}
    yield _counter("mqtt_skipped_messages", "Not sent, as MQTT demands", skipped, "reason")
    yield gauge("matching_lag_seconds", "Age of the next record to match live", lag.matching_s)
    yield gauge("stream_lag_seconds", "Age of the oldest record that a stream awaits", lag.stream_s)


def _matchers(broker: Broker) -> Iterator[Metric]:
    members = broker.pool.members.items()
    up = {name: member.link.connected for name, member in members}
    shares = {name: member.serving.bit_count() for name, member in members}
    busy_s = {name: member.link.busy_s for name, member in members}
    silent_s = {name: member.link.silent_s for name, member in members}
    disconnects = {name: member.link.disconnects for name, member in members}
    yield gauge("matching_up", "1 while every partition has a matcher", broker.pool.ready)
    yield gauge("matcher_up", "1 while the matcher is connected", up, "matcher")
    yield gauge("matcher_silent_seconds", "For how long it has owed an answer", silent_s, "matcher")
    yield _counter(
        "matcher_disconnects", "Times that it died or was cut off", disconnects, "matcher"
    )
    yield gauge("matcher_partitions", "Partitions that the matcher serves", shares, "matcher")
    yield _counter("matcher_busy_seconds", "Its time at work for this process", busy_s, "matcher")
