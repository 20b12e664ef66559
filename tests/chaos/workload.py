"""The identities in a run, and their random events, filters and policies."""

from __future__ import annotations

from typing import NamedTuple

from chaos.history import Shard, Stream
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import KIB


def _identity(org, name, *groups):
    return Identity(org, name, frozenset(groups), frozenset({"publish", "subscribe", "grant"}))


OPERATOR = Identity("cloud", "operator", roles=frozenset({"operator"}))
BROADCASTER = _identity("cloud", "broadcaster")  # publishes to everyone
WITNESS = _identity("audit", "witness")  # is granted everything, for good
ARCHIVE = _identity("audit", "archive")
DESK = _identity("acme", "desk", "staff")
SHOP = _identity("shop", "app", "customers")
BILLING = _identity("shop", "billing", "customers")
DEPOT = _identity("depot", "app", "customers", "staff")
PACKER = _identity("depot", "packer")

PUBLISHERS = [_identity("acme", "truck"), DESK, _identity("bolt", "van"), DEPOT]
ORGS = ["acme", "bolt", "depot"]
SUBSCRIBERS = [DESK, SHOP, BILLING, DEPOT, PACKER]
LASTING = "lasting"  # The subscription that everyone has. Its filter changes, but it never goes.


class Behaviour(NamedTuple):
    stay_s: float | None = None  # It leaves after about this long; None for never.
    frame_s: float = 0  # It takes up to this long over a frame.
    stall_s: float = 0  # Now and then it stops reading for up to this long.
    rewinds: bool = False  # It starts each time from long ago.


READERS = {
    "witness": (Stream(WITNESS), Behaviour()),
    "archive": (Stream(ARCHIVE), Behaviour(stay_s=6, stall_s=3, rewinds=True)),
    "desk": (Stream(DESK), Behaviour()),
    "shop": (Stream(SHOP), Behaviour(stay_s=1)),
    "shop-one": (Stream(SHOP, LASTING), Behaviour()),
    "depot-slow": (Stream(DEPOT), Behaviour(frame_s=0.03, stall_s=12)),
    **{f"billing-{i}": (Stream(BILLING, consumer="bills"), Behaviour(stay_s=3)) for i in range(2)},
    **{
        f"shop-shard-{i}": (Stream(SHOP, shard=Shard(i, 2, "truck")), Behaviour()) for i in range(2)
    },
    **{
        f"packer-{i}": (Stream(PACKER, None, "packing", Shard(i, 3, "truck")), Behaviour(stay_s=4))
        for i in range(3)
    },
}

_GROUPS = ["*", "*", "*/customers", "*/customers", "org:shop", "org:depot", "staff", "depot/staff"]
_FIELDS = ["truck", "speed", "customer", "price", "cargo", "cargo.kind", "cargo.temp", "note"]
_KINDS = ["fish", "fruit", "steel"]
_NOTE = "0123456789abcdef" * (3 * KIB)
LARGE_COUNT = 24  # So many events with a note make over 1 MiB.


def event(random, name, *, large=False):
    return {
        "id": name,
        "truck": f"t{random.randrange(12)}",
        "speed": random.randrange(100),
        "customer": random.choice(["shop", "depot", "acme"]),
        "price": random.randrange(1000),
        "cargo": {"kind": random.choice(_KINDS), "temp": random.randint(-20, 20)},
        **({"note": _NOTE} if large else {}),
    }


def recipients(random):
    return (*random.sample(_GROUPS[2:], 2), f"user:{WITNESS.owner.id}")


def subscription(random):
    constraints = [_constraint(random) for _ in range(random.choice([0, 1, 1, 2]))]
    return {"filter": constraints, "start": random.choice(["now", "now", "earliest"])}


def policy(random, recent_times):
    """`recent_times` are those of events, so that `since` and `until` fall on their very edge."""
    document = {"group": random.choice(_GROUPS), "filter": []}
    if random.random() < 0.4:
        document["filter"].append(_constraint(random))
    if random.random() < 0.25:
        document["filter"].append({"key": "customer", "op": "eq", "ref": "subscriber.org"})
    if random.random() < 0.6:
        document["fields"] = ["id", *random.sample(_FIELDS, random.randint(2, 6))]
    if random.random() < 0.5:
        document["since"] = random.choice([None, random.choice(recent_times or [None])])
        if recent_times and random.random() < 0.15:
            document["until"] = recent_times[-1]
    return document


def archive_policy(random, _):
    """Opens the past and its large events, which makes a backlog that no socket can hold."""
    fields = ["id", "note", *random.sample(_FIELDS[:-1], 2)]
    return {"group": f"user:{ARCHIVE.owner.id}", "since": None, "fields": fields}


def _constraint(random):
    def rule(key, op, val):
        return {"key": key, "op": op, "val": val}

    return random.choice(
        [
            rule("speed", random.choice(["gt", "le"]), random.randint(20, 80)),
            rule("cargo.kind", "in", random.sample(_KINDS, 2)),
            rule("cargo.temp", "lt", random.randint(-5, 15)),
            rule("$publisher", "ne", random.choice(ORGS)),
            {"not": [rule("price", "lt", random.randrange(500))]},
            {"or": [[rule("truck", "prefix", "t1")], [rule("customer", "eq", "shop")]]},
        ]
    )
