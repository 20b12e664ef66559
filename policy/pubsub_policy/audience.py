"""Audiences: the sets of subscribers that a policy can be for.

An audience is a policy's `group`, fully qualified, such as `acme/drivers`. A subscriber belongs to
a few audiences, so finding its policies takes a few look-ups however many policies there are. Names
hold no `/`, `:` or `*`, so no two audiences can be spelled alike.
"""

from __future__ import annotations

from typing import NewType

from pubsub_schemas.errors import InvalidPolicy
from pubsub_schemas.identity import Identity, Owner, check_name

Audience = NewType("Audience", str)

EVERYONE = Audience("*")


def parse_audience(group: object, org: str, place: str = "group") -> Audience:
    """Qualifies a policy's `group`. A bare name is a group of `org`, which owns the policy."""
    if not isinstance(group, str):
        raise _unknown_form(place)
    if group == EVERYONE:
        return EVERYONE
    kind, colon, rest = group.rpartition(":")
    names = rest.split("/")
    if (kind + colon, len(names)) not in (("", 1), ("", 2), ("org:", 1), ("user:", 2)):
        raise _unknown_form(place)
    for name in names[1:] if group.startswith("*/") else names:
        check_name(name, place, InvalidPolicy)
    return Audience(group if colon or len(names) == 2 else f"{org}/{group}")


def audience_of_one(owner: Owner) -> Audience:
    return Audience(f"user:{owner.id}")


def audience_of_ref(ref: str, value: str) -> Audience:
    """Returns the audience of the subscribers for whom that `ref` has that value."""
    return Audience(f"org:{value}" if ref == "subscriber.org" else f"user:{value}")


def audiences_of(subscriber: Identity) -> frozenset[Audience]:
    if subscriber.anonymous:
        return frozenset([EVERYONE])
    spellings = [EVERYONE, f"org:{subscriber.org}", audience_of_one(subscriber.owner)]
    for group in subscriber.groups:
        spellings += [f"{subscriber.org}/{group}", f"*/{group}"]
    return frozenset(map(Audience, spellings))


def _unknown_form(place: str) -> InvalidPolicy:
    return InvalidPolicy(
        place, "this is not a group", "use G, ORG/G, */G, org:ORG, user:ORG/NAME or *"
    )
