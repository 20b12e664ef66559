"""The settings of the web layer."""

from __future__ import annotations

from dataclasses import dataclass

from pubsub_schemas.limits import setting


@dataclass(frozen=True)
class WebSettings:
    origins: tuple[str, ...] = setting((), "Web origins whose pages may call the broker")
    request_timeout_s: int = setting(60, "Time that a client has to send a whole request")
    max_connections: int = setting(20_000, "Open connections of one proxy")
    json_logs: bool = setting(False, "Write each line of standard error as a JSON object")
