"""The session of one broker: its proxy and its matchers."""

from __future__ import annotations

import ipaddress
import json
from dataclasses import dataclass
from typing import Any

from pubsub_cli.interpreters import PYPY_TUNING
from pubsub_cli.scone.session import (
    CONFIG_DIR,
    DATA_DIR,
    MATCHER,
    PUBSUB_SGX,
    Fields,
    Measurement,
    image,
    reference,
    service,
    session,
)
from pubsub_cli.scone.text import inert_toml
from pubsub_proxy.base.addresses import Address
from pubsub_proxy.log import keys
from pubsub_schemas.link import MATCHER_NAME

_LISTEN = {"host": "0.0.0.0", "port": 8443}


@dataclass(frozen=True, repr=False)
class Deployment:
    """What a broker's session is made from.

    Only `settings` may hold a dollar sign, which SCONE would expand and `inert_toml` escapes.
    """

    settings: Fields
    files: dict[str, str]  # Those that settings name, by their place in CONFIG_DIR.
    client_cas: str
    token_key: str
    server_names: list[str]  # As `dns:NAME` or `ip:ADDRESS`.
    matchers: list[Address]
    log_key_ids: list[int]
    sealing_key_id: int


def matcher_name(index: int) -> str:
    return f"matcher-{index}"


def broker_session(
    name: str, profile: str, deployment: Deployment, proxy: Measurement, matcher: Measurement
) -> Fields:
    command = [*PUBSUB_SGX, "proxy", "--dir", CONFIG_DIR, "--runtime", "scone"]
    services = [service("proxy", "proxy", proxy, command, {})]
    for i, address in enumerate(deployment.matchers):
        command = _matcher_command(address, deployment.settings.get("require_enclave", False))
        services.append(service(matcher_name(i), "matcher", matcher, command, PYPY_TUNING))
    # A proxy whose log is on NATS stores nothing. Without a volume, several can run at once.
    volume = None if "log" in deployment.settings else "log"
    images = [
        image("proxy", _proxy_files(deployment), volume),
        image("matcher", _link_files("link-matcher")),
    ]
    return session(name, profile, services, images, _secrets(deployment))


def _matcher_command(address: Address, require_enclave: bool) -> list[str]:
    return [
        *MATCHER,
        *("--ca", f"{CONFIG_DIR}/keys/link-trust.pem"),
        *("--cert", f"{CONFIG_DIR}/keys/link-matcher.pem"),
        *("--host", _listening_host(address.host), "--port", str(address.port)),
        *("--runtime", "scone"),
        *(["--require-enclave"] if require_enclave else []),
    ]


def _listening_host(host: str) -> str:
    """The address to bind: a wildcard, unless `host` is loopback.

    `host` is what the proxy dials. It may be a container's outer address, which cannot be bound.
    """
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return "127.0.0.1" if host == "localhost" else "0.0.0.0"
    return host if address.is_loopback else "0.0.0.0" if address.version == 4 else "::"


def _proxy_files(deployment: Deployment) -> dict[str, str]:
    enforced = {
        "data_dir": DATA_DIR,
        "matcher_addresses": [str(address) for address in deployment.matchers],
    }
    log_key = {
        "format": keys.FORMAT,
        "log_id": reference("log-id", "hex"),
        "cursor_key": reference("cursor-key", "hex"),
        "sealing_keys": {i: reference(f"log-key-{i}", "hex") for i in deployment.log_key_ids},
        "current_id": deployment.sealing_key_id,
    }
    return {
        "config.toml": inert_toml(_LISTEN | deployment.settings | enforced),
        "ca.pem": deployment.client_cas,
        "keys/token.pub": deployment.token_key,
        "keys/server.pem": _pem("server", "crt", "chain", "privatekey"),
        "keys/log.key": json.dumps(log_key, indent=2) + "\n",
        **_link_files("link-proxy"),
        **deployment.files,
    }


def _link_files(own: str) -> dict[str, str]:
    return {
        "keys/link-trust.pem": _pem("link-ca", "crt"),
        f"keys/{own}.pem": _pem(own, "crt", "privatekey"),
    }


def _pem(secret: str, *parts: str) -> str:
    return "".join(reference(secret, part) + "\n" for part in parts)


def _secrets(deployment: Deployment) -> list[Fields]:
    server = {"san": deployment.server_names, "valid_for": "397d"}  # As long as browsers accept.
    matcher = {"san": [f"dns:{MATCHER_NAME}"]}
    sizes = {"log-id": 16, "cursor-key": 32} | {f"log-key-{i}": 32 for i in deployment.log_key_ids}
    return [
        *_certified("server-ca", "x509-ca", export_public=True),
        *_certified("server", "x509", issuer="server-ca", endpoint="server", **server),
        *_certified("link-ca", "x509-ca"),
        *_certified("link-proxy", "x509", issuer="link-ca", endpoint="client"),
        *_certified("link-matcher", "x509", issuer="link-ca", endpoint="server", **matcher),
        *({"name": name, "kind": "binary", "size": size} for name, size in sizes.items()),
    ]


def _certified(name: str, kind: str, **fields: Any) -> list[Fields]:
    """A certificate and its key, as two secrets, so that exporting the first keeps the second."""
    key = {"name": f"{name}-key", "kind": "private-key", "key_type": "P-256", "migrate": True}
    subject = {"private_key": key["name"], "common_name": f"PubSub-SGX {name}"}
    return [key, {"name": name, "kind": kind, **subject, **fields}]
