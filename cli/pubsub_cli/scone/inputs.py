"""Reads what a session is made from: the owner's folder, and the images' measurements.

Of a broker's keys, only public halves and the ids of the log's keys are taken.
"""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from pubsub_cli.connection import demanded_enclave
from pubsub_cli.scone.broker import Deployment, matcher_name
from pubsub_cli.scone.session import CONFIG_DIR, Measurement
from pubsub_cli.scone.text import inert_file
from pubsub_cli.settings import BROKER_SETTINGS, Settings, load_settings
from pubsub_files.toml import read_toml
from pubsub_proxy.app.proxy import listed_policies
from pubsub_proxy.base.addresses import Address
from pubsub_proxy.identity.authority import alternative_names
from pubsub_proxy.identity.issuers import parse_issuers
from pubsub_proxy.identity.outside_cas import parse_client_cas
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.keys.vault import check_for_enclave
from pubsub_proxy.witness.settings import parse_witnesses
from pubsub_schemas.enclaves import SCONE
from pubsub_schemas.errors import Invalid, InvalidSetting
from pubsub_schemas.limits import MIB

_MATCHERS = 2
_MATCHER_PORT = 9443
_FILE_BYTES_MAX = MIB
_HEX_DIGITS = {"mrenclave": 64, "fspf_key": 64, "fspf_tag": 32}
_SERVER_NAME = re.compile(r"(\*\.)?[A-Za-z0-9_.-]+|[0-9a-f:.]+")
# These describe the owner's machine, or processes that `serve` would start there.
_LEFT_OUT = {"data_dir", "matchers", "scale_after_s", "pypy", "matcher_listen"}


def read_measurement(path: Path) -> Measurement:
    fix = "give a file that scone/convert.sh wrote"
    try:
        document = read_toml(path)
    except InvalidSetting:
        raise Invalid(str(path), "this is not TOML", fix) from None
    if document.keys() != _HEX_DIGITS.keys():
        raise Invalid(str(path), f"it must hold just {', '.join(_HEX_DIGITS)}", fix)
    for name, digits in _HEX_DIGITS.items():
        value = document[name]
        if not (isinstance(value, str) and re.fullmatch(f"[0-9a-fA-F]{{{digits}}}", value)):
            raise Invalid(f"{path}: {name}", f"this is not {digits} hex digits in quotes", fix)
    return Measurement(**document)


def read_deployment(folder: Folder, matchers: int | None) -> Deployment:
    if not folder.config.exists():
        fix = "run `pubsub-sgx init`, or name the broker's folder with --dir"
        raise InvalidSetting(str(folder.config), "this file is missing", fix)
    settings = load_settings({"dir": folder.path}, {})
    if settings.matcher_mrenclave:
        problem = "under SCONE, CAS attests the matchers"
        raise InvalidSetting("matcher_mrenclave", problem, "unset this")
    # Validate the settings now, rather than when the enclave starts on the host.
    for check in (
        check_for_enclave,
        listed_policies,
        parse_issuers,
        parse_client_cas,
        parse_witnesses,
    ):
        check(replace(settings, runtime=SCONE))
    trusted, files = _trusted_settings(folder.config, settings)
    token_key = folder.public_token_key()
    log_keys = folder.log_keys()
    return Deployment(
        settings=trusted,
        files=files,
        client_cas=_certificates(folder.ca),
        token_key=token_key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode(),
        server_names=_server_names(settings),
        matchers=_matchers(settings, matchers),
        log_key_ids=sorted(log_keys.sealing_keys),
        sealing_key_id=log_keys.current_id,
    )


def read_connection(settings: Settings) -> tuple[dict[str, Any], dict[str, str]]:
    """A worker's settings, and the files that they name."""
    fix = "give --url, and as --ca the file that `pubsub-sgx attest --save` writes"
    if settings.url is None or settings.ca is None:  # The defaults describe the owner's machine.
        raise InvalidSetting("url, ca", "a worker must be told its broker", fix)
    if demanded_enclave(settings) is not None:
        raise InvalidSetting(
            "cas, mrenclave", "a worker's session pins a CA", f"unset these; {fix}"
        )
    connection = {"url": settings.url, "ca": f"{CONFIG_DIR}/ca.pem"}
    files = {"ca.pem": _certificates(settings.ca)}
    if settings.token is not None:
        return connection | {"token": settings.token}, files
    if settings.cert is None:
        raise InvalidSetting("cert", "a worker needs a credential", "give --cert or --token")
    files["worker.pem"] = inert_file(_read(settings.cert), str(settings.cert))
    return connection | {"cert": f"{CONFIG_DIR}/worker.pem"}, files


def _trusted_settings(config: Path, settings: Settings) -> tuple[dict[str, Any], dict[str, str]]:
    """The settings for the session, and the files that they name.

    Those files go into the session too, since the host could otherwise choose their content.
    """
    trusted, files = {}, {}
    for name, value in read_toml(config).items():
        if name not in BROKER_SETTINGS or name in _LEFT_OUT:
            continue
        if isinstance(path := getattr(settings, name), Path):
            files[name] = inert_file(_read(path), str(path))
            value = f"{CONFIG_DIR}/{name}"
        trusted[name] = value
    return trusted, files


def _certificates(path: Path) -> str:
    try:
        certificates = x509.load_pem_x509_certificates(_read(path))
    except ValueError:
        raise InvalidSetting(str(path), "it holds no certificate", "give a PEM file") from None
    return "".join(each.public_bytes(Encoding.PEM).decode() for each in certificates)


def _server_names(settings: Settings) -> list[str]:
    refusal = InvalidSetting("server_names", "a name is invalid", "give host names or addresses")
    try:
        names = alternative_names(["localhost", "127.0.0.1", "::1", *settings.server_names])
    except ValueError:
        raise refusal from None
    if not all(_SERVER_NAME.fullmatch(str(each.value)) for each in names):
        raise refusal
    return [f"{'dns' if isinstance(each, x509.DNSName) else 'ip'}:{each.value}" for each in names]


def _matchers(settings: Settings, count: int | None) -> list[Address]:
    listed = [Address.parse(each, "matcher_addresses") for each in settings.matcher_addresses]
    if listed and count not in (None, len(listed)):
        problem = f"matcher_addresses lists {len(listed)}"
        raise Invalid("--matchers", problem, "leave one of the two out")
    found = listed or [Address(matcher_name(i), _MATCHER_PORT) for i in range(count or _MATCHERS)]
    if (settings.replicas or 1) > len(found):
        raise InvalidSetting("replicas", "there are fewer matchers than this", "raise --matchers")
    return found


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(_FILE_BYTES_MAX + 1)
    if len(content) > _FILE_BYTES_MAX:
        raise Invalid(str(path), "it is too large", f"keep it under {_FILE_BYTES_MAX} bytes")
    return content
