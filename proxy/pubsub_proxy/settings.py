"""The broker's settings. The command line reads them from a file, variables and flags."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pubsub_schemas.errors import InvalidSetting
from pubsub_schemas.limits import Limits, setting

PORT_MAX = 65535


@dataclass(frozen=True)
class Settings(Limits):
    dir: Path = setting(Path(".pubsub-sgx"), "Folder of the keys, `config.toml` and the log")
    host: str = setting("127.0.0.1", "Address to listen on")
    port: int = setting(8443, "Port to listen on; 0 picks a free one", low=0, high=PORT_MAX)
    server_names: tuple[str, ...] = setting((), "More names and addresses for its certificate")
    origins: tuple[str, ...] = setting((), "Web origins whose pages may call the broker")
    anonymous: bool = setting(False, "Let callers without a credential subscribe")
    policies: tuple[dict[str, Any], ...] = setting((), "Standing policies, each with an `org`")
    matchers: int = setting(1, "Matchers that `serve` starts", high=64)
    pypy: str | None = setting(None, "The PyPy that runs matchers, instead of the one found")
    matcher_addresses: tuple[str, ...] = setting((), "Each matcher's HOST:PORT, for `proxy`")
    matcher_listen: str = setting("127.0.0.1:9443", "HOST:PORT that `matcher` listens on")
    matcher_timeout_s: int = setting(60, "Silence after which a busy matcher counts as dead")
    partitions: int = setting(256, "Parts into which subscriptions are hashed", high=65536)
    request_timeout_s: int = setting(60, "Time that a client has to send a whole request")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, setting_name: str) -> Address:
        host, _, port = text.rpartition(":")
        if not host or not port.isdecimal() or int(port) > PORT_MAX:
            raise InvalidSetting(setting_name, "this is not an address", "write HOST:PORT")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
