"""Identities: a caller's org, name, groups and roles, and the rules for those names."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pubsub_schemas.errors import Invalid

ROLES = frozenset({"publish", "subscribe", "grant", "admin", "operator"})
NAME_BYTES_MAX = 255


class Owner(NamedTuple):
    """An org and a name, which own subscriptions and consumers whatever credential is used."""

    org: str
    name: str

    @property
    def id(self) -> str:
        return f"{self.org}/{self.name}"


@dataclass(frozen=True)
class Identity:
    org: str
    name: str
    groups: frozenset[str] = frozenset()
    roles: frozenset[str] = frozenset()

    @cached_property
    def owner(self) -> Owner:
        return Owner(self.org, self.name)

    @cached_property
    def anonymous(self) -> bool:
        return not self.org


# No credential can have these names, because `check_name` refuses an empty one.
ANONYMOUS = Identity("", "", roles=frozenset({"subscribe"}))


def check_name(name: object, field: str, error: type[Invalid] = Invalid) -> str:
    """Checks the name of an org, an identity or a group."""
    if not isinstance(name, str) or not name:
        raise error(field, "a name is missing or is not text", "give a non-empty string")
    if any(c in "/:*" or unicodedata.category(c) in ("Cc", "Cs") for c in name):
        raise error(field, "a name holds /, :, * or a control character", "leave these out")
    if len(name.encode()) > NAME_BYTES_MAX:
        raise error(field, "a name is too long", f"keep it within {NAME_BYTES_MAX} bytes")
    return name


def check_identity(org: object, name: object, groups: object, roles: object = ()) -> Identity:
    def names(values: object, field: str) -> frozenset[str]:
        if not isinstance(values, (list, tuple, frozenset)):
            raise Invalid(field, "this is not a list", "give a list of names")
        return frozenset(check_name(value, field) for value in values)

    return Identity(
        check_name(org, "org"),
        check_name(name, "name"),
        names(groups, "groups"),
        names(roles, "roles"),
    )
