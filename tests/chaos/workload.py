"""The identities in a run, and their random events, filters, policies, partners and queries."""

from __future__ import annotations

from typing import NamedTuple

from chaos.history import Query, Shard, Stream, Throttle
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import KIB, MIB
from pubsub_schemas.times import SECOND_NS, format_time, parse_time


def _identity(org, name, *groups):
    roles = frozenset({"publish", "subscribe", "grant", "admin"})
    return Identity(org, name, frozenset(groups), roles)


OPERATOR = Identity("cloud", "operator", roles=frozenset({"operator"}))
BROADCASTER = _identity("cloud", "broadcaster")  # publishes to everyone
WITNESS = _identity("audit", "witness")  # is granted everything, for good
ARCHIVE = _identity("vault", "archive")
PORT = _identity("port", "app")  # is a partner of every publisher
DESK = _identity("acme", "desk", "staff")
SHOP = _identity("shop", "app", "customers")
BILLING = _identity("shop", "billing", "customers")
DEPOT = _identity("depot", "app", "customers", "staff")
PACKER = _identity("depot", "packer")
VAN = _identity("bolt", "van")  # publishes by `?id=`
TRACKER = _identity("shop", "tracker", "customers")  # has filters that indexes serve

PUBLISHERS = [_identity("acme", "truck"), DESK, VAN, DEPOT]
OWNERS = [DESK, VAN, DEPOT]  # They write the policies and erasures of the publishing orgs.
ORGS = [each.org for each in OWNERS]
# Who keeps an entry for which org. PORT and ARCHIVE publish nothing, so theirs only bar events.
PARTNERS = [
    *((owner, "port") for owner in OWNERS),
    *((DESK, org) for org in ("shop", "depot", "vault")),
    (DEPOT, "acme"),
    (PORT, "bolt"),
    (PORT, "acme"),
    (PORT, "*"),
    (ARCHIVE, "acme"),
]
SUBSCRIBERS = [DESK, SHOP, BILLING, DEPOT, PACKER]
# Whom each asks as. No rule keeps much from the first, so most of its pages have required items.
INQUIRERS = {"auditor": [WITNESS], "portal": [PORT, DESK, SHOP, DEPOT]}
# Each owner's indexes, by name, with the paths that each may have. Views transform the last three.
INDEXES = {"main": ["truck"], "other": ["customer", "cargo.kind", "speed", "driver", "loads.kind"]}
LASTING = "lasting"  # The subscription that everyone has. Its filter changes, but it never goes.
DELAY_S = 1


class Behaviour(NamedTuple):
    stay_s: float | None = None  # It leaves after about this long; None for never.
    frame_s: float = 0  # It takes up to this long over a frame.
    stall_s: float = 0  # Now and then it stops reading for up to this long.
    rewind_bytes: int = 0  # Each time, it starts again this far back.


READERS = {
    "witness": (Stream(WITNESS), Behaviour()),
    "archive": (Stream(ARCHIVE), Behaviour(stay_s=6, stall_s=3, rewind_bytes=8 * MIB)),
    "desk": (Stream(DESK), Behaviour()),
    "shop": (Stream(SHOP), Behaviour(stay_s=1)),
    "shop-one": (Stream(SHOP, LASTING), Behaviour()),
    "port": (Stream(PORT), Behaviour(stay_s=1, rewind_bytes=32 * KIB)),
    "port-late": (Stream(PORT, delay_s=DELAY_S), Behaviour(stay_s=3)),
    "tracker": (Stream(TRACKER), Behaviour(stay_s=2, rewind_bytes=8 * KIB)),
    "phone": (Stream(BILLING, throttle=Throttle(1, "truck")), Behaviour(stay_s=3)),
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
# Whether "phone" gets any two events with one key depends on its random filters and grants.
THROTTLED_WITNESS = {"witness-phone": (Stream(WITNESS, throttle=Throttle(1, "truck")), Behaviour())}
# MQTT sessions: the stream that each stands for, and its topic filters.
SESSIONS = {
    "witness-mqtt": (Stream(WITNESS, LASTING), ["#", "$from/#"]),
    "desk-mqtt": (Stream(DESK, LASTING), [f"$subscription/{LASTING}/#"]),
}
# Their subscriptions match everything, as a receiver shows its place only by the events it gets.
# A retry takes a second, so only a grant that lasts, as the witness's does, can show a loss.
WEBHOOKS = {"witness-hook": Stream(WITNESS, LASTING), "archive-hook": Stream(ARCHIVE, LASTING)}

_GROUPS = ["*", "*", "*/customers", "*/customers", "org:shop", "org:depot", "staff", "depot/staff"]
_TAGS = ["gold", "carrier"]
_PARTNER_GROUPS = ["partner:*", *(f"partner:{tag}" for tag in _TAGS)]
_FIELDS = ["truck", "speed", "customer", "price", "cargo", "cargo.kind", "cargo.temp", "note"]
_KINDS = ["fish", "fruit", "steel"]
_TRUCKS = [f"t{n}" for n in range(12)]
_CUSTOMERS = ["shop", "depot", "acme"]
_OWN = {"key": "customer", "op": "eq", "ref": "subscriber.org"}
_ASSIGNED = {"key": "truck", "op": "eq", "ref": "partner.trucks"}
_TRANSFORMS = [
    {"path": "speed", "round": -1},
    {"path": "speed", "round": -2},
    {"path": "driver", "pseudonym": "drivers"},
    {"path": "driver", "pseudonym": "staff"},
    {"path": "loads", "where": [_OWN]},
    {
        "path": "loads",
        "where": [{"key": "kind", "op": "eq", "ref": "partner.kinds"}],
        "fields": ["kind", {"path": "kg", "round": -1}],
    },
]
_NOTE = "0123456789abcdef" * (3 * KIB)
LARGE_COUNT = 24  # So many events with a note make over 1 MiB.


def event(random, name, *, large=False):
    return {
        "id": name,
        "truck": random.choice(_TRUCKS),
        "driver": f"name {random.randrange(5)}",
        "speed": random.randrange(100),
        "customer": random.choice(_CUSTOMERS),
        "price": random.randrange(1000),
        "cargo": {"kind": random.choice(_KINDS), "temp": random.randint(-20, 20)},
        "loads": [
            {"customer": customer, "kind": random.choice(_KINDS), "kg": random.randrange(100)}
            for customer in random.sample(_CUSTOMERS, 2)
        ],
        **({"note": _NOTE} if large else {}),
    }


def topic(random):
    return random.choice([None, f"{random.choice(_KINDS)}/{random.choice(_TRUCKS)}"])


def recipients(random):
    return (*random.sample(_GROUPS[2:] + _PARTNER_GROUPS, 2), f"user:{WITNESS.owner.id}")


def subscription(random):
    constraints = [_constraint(random) for _ in range(random.choice([0, 1, 1, 2]))]
    return {"filter": constraints, "start": random.choice(["now", "now", "earliest"])}


def tracking(random):
    return {"filter": [_lookup(random)], "start": "earliest"}


def query(random, identity, times):
    """`times` are those of events, so that `from` and `until` fall on their very edge."""
    constraints = [_lookup(random)] if random.random() < 0.7 else []
    constraints += [_constraint(random)] if random.random() < 0.3 else []
    delay_s = DELAY_S if random.random() < 0.15 else 0
    made = Query(identity, tuple(constraints), random.choice([2, 10, 40]), delay_s)
    if random.random() < 0.5:
        having = (_constraint(random),) if random.random() < 0.3 else ()
        return made._replace(by=random.choice(["truck", "truck", "customer"]), having=having)
    edges_ns = sorted(map(parse_time, random.choices(times, k=2))) if times else []
    period = zip(["from_ns", "until_ns"], edges_ns, strict=False)
    given = {name: time_ns for name, time_ns in period if random.random() < 0.5}
    return made._replace(is_newest_first=random.random() < 0.5, **given)


def policy(random, recent_times):
    """`recent_times` are those of events, so that `since` and `until` fall on their very edge."""
    for_partners = random.random() < 0.2
    document = {"group": random.choice(_PARTNER_GROUPS if for_partners else _GROUPS), "filter": []}
    if random.random() < 0.4:
        document["filter"].append(_constraint(random))
    if random.random() < 0.3:
        document["filter"].append(_ASSIGNED if for_partners else _OWN)
    if random.random() < 0.6:
        document["fields"] = ["id", *random.sample(_FIELDS, random.randint(2, 6))]
        document["fields"] += random.sample(_TRANSFORMS, random.choice([0, 2, 3]))
        document["fields"] += random.choice([[], ["$topic"]])
    if random.random() < 0.5:
        document["since"] = random.choice([None, random.choice(recent_times or [None])])
        if recent_times and random.random() < 0.15:
            document["until"] = recent_times[-1]
    return document | _terms(random, recent_times, 0.1)


def contract(random, recent_times):
    """A policy for partners that uses much at once, so that a short run exercises all of it."""
    document = {"group": random.choice(["partner:*", *_PARTNER_GROUPS]), "since": None}
    document["filter"] = random.choice([[], [_ASSIGNED]])
    document["fields"] = ["id", "truck", *random.sample(_TRANSFORMS, 4)]
    return document | _terms(random, recent_times, 0.3)


def archive_policy(random, recent_times):
    """Opens the past and its large events, which makes a backlog that no socket can hold."""
    fields = ["id", "note", *random.sample(_FIELDS[:-1], 2)]
    document = {"group": f"user:{ARCHIVE.owner.id}", "since": None, "fields": fields}
    return document | _terms(random, recent_times, 0.1)


def partner(random, recent_times, suspension_chance):
    """One in five leaves `suspended` as it is."""
    values = {"trucks": random.sample(_TRUCKS, 8), "kinds": random.sample(_KINDS, 2)}
    document = {"tags": random.sample(_TAGS, random.choice([0, 1, 1, 2, 2])), "values": values}
    if random.random() < 0.8:
        document["suspended"] = random.random() < suspension_chance
    if random.random() < 0.3:
        document["since"] = random.choice([None, random.choice(recent_times or [None])])
    return document


def default_entry(random, _):
    return {"suspended": random.random() < 0.4}


def erasure(random):
    """Each hides one event in thirty, so that most of a backlog outlives those of its time."""
    truck, speed = random.choice(_TRUCKS), random.randrange(60)
    speeds = [_rule("speed", "ge", speed), _rule("speed", "lt", speed + 40)]
    return {"filter": [_rule("truck", "eq", truck), *speeds]}


def _terms(random, recent_times, chance):
    """`expires` follows the log's time, which a step of a clock may have put far ahead."""
    terms = {}
    if random.random() < chance:
        terms["delay_s"] = random.choice([DELAY_S / 2, DELAY_S, DELAY_S, 2 * DELAY_S])
    ahead_ns = int(random.uniform(-0.3, 1) * SECOND_NS)
    if random.random() < chance and recent_times:
        terms["expires"] = format_time(parse_time(recent_times[-1]) + ahead_ns)
    return terms


def _rule(key, op, val):
    return {"key": key, "op": op, "val": val}


def _lookup(random):
    """A constraint that one of `INDEXES` can serve, unless a view transforms its path."""
    return random.choice(
        [
            _rule("truck", "eq", random.choice(_TRUCKS)),
            _rule("truck", "in", random.sample(_TRUCKS, 2)),
            _rule("truck", "in", random.sample(_TRUCKS, 4)),
            _rule("customer", "eq", random.choice(_CUSTOMERS)),
            _rule("speed", "in", random.sample(range(0, 101, 10), 3)),
            _rule("loads.kind", "eq", random.choice(_KINDS)),
        ]
    )


def _constraint(random):
    return random.choice(
        [
            _rule("speed", random.choice(["gt", "le"]), random.randint(20, 80)),
            _rule("cargo.kind", "in", random.sample(_KINDS, 2)),
            _rule("cargo.temp", "lt", random.randint(-5, 15)),
            _rule("loads.kg", "gt", random.randint(20, 80)),
            {"not": [_rule("driver", "prefix", "name")]},  # Every pseudonym passes, and no name.
            {"not": [_rule("$topic", "topic_filter", f"{random.choice(_KINDS)}/+")]},
            _rule("$publisher", "ne", random.choice(ORGS)),
            {"not": [_rule("price", "lt", random.randrange(500))]},
            {"or": [[_rule("truck", "prefix", "t1")], [_rule("customer", "eq", "shop")]]},
        ]
    )
