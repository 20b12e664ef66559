"""Settings from `config.toml`, `PUBSUB_SGX_*` variables and flags, the later winning."""

from __future__ import annotations

import difflib
import functools
import os
import re
import sys
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, fields
from datetime import date, time
from pathlib import Path
from typing import Any

import click

from pubsub_proxy.folder import Folder
from pubsub_proxy.settings import Settings as BrokerSettings
from pubsub_proxy.trusted_files import private_copy
from pubsub_schemas import strict_json
from pubsub_schemas.documents import quotable
from pubsub_schemas.enclaves import GRAMINE, NATIVE, RUNTIMES
from pubsub_schemas.errors import InvalidJson, InvalidSetting
from pubsub_schemas.limits import MIB, setting

PREFIX = "PUBSUB_SGX_"

# What the host of an enclave may choose: addresses, all of them of parties that are checked or
# untrusted anyway. No path is among them, since it could name a key.
HOST_SETTINGS = frozenset(
    {"host", "port", "matcher_addresses", "log", "log_user", "log_password", "log_token"}
)
# An empty one, as from a shell variable that is not set, must not pass for "attest nothing".
_DEMANDS = frozenset({"mrenclave", "matcher_mrenclave", "settings_digest", "cas", "cas_ca_key"})
_FILE_BYTES_MAX = 16 * MIB
_TOML_HABITS = (
    ("\r", "end the lines with LF or CRLF"),
    ("```", "remove the Markdown fence"),
    ("\u00a0", "replace the no-break space with a plain one"),
    ("“", "use straight quotes"),
    ("\\", "put text with backslashes in 'single quotes'"),
)
_TEXTS, _TABLES = "tuple[str, ...]", "tuple[dict[str, Any], ...]"


@dataclass(frozen=True, repr=False)
class Settings(BrokerSettings):
    url: str | None = setting(None, "The broker that client commands call")
    ca: Path | None = setting(None, "PEM file of the CA that client commands trust")
    cert: Path | None = setting(None, "PEM file with a client certificate and its key")
    token: str | None = setting(None, "A bearer token, instead of a certificate")
    mrenclave: tuple[str, ...] = setting((), "Send only to a Gramine enclave of this measurement")
    settings_digest: str | None = setting(None, "The digest that its trusted settings must have")
    cas: str | None = setting(None, "Send only to a SCONE enclave that this CAS vouches for")
    cas_key: str | None = setting(None, "The hash of that CAS's public key")
    cas_session: str | None = setting(None, "The name of the broker's session there")
    cas_ca_key: str | None = setting(None, "The `ca_key` that the session's owner has attested")
    cas_session_file: Path | None = setting(None, "A file that the session must equal")

    @property
    def folder(self) -> Folder:
        return Folder(self.dir, self.data_dir)


FIELDS = {field.name: field for field in fields(Settings)}
# Those of a running broker, with the limits last.
BROKER_SETTINGS = sorted((f.name for f in fields(BrokerSettings)), key=lambda n: n[:4] == "max_")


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
            run = _option(FIELDS[name])(run)
        return run

    return decorate


def load_settings(flags: Mapping[str, Any], environment: Mapping[str, str]) -> Settings:
    variables = {}
    for variable, text in environment.items():
        if variable.startswith(PREFIX):
            field = _field(variable.removeprefix(PREFIX).lower(), variable)
            if text or field.name in _DEMANDS:
                variables[field.name] = _from_text(field, text, variable)
    flagged = {}
    for name, value in flags.items():
        text = ",".join(value) if isinstance(value, tuple) else str(value)
        flagged[name] = _from_text(FIELDS[name], text, _flag(name))
    folder = flagged.get("dir", variables.get("dir", Settings.dir))
    runtime = {**variables, **flagged}.get("runtime", NATIVE)
    if runtime not in RUNTIMES:
        raise InvalidSetting("runtime", "there is no such runtime", f"give {', '.join(RUNTIMES)}")
    trusted = private_copy(Folder(folder)) if runtime == GRAMINE else folder
    if runtime != NATIVE and not (trusted / "config.toml").exists():
        problem, fix = "the trusted settings are missing", "provision them with the keys"
        raise InvalidSetting(str(folder / "config.toml"), problem, fix)
    from_file = _from_file(trusted / "config.toml")
    if runtime != NATIVE:
        # The enclave's measured command names these two. All else is taken to be the host's.
        _check_from_host([*variables, *(flagged.keys() - {"dir", "runtime"})], from_file)
    values: dict[str, Any] = {}
    for source in (from_file, variables, flagged):
        if "cert" in source or "token" in source:  # Either kind of credential replaces both.
            values.update(cert=None, token=None)
        values.update(source)
    if trusted != folder:
        if "data_dir" in values:
            raise InvalidSetting("data_dir", "only the encrypted mount lasts", "leave this unset")
        values.update(dir=trusted, data_dir=folder)
    return Settings(**values)


def _check_from_host(names: list[str], trusted: Mapping[str, Any]) -> None:
    for name in names:
        # A host that could swap SQLite for a log of its own could undo a protected volume.
        if name not in HOST_SETTINGS or (name.startswith("log") and "log" not in trusted):
            problem = "in an enclave, a flag or variable cannot set this"
            raise InvalidSetting(name, problem, "put it in the provisioned config.toml")


def _option(field: Field[Any]) -> Callable[[Any], Any]:
    flag, meaning = _flag(field.name), field.metadata["meaning"].replace("`", "")
    if field.type == "bool":
        return click.option(f"{flag}/--no-{flag[2:]}", field.name, default=None, help=meaning)
    if field.default not in (None, ()):
        meaning += f"  [default: {field.default}]"
    metavar = "N" if _is_number(field) else "JSON" if field.type == _TABLES else "TEXT"
    if "Path" in str(field.type):  # The type has shells complete it.
        return click.option(flag, field.name, type=click.Path(readable=False), help=meaning)
    repeats = field.type == _TEXTS
    return click.option(flag, field.name, metavar=metavar, multiple=repeats, help=meaning)


def _is_number(field: Field[Any]) -> bool:
    return str(field.type).startswith("int")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _field(name: str, place: str) -> Field[Any]:
    if name in FIELDS:
        return FIELDS[name]
    close = difflib.get_close_matches(name.lower(), FIELDS, n=1)
    fix = f"did you mean {close[0]}?" if close else "`pubsub-sgx serve --help` lists them"
    raise InvalidSetting(place, "unknown setting", fix)


def _from_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_FILE_BYTES_MAX + 1)
    except FileNotFoundError:
        return {}
    if len(content) > _FILE_BYTES_MAX:
        raise InvalidSetting(str(path), "it is too large", f"keep it under {_FILE_BYTES_MAX} bytes")
    try:
        document = tomllib.loads(text := strict_json.decode_text(content))
    except InvalidJson as error:
        raise InvalidSetting(
            f"{path}, {error.field}", "invalid Unicode", "save it as UTF-8"
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidSetting(str(path), str(error), _toml_fix(text, error)) from None
    values = {}
    for name, value in document.items():
        place = f"{path}: {quotable(name)}"
        if name in ("dir", "runtime"):
            raise InvalidSetting(place, "this decides how the file is read", f"use --{name}")
        checked = _check(_field(name, place), value, place)
        # A path in the file means the same from whichever folder a command is run.
        values[name] = path.parent / checked if isinstance(checked, Path) else checked
    return values


def _toml_fix(text: str, error: tomllib.TOMLDecodeError) -> str:
    """tomllib names the place. These causes are hard to see there."""
    found = re.search(r"at line (\d+)", str(error))
    line = re.split(r"\r?\n", text)[int(found[1]) - 1 if found else -1]
    return next((fix for mark, fix in _TOML_HABITS if mark in line), "correct the TOML there")


def _from_text(field: Field[Any], text: str, place: str) -> Any:
    value: Any = text
    if _is_number(field) or field.type == "bool":
        try:
            value = int(text) if _is_number(field) else click.BOOL.convert(text, None, None)
        except (ValueError, click.BadParameter):
            value = text
    elif field.type == _TABLES or (field.type == _TEXTS and text.startswith('["')):
        try:
            value = strict_json.loads(text)
        except InvalidJson as error:
            raise InvalidSetting(place, "this is not JSON", f"see {error.field}") from None
    elif field.type == _TEXTS:
        value = [part.strip() for part in text.split(",") if part.strip()]
    return _check(field, value, place)


def _check(field: Field[Any], value: Any, place: str) -> Any:
    def expect(holds: bool, what: str) -> None:
        if not holds:
            raise InvalidSetting(place, "this value does not suit the setting", f"give {what}")

    if field.type == "int | str" and type(value) is str:
        return value
    if _is_number(field):
        low, high = field.metadata["low"], field.metadata["high"]
        bounds = f"from {low} to {high}" if high < 2**62 else f"of {low} or more"
        expect(type(value) is int and low <= value <= high, f"a whole number {bounds}")
    elif field.type == "bool":
        expect(type(value) is bool, "true or false")
    elif field.type == _TEXTS:
        expect(type(value) is list and all(type(v) is str for v in value), "a list of strings")
        expect(bool(value) or field.name not in _DEMANDS, "a measurement")
        return tuple(value)
    elif field.type == _TABLES:
        expect(type(value) is list and all(type(v) is dict for v in value), "a list of tables")
        return tuple(_as_json(table, place) for table in value)
    else:
        expect(type(value) is str and value != "", "a string")
    return Path(value).expanduser() if "Path" in str(field.type) else value


def _as_json(value: Any, place: str) -> Any:
    """TOML has times, which policies take as text, and NaN, which nothing takes."""
    if isinstance(value, dict):
        return {name: _as_json(child, place) for name, child in value.items()}
    if isinstance(value, list):
        return [_as_json(child, place) for child in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int | float) and not abs(value) <= sys.float_info.max:
        raise InvalidSetting(place, "a number is not finite", "give one within float64's range")
    return value
