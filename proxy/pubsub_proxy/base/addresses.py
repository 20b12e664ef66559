"""A host and a port, as settings and requests write them."""

from __future__ import annotations

import re
from typing import NamedTuple

from pubsub_schemas.errors import Invalid, InvalidSetting

PORT_MAX = 65535

_HOST = re.compile(r"[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63}){0,15}\.?|\[?[0-9A-Fa-f:.]{2,45}\]?")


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
