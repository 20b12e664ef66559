"""Escapes users' text for a session, and writes the session as YAML.

Three programs read it: the SCONE command line replaces `$NAME`, a YAML parser guesses types, and
CAS replaces `$$SCONE::NAME$$` with a secret. So no dollar sign of a user's may reach a session.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import tomli_w
import yaml

from pubsub_schemas.errors import InvalidSetting

_STRING = "tag:yaml.org,2002:str"


def inert_toml(document: Mapping[str, Any]) -> str:
    # tomli-w writes a dollar sign only between double quotes, where the escape means the same.
    return tomli_w.dumps(document).replace("$", "\\u0024")


def inert_file(content: bytes, place: str) -> str:
    """The content as text, for a format without escapes such as PEM. Refuses a dollar sign."""
    if not content.isascii() or b"$" in content or b"\0" in content:
        problem = "a session can carry only ASCII text with no dollar sign"
        raise InvalidSetting(place, problem, "remove the file's comments")
    return content.decode()


class _Dumper(yaml.SafeDumper):
    """Quotes every value: a digest such as 12e3 is text to one parser and a number to the next."""

    def represent_text(self, text: str) -> yaml.Node:
        return self.represent_scalar(_STRING, text, style="|" if "\n" in text else '"')

    def represent_fields(self, fields: dict[str, Any]) -> yaml.Node:
        pairs = [(yaml.ScalarNode(_STRING, k), self.represent_data(v)) for k, v in fields.items()]
        return yaml.MappingNode("tag:yaml.org,2002:map", pairs)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(dict, _Dumper.represent_fields)


def to_yaml(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, width=math.inf)
