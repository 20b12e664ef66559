"""Turns what an outside issuer or CA says of a caller into an identity, within its rights."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from pubsub_proxy.identity.credential import invalid_credential
from pubsub_schemas.errors import Invalid, InvalidSetting, Unauthenticated
from pubsub_schemas.identity import ROLES, Identity, check_name

Source = TypeVar("Source")  # A place in a credential: a claim's path, or a certificate's attribute.

REQUIRED = ("orgs", "roles")
OPTIONAL = ("org_from", "name_from", "groups_from", "roles_from")

_ANYONE = "*"
# `%` is among them, so that two names never become one.
_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "%/:*"}

_Grants = dict[str, frozenset[str]]  # Each org or role, with the values that lead to it.


class Sources(NamedTuple, Generic[Source]):
    org: Source
    name: Source
    groups: Source
    roles: Source


@dataclass(frozen=True)
class Mapping(Generic[Source]):
    sources: Sources[Source]
    orgs: _Grants
    roles: _Grants
    implied_org: str | None  # That of a credential which states none.
    role_prefix: str

    def identity(self, values: Callable[[Source], list[str]]) -> Identity:
        stated_orgs, names, groups, roles = map(values, self.sources)
        orgs = _granted(self.orgs, stated_orgs)
        if not stated_orgs and self.implied_org is not None:
            orgs = frozenset([self.implied_org])
        if len(orgs) != 1:
            count = "several" if orgs else "none"
            raise _unmapped(f"names {count} of the orgs that its issuer is trusted for", "org_from")
        if len(names) != 1 or not (name := _as_name(names[0])):
            raise _unmapped("does not hold exactly one usable name", "name_from")
        if self.role_prefix:
            groups = [group for group in groups if not group.startswith(self.role_prefix)]
        # Keycloak writes a group as a path. A group only ever adds rights, so one may be left out.
        usable = filter(None, (_as_name(group.removeprefix("/")) for group in groups))
        return Identity(min(orgs), name, frozenset(usable), _granted(self.roles, roles))


def parse_mapping(
    table: dict[str, Any],
    place: str,
    defaults: Sources[Source],
    parse_source: Callable[[str, str], Source],
    role_prefix: str = "",
) -> Mapping[Source]:
    """`role_prefix` is what marks a value as a role, where roles and groups share a source."""
    orgs = _grants(table["orgs"], f"{place}.orgs", "")
    roles = _grants(table["roles"], f"{place}.roles", role_prefix)
    for org in orgs:
        check_name(org, f"{place}.orgs", InvalidSetting)
    if not roles.keys() <= ROLES:
        raise InvalidSetting(f"{place}.roles", "unknown role", f"use {', '.join(sorted(ROLES))}")
    sources = (
        parse_source(text_of(table, name, place), f"{place}.{name}") if name in table else default
        for name, default in zip(OPTIONAL, defaults, strict=True)
    )
    is_implied = len(orgs) == 1 and isinstance(table["orgs"], list) and "org_from" not in table
    return Mapping(Sources(*sources), orgs, roles, min(orgs) if is_implied else None, role_prefix)


def text_of(table: dict[str, Any], name: str, place: str) -> str:
    if not isinstance(value := table[name], str) or not value:
        raise InvalidSetting(f"{place}.{name}", "this is empty or is not text", "give a string")
    return value


def is_texts(value: object) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {str} and all(value)


def _grants(value: Any, place: str, prefix: str) -> _Grants:
    if is_texts(value):
        return {name: frozenset([prefix + name]) for name in value}
    if isinstance(value, dict) and value and all(map(is_texts, value.values())):
        return {name: frozenset(values) for name, values in value.items()}
    fix = 'give ["NAME", ...], or {NAME = ["VALUE", ...]} with the values that lead to each'
    raise InvalidSetting(place, "this is not a list or a table of names", fix)


def _granted(grants: _Grants, stated: list[str]) -> frozenset[str]:
    held = {_ANYONE, *stated}
    return frozenset(name for name, values in grants.items() if not values.isdisjoint(held))


def _as_name(text: str) -> str | None:
    with suppress(Invalid):
        return check_name(text.translate(_ESCAPES), "name")
    return None


def _unmapped(problem: str, setting: str) -> Unauthenticated:
    fix = f"ask the broker's operator to check `{setting}` against it"
    return invalid_credential(f"the credential {problem}", fix)
