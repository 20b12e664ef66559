"""The settings that list a broker's witnesses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from websockets.exceptions import InvalidURI
from websockets.uri import parse_uri

from pubsub_schemas.documents import quotable
from pubsub_schemas.errors import InvalidSetting
from pubsub_schemas.limits import setting

KEY_BYTES = 32


@dataclass(frozen=True)
class WitnessSettings:
    witnesses: tuple[dict[str, Any], ...] = setting((), "Witnesses, each with a `url` and a `key`")
    witness_timeout_s: int = setting(5, "Time that a change waits for a majority of witnesses")
    witness_start_s: int = setting(30, "Time that a starting proxy keeps trying to reach them")


class Witness(NamedTuple):
    url: str
    key: bytes  # Its Ed25519 public key.


def parse_witnesses(settings: WitnessSettings) -> list[Witness]:
    found: list[Witness] = []
    for i, entry in enumerate(settings.witnesses):
        place = f"witnesses[{i}]"
        if unknown := sorted(entry.keys() - set(Witness._fields)):
            field = f"{place}.{quotable(unknown[0])}"
            raise InvalidSetting(field, "unknown field", "give `url` and `key`")
        url = _parse_url(entry.get("url"), f"{place}.url")
        key = parse_key(entry.get("key"), f"{place}.key")
        if any(each.key == key for each in found):
            problem = "this key is listed twice, so one witness would count as two"
            raise InvalidSetting(f"{place}.key", problem, "give each witness a folder of its own")
        found.append(Witness(url, key))
    return found


def parse_key(text: object, place: str) -> bytes:
    try:
        if isinstance(text, str) and len(key := bytes.fromhex(text)) == KEY_BYTES:
            return key
    except ValueError:
        pass
    raise InvalidSetting(place, "this is not a public key", f"give its {2 * KEY_BYTES} hex digits")


def _parse_url(text: object, place: str) -> str:
    try:
        if isinstance(text, str) and parse_uri(url := text.strip()).user_info is None:
            return url
    except (InvalidURI, ValueError):
        pass
    raise InvalidSetting(place, "this is not a witness's URL", "write ws://HOST:PORT")
