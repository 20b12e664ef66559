"""How a setting of each type is written as a flag, parsed from text, and checked.

A flag or variable is first parsed into the value that config.toml would hold, so that one check
serves all three sources. To support another type of setting, add a row to `_VALUE_TYPES`.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from datetime import date, time
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple, get_args, get_type_hints

import click

from pubsub_schemas import strict_json
from pubsub_schemas.errors import InvalidJson, InvalidSetting

# These say which enclave to expect. An empty value, as from a shell variable that is not set, is
# an error for them: to read it as "not set" would turn attestation off unnoticed.
NEVER_EMPTY = frozenset({"mrenclave", "matcher_mrenclave", "settings_digest", "cas", "cas_ca_key"})


class _ValueType(NamedTuple):
    parse: Callable[[str], Any]
    """Raises ValueError or click.BadParameter for text that is no such value."""
    check: Callable[["Setting", Any], Any]
    """Returns the value in the form that the field holds, or raises `_Unsuitable`."""
    option: Mapping[str, Any]
    """Arguments for `click.option`."""


@dataclass(frozen=True)
class Setting:
    """One field of the settings' dataclass, as `pubsub_schemas.limits.setting` declared it."""

    name: str
    default: Any
    metadata: Mapping[str, Any]
    type: Any

    @property
    def _value_type(self) -> _ValueType:
        return _VALUE_TYPES[self.type]

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def option(self) -> Callable[[Any], Any]:
        """The decorator that gives a command this setting's flag."""
        flag, meaning = self.flag, self.metadata["meaning"].replace("`", "") + "."
        if self._value_type.option.get("is_flag"):
            flag += f"/--no-{flag[2:]}"
        elif self.default not in (None, ()):
            meaning += f"  [default: {self.default}]"
        return click.option(flag, self.name, help=meaning, **self._value_type.option)

    def from_text(self, text: str, place: str) -> Any:
        """The value of a flag or variable. `place` names it in an InvalidSetting."""
        try:
            value = self._value_type.parse(text)
        except InvalidJson as error:
            raise InvalidSetting(place, "this is not JSON", f"see {error.field}") from None
        except (ValueError, click.BadParameter):
            value = text  # The check takes it if the setting allows text, or says what to give.
        return self.check(value, place)

    def check(self, value: Any, place: str) -> Any:
        """The value of a key in config.toml. `place` names it in an InvalidSetting."""
        try:
            return self._value_type.check(self, value)
        except _Unsuitable as error:
            raise InvalidSetting(place, *error.args) from None


def settings_of(settings_class: type) -> dict[str, Setting]:
    """The settings that a dataclass declares, by name."""
    hints = get_type_hints(settings_class)
    return {
        each.name: Setting(each.name, each.default, each.metadata, _without_none(hints[each.name]))
        for each in fields(settings_class)
    }


def _without_none(hint: Any) -> Any:
    """`X | None` as X, since None is only ever a default."""
    if NoneType in get_args(hint):
        [hint] = (member for member in get_args(hint) if member is not NoneType)
    return hint


class _Unsuitable(Exception):
    """A problem and its fix, raised where the place of the value is not known."""


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise _Unsuitable("this value does not suit the setting", f"give {what}")


def _parse_strings(text: str) -> Any:
    if text.startswith('["'):
        return strict_json.loads(text)
    return [part.strip() for part in text.split(",") if part.strip()]


def _check_bool(_setting: Setting, value: Any) -> Any:
    _expect(type(value) is bool, "true or false")
    return value


def _check_int(setting: Setting, value: Any) -> Any:
    low, high = setting.metadata["low"], setting.metadata["high"]
    bounds = f"from {low} to {high}" if high < 2**62 else f"of {low} or more"
    _expect(type(value) is int and low <= value <= high, f"a whole number {bounds}")
    return value


def _check_int_or_string(setting: Setting, value: Any) -> Any:
    return value if type(value) is str else _check_int(setting, value)


def _check_string(_setting: Setting, value: Any) -> Any:
    _expect(type(value) is str and value != "", "a string")
    return value


def _check_path(setting: Setting, value: Any) -> Path:
    return Path(_check_string(setting, value)).expanduser()


def _check_strings(setting: Setting, value: Any) -> tuple[str, ...]:
    _expect(type(value) is list and all(type(v) is str for v in value), "a list of strings")
    _expect(bool(value) or setting.name not in NEVER_EMPTY, "a measurement")
    return tuple(value)


def _check_tables(_setting: Setting, value: Any) -> tuple[dict[str, Any], ...]:
    _expect(type(value) is list and all(type(v) is dict for v in value), "a list of tables")
    return tuple(map(_as_json, value))


def _as_json(value: Any) -> Any:
    """A TOML value as JSON, which has neither times nor NaN: times become ISO 8601 text."""
    if isinstance(value, dict):
        return {name: _as_json(child) for name, child in value.items()}
    if isinstance(value, list):
        return [_as_json(child) for child in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int | float) and not abs(value) <= sys.float_info.max:
        raise _Unsuitable("a number is not finite", "give one within float64's range")
    return value


_VALUE_TYPES: dict[Any, _ValueType] = {
    bool: _ValueType(click.BOOL, _check_bool, {"is_flag": True, "default": None}),
    int: _ValueType(int, _check_int, {"metavar": "N"}),
    int | str: _ValueType(int, _check_int_or_string, {"metavar": "N"}),
    str: _ValueType(str, _check_string, {"metavar": "TEXT"}),
    # click.Path is there so that shells complete file names.
    Path: _ValueType(str, _check_path, {"type": click.Path(readable=False)}),
    tuple[str, ...]: _ValueType(
        _parse_strings, _check_strings, {"metavar": "TEXT", "multiple": True}
    ),
    tuple[dict[str, Any], ...]: _ValueType(strict_json.loads, _check_tables, {"metavar": "JSON"}),
}
