"""The broker's settings. The command line reads them from a file, variables and flags."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pubsub_proxy.enclave_settings import EnclaveSettings
from pubsub_proxy.log.settings import LogSettings
from pubsub_proxy.selis.settings import SelisSettings
from pubsub_proxy.web.settings import WebSettings
from pubsub_schemas.errors import Invalid, InvalidSetting
from pubsub_schemas.limits import KIB, MIB, Limits, setting

PORT_MAX = 65535
MATCHERS_MAX = 64

_HOST = re.compile(r"[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63}){0,15}\.?|\[?[0-9A-Fa-f:.]{2,45}\]?")
_RANGE = re.compile(r"([0-9]{1,9})(?::([0-9]{1,9}))?")


@dataclass(frozen=True)
class Settings(SelisSettings, EnclaveSettings, LogSettings, WebSettings, Limits):
    dir: Path = setting(Path(".pubsub-sgx"), "Folder of the keys, `config.toml` and the log")
    data_dir: Path | None = setting(None, "Folder of `log.sqlite`, if that is not `dir`")
    host: str = setting("127.0.0.1", "Address to listen on")
    port: int = setting(8443, "Port to listen on; 0 picks a free one", low=0, high=PORT_MAX)
    server_names: tuple[str, ...] = setting((), "More names and addresses for its certificate")
    server_cert: Path | None = setting(None, "PEM file with your own certificate, chain and key")
    anonymous: bool = setting(False, "Let callers without a credential subscribe")
    issuers: tuple[dict[str, Any], ...] = setting((), "OpenID Connect issuers whose tokens count")
    client_cas: tuple[dict[str, Any], ...] = setting((), "Outside CAs whose certificates count")
    policies: tuple[dict[str, Any], ...] = setting((), "Standing policies, each with an `org`")
    workers: int = setting(1, "Processes of `proxy`, on a JetStream log", high=64)
    matchers: int | str = setting(1, "Matchers that `serve` starts, or MIN:MAX to scale with load")
    scale_after_s: int = setting(10, "Time over which the matchers' load is measured")
    replicas: int = setting(1, "Matchers that hold each partition", high=MATCHERS_MAX)
    pypy: str | None = setting(None, "The PyPy that runs matchers, instead of the one found")
    matcher_addresses: tuple[str, ...] = setting((), "Each matcher's HOST:PORT, for `proxy`")
    matcher_listen: str = setting("127.0.0.1:9443", "HOST:PORT that `matcher` listens on")
    matcher_timeout_s: int = setting(60, "Silence after which a busy matcher counts as dead")
    partitions: int = setting(256, "Parts into which subscriptions are hashed", high=65536)
    retention_s: int = setting(24 * 3600, "Age after which events are dropped")
    retention_bytes: int = setting(
        10 * 1024 * MIB, "Size of the log past which the oldest events are dropped", low=256 * KIB
    )
    min_retention_s: int = setting(3600, "Retention that one org's flood cannot take from others")
    clock_settle_s: int = setting(300, "Time for which a clock must stay ahead to be believed")
    checkpoint_bytes: int = setting(32 * MIB, "About how much a start reads past the checkpoint")
    max_consumers: int = setting(10_000, "Named consumers of one identity; each shard counts")
    max_match_ms: int = setting(250, "Time of an org's filters on one event, while orgs compete")
    max_org_events_per_s: int | None = setting(None, "Publishing rate of one org, even if alone")
    max_org_log_bytes: int | None = setting(None, "Retained events of one org, even if alone")

    @property
    def matcher_range(self) -> tuple[int, int]:
        if found := _RANGE.fullmatch(str(self.matchers)):
            fewest, most = int(found[1]), int(found[2] or found[1])
            if 1 <= fewest <= most <= MATCHERS_MAX:
                return fewest, most
        fix = f"give a whole number from 1 to {MATCHERS_MAX}, or MIN:MAX"
        raise InvalidSetting("matchers", "this value does not suit the setting", fix)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, place: str, error: type[Invalid] = InvalidSetting) -> Address:
        host, _, port = text.rpartition(":")
        if (
            not (_HOST.fullmatch(host) and port.isdecimal() and len(port) < 6)
            or int(port) > PORT_MAX
        ):
            raise error(place, "this is not an address", "write HOST:PORT")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
