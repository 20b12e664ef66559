"""The settings of webhooks, apart from the limits on their number, which the state has."""

from __future__ import annotations

from dataclasses import dataclass

from pubsub_schemas.limits import KIB, setting


@dataclass(frozen=True)
class WebhookSettings:
    webhook_hosts: tuple[str, ...] = setting((), "Hosts and `*.suffix`es that webhooks may call")
    webhook_timeout_s: int = setting(15, "Time for a receiver to connect, and again to answer")
    max_webhook_pause_s: int = setting(
        300, "Time up to which the pauses between a webhook's tries grow"
    )
    max_webhook_bytes: int = setting(32 * KIB, "A webhook's `url`, `ca`, `by` and groups together")
