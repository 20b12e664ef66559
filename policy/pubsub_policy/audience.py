"""Audiences: the sets of subscribers that a policy can be for.

An audience is a policy's `group`, fully qualified, such as `acme/drivers`. A subscriber belongs to
a few audiences, so finding its policies takes a few look-ups however many policies there are. Names
hold no `/`, `:` or `*`, so no two audiences can be spelled alike.

A credential decides all of a subscriber's audiences but those such as `partner:acme/premium`. Who
is in one of these is up to the register of the org that it names, and to the time of each event.
"""

from __future__ import annotations

import sys
from typing import NewType

from pubsub_schemas.errors import InvalidPolicy
from pubsub_schemas.identity import Identity, Owner, check_name

Audience = NewType("Audience", str)

EVERYONE = Audience("*")
ANY_TAG = "*"

_PARTNER = "partner:"


def parse_audience(group: object, org: str, place: str = "group") -> Audience:
    """Qualifies a policy's `group`. A bare name is a group of `org`, which owns the policy."""
    if not isinstance(group, str):
        raise _unknown_form(place)
    if group == EVERYONE:
        return EVERYONE
    if group.startswith(_PARTNER):
        tag = group[len(_PARTNER) :]
        return audience_of_tag(
            org, tag if tag == ANY_TAG else check_name(tag, place, InvalidPolicy)
        )
    kind, colon, rest = group.rpartition(":")
    names = rest.split("/")
    if (kind + colon, len(names)) not in (("", 1), ("", 2), ("org:", 1), ("user:", 2)):
        raise _unknown_form(place)
    for name in names[1:] if group.startswith("*/") else names:
        check_name(name, place, InvalidPolicy)
    return Audience(group if colon or len(names) == 2 else f"{org}/{group}")


def audience_of_one(owner: Owner) -> Audience:
    return Audience(f"user:{owner.id}")


def audience_of_org(org: str) -> Audience:
    return Audience(f"org:{org}")


def audience_of_tag(org: str, tag: str) -> Audience:
    """Returns the audience of the partners that `org` has given the tag."""
    return Audience(sys.intern(f"{_PARTNER}{org}/{tag}"))  # Thousands of partners may share it.


def audience_of_ref(ref: str, value: str) -> Audience:
    """Returns the audience of the subscribers for whom that `ref` has that value."""
    return audience_of_org(value) if ref == "subscriber.org" else Audience(f"user:{value}")


def is_of_partners(audience: str) -> bool:
    return audience.startswith(_PARTNER)


def group_of(audience: str) -> str:
    """Returns a `group` that means this audience in a policy of the org that it was parsed for."""
    return _PARTNER + audience.partition("/")[2] if is_of_partners(audience) else audience


def sole_org(audience: Audience) -> str | None:
    """Returns the org of all its members, or None if they can be of many."""
    if is_of_partners(audience) or audience.startswith("*"):
        return None
    return audience.rpartition(":")[2].partition("/")[0]


def enclosing_audience(audience: Audience) -> Audience:
    """Returns an audience that includes this one, and that `audiences_of` gives its members."""
    return EVERYONE if is_of_partners(audience) else audience


def audiences_of(subscriber: Identity) -> frozenset[Audience]:
    """Returns those that its credential decides."""
    if subscriber.anonymous:
        return frozenset([EVERYONE])
    spellings: list[str] = [
        EVERYONE,
        audience_of_org(subscriber.org),
        audience_of_one(subscriber.owner),
    ]
    for group in subscriber.groups:
        spellings += [f"{subscriber.org}/{group}", f"*/{group}"]
    return frozenset(map(Audience, spellings))


def _unknown_form(place: str) -> InvalidPolicy:
    forms = "G, ORG/G, */G, org:ORG, user:ORG/NAME, partner:TAG, partner:* or *"
    return InvalidPolicy(place, "this is not a group", f"use {forms}")
