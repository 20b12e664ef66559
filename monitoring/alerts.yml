# Prometheus alert rules. docs/how-to/monitoring.md says what to do about each.
#
# Every proxy reports the same for the log, so those rules take the `max` over a job. Give each broker
# or cluster a job of its own, with a name that starts with pubsub-sgx.
groups:
  - name: pubsub-sgx-proxies
    rules:
      - alert: PubSubProxyDown
        expr: up{job=~"pubsub-sgx.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot be scraped"}
      - alert: PubSubWorkerHung
        expr: pubsub_sgx_report_age_seconds > 30
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Worker {{ $labels.worker }} of {{ $labels.instance }} has stopped reporting"}
      - alert: PubSubServerErrors
        expr: |
          sum by (job, instance) (rate(pubsub_sgx_http_requests_total{route=~"/v1/.*", status=~"5.."}[5m]))
            / sum by (job, instance) (rate(pubsub_sgx_http_requests_total{route=~"/v1/.*"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of requests"}
      - alert: PubSubSheddingConnections
        expr: sum by (job, instance) (increase(pubsub_sgx_shed_connections_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps closing connections to make room"}
      - alert: PubSubClockWrong
        expr: pubsub_sgx_log_time_ahead_seconds > 0 or pubsub_sgx_clock_jump_seconds != 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "The clock of {{ $labels.instance }} has jumped, or is behind the log's time"}
      - alert: PubSubVersionsDiffer
        expr: count by (job) (count by (job, version) (pubsub_sgx_build_info)) > 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Proxies of {{ $labels.job }} run different releases"}
      - alert: PubSubCertificateExpiring
        expr: min without (worker) (pubsub_sgx_certificate_expiry_timestamp_seconds) - time() < 30 * 86400 >= 3 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate {{ $labels.certificate }} ends in {{ $value | humanizeDuration }}"}
      - alert: PubSubCertificateAboutToExpire
        expr: min without (worker) (pubsub_sgx_certificate_expiry_timestamp_seconds) - time() < 3 * 86400
        labels: {severity: critical}
        annotations: {summary: "The certificate {{ $labels.certificate }} ends within 3 days, or has ended"}

  - name: pubsub-sgx-log
    rules:
      - alert: PubSubLogDown
        expr: pubsub_sgx_log_up == 0 unless pubsub_sgx_log_damaged == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot read or write the log"}
      - alert: PubSubLogDamaged
        expr: max by (job) (pubsub_sgx_log_damaged) == 1
        labels: {severity: critical}
        annotations: {summary: "A record of the log is altered or missing"}
      - alert: PubSubLogFull
        expr: max by (job) (pubsub_sgx_log_full) == 1
        labels: {severity: critical}
        annotations: {summary: "The log is out of space, and refuses events"}
      - alert: PubSubLogFillingUp
        expr: min by (job) (predict_linear(pubsub_sgx_log_free_bytes[30m], 4 * 3600) < 0 and pubsub_sgx_log_full == 0)
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "At this rate the log runs out of space within 4 hours"}
      - alert: PubSubRetentionFailing
        expr: max by (job) (pubsub_sgx_retention_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The log cannot be checkpointed or trimmed"}
      - alert: PubSubRetentionShort
        expr: |
          max by (job) (
            pubsub_sgx_oldest_event_age_seconds < pubsub_sgx_retention_seconds / 2
              and pubsub_sgx_log_bytes > 0.9 * pubsub_sgx_retention_bytes
          )
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The log's size limit keeps events for only {{ $value | humanizeDuration }}"}
      - alert: PubSubPublishingSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(pubsub_sgx_publish_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One publish in a hundred takes over {{ $value | humanizeDuration }}"}
      - alert: PubSubWitnessDown
        expr: min without (worker) (pubsub_sgx_witnesses_reachable < pubsub_sgx_witnesses)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not reach all its witnesses"}
      - alert: PubSubWitnessMajorityLost
        expr: min without (worker) (pubsub_sgx_witnesses_reachable <= (pubsub_sgx_witnesses > 0) / 2)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has no majority of witnesses, so changes of access get 503"}

  - name: pubsub-sgx-delivery
    rules:
      - alert: PubSubMatchingDown
        expr: min without (worker) (pubsub_sgx_matching_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} stores events, but delivers none"}
      - alert: PubSubMatcherDown
        expr: min without (worker) (pubsub_sgx_matcher_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot reach {{ $labels.matcher }}"}
      - alert: PubSubMatcherRestarting
        # `increase` extrapolates, so two disconnects can read as a little over 2.
        expr: max without (worker) (increase(pubsub_sgx_matcher_disconnects_total[15m])) > 2.5
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.matcher }} keeps restarting, or being cut off"}
      - alert: PubSubMatchingSlow
        expr: max without (worker) (pubsub_sgx_matching_lag_seconds) > 5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Matching on {{ $labels.instance }} is {{ $value | humanizeDuration }} behind"}
      - alert: PubSubStreamBehind
        expr: max by (job) (pubsub_sgx_stream_lag_seconds) > min by (job) (pubsub_sgx_retention_seconds) / 2
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "An open stream is {{ $value | humanizeDuration }} behind"}
      - alert: PubSubConsumerBehind
        expr: max by (job) (pubsub_sgx_consumer_lag_seconds > pubsub_sgx_retention_seconds / 2)
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A consumer has been behind or gone for {{ $value | humanizeDuration }}"}
      - alert: PubSubConsumerPastRetention
        expr: max by (job) (pubsub_sgx_consumers_past_retention) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Retention has passed {{ $value }} of the consumers"}
      - alert: PubSubWebhookBehind
        expr: max by (job) (pubsub_sgx_webhook_lag_seconds > pubsub_sgx_retention_seconds / 2)
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A webhook has been behind for {{ $value | humanizeDuration }}"}
      - alert: PubSubWebhookPastRetention
        expr: max by (job) (pubsub_sgx_webhooks_past_retention) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Retention has passed {{ $value }} of the webhooks"}
      - alert: PubSubEventsMissed
        expr: sum by (job, reason) (increase(pubsub_sgx_gaps_total[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A reader was told of missing events: {{ $labels.reason }}"}
