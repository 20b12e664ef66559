"""The settings of the SELIS ports."""

from __future__ import annotations

from dataclasses import dataclass

from pubsub_proxy.net.settings import NetSettings
from pubsub_schemas.limits import setting


@dataclass(frozen=True)
class SelisSettings(NetSettings):
    selis_port: int | None = setting(
        None, "REST port for SELIS clients; without it they are not served", low=0, high=65535
    )
    selis_socket_port: int | None = setting(
        None, "Their line socket's port, if not the next one", low=0, high=65535
    )
    selis_websocket_port: int | None = setting(
        None, "Their websocket's port, if not the one after that", low=0, high=65535
    )
    selis_publisher: str | None = setting(None, "ORG/NAME that anyone on that port publishes as")
