"""The session of one broker, in SCONE's session language. Nothing here reads or writes a file.

CAS keeps a secret over an update only while its name and kind stay the same, and forgets one that
an update leaves out. Renaming a secret here would destroy the logs of running brokers.
"""

from __future__ import annotations

import ipaddress
import json
import re
from dataclasses import dataclass, field
from typing import Any

from pubsub_cli.interpreters import PYPY_TUNING
from pubsub_cli.scone.text import inert_toml
from pubsub_proxy.log import keys
from pubsub_proxy.settings import Address
from pubsub_schemas.errors import Invalid
from pubsub_schemas.link import MATCHER_NAME

PRODUCTION, DEVELOPMENT = "production", "development"

# As docker/ and scone/ lay the images out.
CONFIG_DIR = "/run/pubsub-sgx"
_CODE_DIR = "/opt/pubsub-sgx"
_DATA_DIR = "/var/lib/pubsub-sgx"
_PYTHON = "/usr/bin/python3-scone"
_PYPY = "/usr/bin/pypy3-scone"
_FSPF = "/fspf.pb"
_LISTEN = {"host": "0.0.0.0", "port": 8443}

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.~-]*(/[A-Za-z0-9_][A-Za-z0-9_.~-]*)*")
_NAME_LENGTH_MAX = 128
_DEBUG_SUFFIX = "-debug"
_ENVIRONMENT = {"PYTHONPATH": _CODE_DIR, "SCONE_ALLOW_DLOPEN": "1"}  # 1: protected libraries only.
_ATTESTATION = {
    PRODUCTION: {"mode": "hardware"},
    DEVELOPMENT: {
        "mode": "hardware",
        "tolerate": [
            "debug-mode",
            "hyperthreading",
            "insecure-igpu",
            "software-hardening-needed",
            "aepic-leak",
            "insecure-configuration",
            "outdated-tcb",
        ],
        "ignore_advisories": "*",
    },
}

_Fields = dict[str, Any]


@dataclass(frozen=True)
class Measurement:
    """MRENCLAVE covers the interpreter. The key and tag cover every other file of the image."""

    mrenclave: str
    fspf_key: str = field(repr=False)
    fspf_tag: str


@dataclass(frozen=True, repr=False)
class Deployment:
    """No text in it holds a dollar sign, but for that in `settings`."""

    settings: _Fields
    files: dict[str, str]  # Those that settings name, by their place in CONFIG_DIR.
    client_cas: str
    token_key: str
    server_names: list[str]  # As `dns:NAME` or `ip:ADDRESS`.
    matchers: list[Address]
    log_key_ids: list[int]
    sealing_key_id: int


def matcher_name(index: int) -> str:
    return f"matcher-{index}"


def describe_session(
    name: str, profile: str, deployment: Deployment, proxy: Measurement, matcher: Measurement
) -> _Fields:
    _check_name(name, profile)
    proxy_command = [_PYTHON, "-S", "-B", "-m", "pubsub_cli", "proxy"]
    proxy_command += ["--dir", CONFIG_DIR, "--runtime", "scone"]
    services = [_service("proxy", "proxy", proxy, proxy_command, {})]
    for i, address in enumerate(deployment.matchers):
        command = _matcher_command(address, deployment.settings.get("require_enclave", False))
        services.append(_service(matcher_name(i), "matcher", matcher, command, PYPY_TUNING))
    proxy_image = _image("proxy", _proxy_files(deployment))
    matcher_image = _image("matcher", _link_files("link-matcher"))
    session = {
        "name": name,
        "version": "0.3.10",
        "access_policy": {"read": ["CREATOR"], "update": ["CREATOR"], "create_sessions": ["NONE"]},
        # Without singletons, an interpreter that ran the host's code could ask CAS for the keys.
        "security": {"singleton_enclaves": True, "attestation": _ATTESTATION[profile]},
        "services": services,
        "images": [proxy_image, matcher_image],
        "secrets": _secrets(deployment),
    }
    if "log" not in deployment.settings:  # Proxies on NATS keep nothing, and so can be many.
        session["volumes"] = [{"name": "log"}]
        mount = {"name": "log", "path": _DATA_DIR, "update_policy": "rollback_protected"}
        proxy_image["volumes"] = [mount]
    return session


def _check_name(name: str, profile: str) -> None:
    if len(name) > _NAME_LENGTH_MAX or not _NAME.fullmatch(name):
        fix = f"write NAME or NAMESPACE/NAME, in up to {_NAME_LENGTH_MAX} letters, digits and _.~-"
        raise Invalid("NAME", "this is not a session's name", fix)
    # Keys survive an update, so one profile must never update a session of the other.
    if name.endswith(_DEBUG_SUFFIX) != (profile == DEVELOPMENT):
        problem = "a debug enclave would expose a production session's keys"
        fix = f"end the name in {_DEBUG_SUFFIX} if, and only if, the profile is {DEVELOPMENT}"
        raise Invalid("NAME", problem, fix)


def _service(
    name: str, image: str, measurement: Measurement, command: list[str], variables: dict[str, str]
) -> _Fields:
    return {
        "name": name,
        "image_name": image,
        "attestation": {"mrenclave": [measurement.mrenclave]},
        "fspf_path": _FSPF,
        "fspf_key": measurement.fspf_key,
        "fspf_tag": measurement.fspf_tag,
        "command": command,
        "environment": _ENVIRONMENT | variables,
        "pwd": _CODE_DIR,
    }


def _matcher_command(address: Address, require_enclave: bool) -> list[str]:
    return [
        *(_PYPY, "-S", "-B", "-m", "pubsub_matcher"),
        *("--ca", f"{CONFIG_DIR}/keys/link-trust.pem"),
        *("--cert", f"{CONFIG_DIR}/keys/link-matcher.pem"),
        *("--host", _listening_host(address.host), "--port", str(address.port)),
        *("--runtime", "scone"),
        *(["--require-enclave"] if require_enclave else []),
    ]


def _listening_host(host: str) -> str:
    """Any address but a loopback one may be a container's outer address, which it cannot bind."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return "127.0.0.1" if host == "localhost" else "0.0.0.0"
    return host if address.is_loopback else "0.0.0.0" if address.version == 4 else "::"


def _image(name: str, files: dict[str, str]) -> _Fields:
    injected = [{"path": f"{CONFIG_DIR}/{path}", "content": text} for path, text in files.items()]
    return {"name": name, "injection_files": injected}


def _proxy_files(deployment: Deployment) -> dict[str, str]:
    enforced = {
        "data_dir": _DATA_DIR,
        "matcher_addresses": [str(address) for address in deployment.matchers],
    }
    log_key = {
        "format": keys.FORMAT,
        "log_id": _reference("log-id", "hex"),
        "cursor_key": _reference("cursor-key", "hex"),
        "sealing_keys": {i: _reference(f"log-key-{i}", "hex") for i in deployment.log_key_ids},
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
    return "".join(_reference(secret, part) + "\n" for part in parts)


def _reference(secret: str, form: str) -> str:
    return f"$$SCONE::{secret}:{form}$$"


def _secrets(deployment: Deployment) -> list[_Fields]:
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


def _certified(name: str, kind: str, **fields: Any) -> list[_Fields]:
    """The key is a secret of its own, so exporting the certificate does not export it."""
    key = {"name": f"{name}-key", "kind": "private-key", "key_type": "P-256", "migrate": True}
    subject = {"private_key": key["name"], "common_name": f"PubSub-SGX {name}"}
    return [key, {"name": name, "kind": kind, **subject, **fields}]
