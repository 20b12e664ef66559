"""Settings from `config.toml`, `PUBSUB_SGX_*` variables and flags, the later winning."""

from __future__ import annotations

import difflib
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pubsub_cli.service_links import is_service_link
from pubsub_cli.setting_values import NEVER_EMPTY, Setting, settings_of
from pubsub_files.toml import read_toml
from pubsub_proxy.adapters.selis.settings import SelisSettings
from pubsub_proxy.app.settings import Settings as BrokerSettings
from pubsub_proxy.base.settings import EnclaveSettings
from pubsub_proxy.log.settings import LogSettings
from pubsub_schemas.documents import quotable
from pubsub_schemas.enclaves import GRAMINE, NATIVE, RUNTIMES
from pubsub_schemas.errors import InvalidSetting
from pubsub_schemas.limits import setting
from pubsub_schemas.vault_lock import VaultLock

if TYPE_CHECKING:
    from pubsub_proxy.keys.folder import Folder

PREFIX = "PUBSUB_SGX_"

# The settings that the untrusted host of an enclave may give by flag or variable. They only say
# how to reach matchers, which are authenticated, and NATS, which is not trusted. No path is among
# them, since a path could name a key of the host's choosing.
HOST_SETTINGS = frozenset(
    {"host", "port", "matcher_addresses", "log", "log_user", "log_password", "log_token"}
)
_CREDENTIALS = ("cert", "token", "token_file")


@dataclass(frozen=True, repr=False)
class Settings(BrokerSettings):
    """The broker's settings, and those with which client commands reach a broker."""

    url: str | None = setting(None, "The broker that client commands call")
    ca: Path | None = setting(None, "PEM file of the CA that client commands trust")
    cert: Path | None = setting(None, "PEM file with a client certificate and its key")
    token: str | None = setting(None, "A bearer token, instead of a certificate")
    token_file: Path | None = setting(
        None, "File with a bearer token, read again when that expires"
    )
    mrenclave: tuple[str, ...] = setting((), "Send only to a Gramine enclave of this measurement")
    settings_digest: str | None = setting(None, "The digest that its trusted settings must have")
    cas: str | None = setting(None, "Send only to a SCONE enclave that this CAS vouches for")
    cas_key: str | None = setting(None, "The hash of that CAS's public key")
    cas_session: str | None = setting(None, "The name of the broker's session there")
    cas_ca_key: str | None = setting(None, "The `ca_key` that the session's owner has attested")
    cas_session_file: Path | None = setting(None, "A file that the session must equal")

    @property
    def folder(self) -> Folder:
        # Imported here, since it loads `cryptography`, which would slow every client command.
        from pubsub_proxy.keys.folder import Folder

        return Folder(self.dir, self.data_dir)


FIELDS = settings_of(Settings)
_SPECIALISED = {
    name for each in (EnclaveSettings, LogSettings, SelisSettings) for name in each.__annotations__
}
# Those of a running broker, as --help shows them: the general ones first, and the limits last.
BROKER_SETTINGS = sorted(
    (field.name for field in fields(BrokerSettings)),
    key=lambda name: (name.startswith("max_"), name in _SPECIALISED),
)


def with_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command a flag for each name and `--dir`, and passes it `settings`."""
    flagged = list(dict.fromkeys(["dir", *names]))

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in flagged}
            flags = {name: value for name, value in given.items() if value not in (None, ())}
            command(settings=load_settings(flags, os.environ), **arguments)

        for name in reversed(flagged):
            run = FIELDS[name].option()(run)
        return run

    return decorate


def load_settings(flags: Mapping[str, Any], environment: Mapping[str, str]) -> Settings:
    variables = {}
    for variable, text in environment.items():
        if variable.startswith(PREFIX) and not is_service_link(variable, text):
            field = _field(variable.removeprefix(PREFIX).lower(), variable)
            if text or field.name in NEVER_EMPTY:
                variables[field.name] = field.from_text(text, variable)
    flagged = {}
    for name, value in flags.items():
        text = ",".join(value) if isinstance(value, tuple) else str(value)
        flagged[name] = FIELDS[name].from_text(text, FIELDS[name].flag)
    folder = flagged.get("dir", variables.get("dir", Settings.dir))
    runtime = {**variables, **flagged}.get("runtime", NATIVE)
    if runtime not in RUNTIMES:
        raise InvalidSetting("runtime", "there is no such runtime", f"give {', '.join(RUNTIMES)}")
    trusted, lock = folder, VaultLock(folder)
    if runtime == GRAMINE:
        from pubsub_proxy.keys.trusted_files import private_copy  # Loads `cryptography`.

        # The vault is the encrypted folder. Under Gramine, even listing it can damage a log that
        # another process has open, so the lock comes before any read.
        lock.acquire()
        trusted = private_copy(Settings(dir=folder).folder)
    if runtime != NATIVE and not (trusted / "config.toml").exists():
        problem, fix = "the trusted settings are missing", "provision them with the keys"
        raise InvalidSetting(str(folder / "config.toml"), problem, fix)
    from_file = _from_file(trusted / "config.toml")
    if "log" in from_file:  # With the log on NATS the vault is only read, so proxies may share it.
        lock.release()
    if runtime != NATIVE:
        # --dir and --runtime are part of the enclave's measured command line. Any other flag or
        # variable may come from the host.
        _check_from_host([*variables, *(flagged.keys() - {"dir", "runtime"})], from_file)
    values: dict[str, Any] = {}
    for source in (from_file, variables, flagged):
        if source.keys() & _CREDENTIALS:  # One kind of credential replaces the other kinds too.
            values.update(dict.fromkeys(_CREDENTIALS))
        values.update(source)
    if trusted != folder:
        if "data_dir" in values:
            raise InvalidSetting("data_dir", "only the encrypted mount lasts", "leave this unset")
        values.update(dir=trusted, data_dir=folder)
    return Settings(**values)


def _check_from_host(names: list[str], trusted: Mapping[str, Any]) -> None:
    for name in names:
        # The host may name a NATS server only if config.toml uses NATS. Otherwise it could replace
        # SQLite on a rollback-protected volume with a log that it can roll back.
        if name not in HOST_SETTINGS or (name.startswith("log") and "log" not in trusted):
            problem = "in an enclave, a flag or variable cannot set this"
            raise InvalidSetting(name, problem, "put it in the provisioned config.toml")


def _field(name: str, place: str) -> Setting:
    if name in FIELDS:
        return FIELDS[name]
    close = difflib.get_close_matches(name.lower(), FIELDS, n=1)
    fix = f"did you mean {close[0]}?" if close else "docs/reference/settings.md lists them"
    raise InvalidSetting(place, "unknown setting", fix)


def _from_file(path: Path) -> dict[str, Any]:
    try:
        document = read_toml(path)
    except FileNotFoundError:
        return {}
    values = {}
    for name, value in document.items():
        place = f"{path}: {quotable(name)}"
        if name in ("dir", "runtime"):
            raise InvalidSetting(place, "this decides how the file is read", f"use --{name}")
        checked = _field(name, place).check(value, place)
        # A path in the file means the same from whichever folder a command is run.
        values[name] = path.parent / checked if isinstance(checked, Path) else checked
    return values
