"""The settings of the main port, and the limits on connections."""

from __future__ import annotations

from dataclasses import dataclass

from pubsub_proxy.base.addresses import PORT_MAX
from pubsub_schemas.limits import setting


@dataclass(frozen=True)
class NetSettings:
    host: str = setting("127.0.0.1", "Address to listen on")
    port: int = setting(8443, "Port to listen on; 0 picks a free one", low=0, high=PORT_MAX)
    origins: tuple[str, ...] = setting((), "Web origins whose pages may call the broker")
    request_timeout_s: int = setting(60, "Time that a client has to send a whole request")
    max_connections: int = setting(20_000, "Open connections of one proxy")
    workers: int = setting(1, "Processes of `proxy`, on a JetStream log", high=64)
