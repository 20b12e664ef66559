"""Seeded random contracts: partners, policies whose views transform, and loads for them to meet."""

from pubsub_policy.audience import parse_audience
from pubsub_schemas.identity import ANONYMOUS, Identity
from pubsub_schemas.link import Run
from pubsub_schemas.times import format_time
from support import generators
from support.cases import rule
from support.world import envelopes_of

ORGS = ["acme", "shop", "port", "mart"]
TAGS = ["customer", "premium"]
PARCELS = ["P1", "P2", "p3", 4, 4.0, "4"]
TRUCKS = ["truck-1", "truck-2", "truck-3", 7, 7.0, "7", True, None]
DEGREES = [51.0512, 51.0549, 51.055, 50.5, -0.004, 13.7381, 51, 1250, "51.0512"]
TIMES_NS = [0, 1000, 2000, 3000]
READERS = [
    ANONYMOUS,
    *(Identity(org, name, frozenset(["ops"])) for org in ORGS for name in "xy"),
    Identity("shop", "x"),
    Identity("port", "z", frozenset(generators.GROUPS)),
]
PATHS = ["truck", "lat", "lon", "eta", "load", "load.id", "load.kg", "load.customer", "load.parts"]
PATHS += ["load.parts.id", "load.lat", "at.coordinates", "at.type"]


def event(rng):
    made = {
        "truck": rng.choice([*TRUCKS, rng.sample(TRUCKS, 2)]),
        "lat": rng.choice(DEGREES),
        "lon": rng.choice(DEGREES),
        "eta": rng.choice(["14:30", "15:00"]),
        "at": {"type": "Point", "coordinates": rng.choices(DEGREES[:6], k=2)},
        "load": [_consignment(rng) for _ in range(rng.randrange(4))],
    }
    if rng.random() < 0.15:
        made["load"] = rng.choice([_consignment(rng), [made["load"], 5, {}, None]])
    return {name: value for name, value in made.items() if rng.random() < 0.93}


def _consignment(rng, has_parts=True):
    made = {
        "id": rng.choice(PARCELS),
        "customer": rng.choice([*ORGS, "SHOP", ""]),
        "contact": f"{rng.choice(ORGS)}/{rng.choice('xy')}",
        "kg": rng.choice([15, 40, 120.46, 124]),
        "lat": rng.choice(DEGREES),
        "lon": rng.choice(DEGREES),
    }
    if has_parts and rng.random() < 0.4:
        made["parts"] = [_consignment(rng, has_parts=False) for _ in range(rng.randrange(3))]
    return made


def _condition(rng, prefix=""):
    """A constraint on a consignment, which is usually a ref."""
    key, ref = rng.choice(
        [("customer", "subscriber.org")] * 3
        + [("id", "partner.parcels")] * 2
        + [("contact", "subscriber.id"), ("kg", None), ("kg", None)]
    )
    if ref is None:
        return rule(prefix + key, rng.choice(["gt", "lt"]), 100)
    made = {"key": prefix + key, "op": "eq", "ref": ref}
    if rng.random() < 0.15:
        made["as"] = rng.choice(["lowercase", "number"])
    kind = rng.random()
    if kind < 0.1 and ref.startswith("subscriber"):
        return {"not": [made]}
    return {"or": [[made], [rule(prefix + "kg", "eq", 40)]]} if kind > 0.9 else made


def fields(rng, paths=("truck", "lat", "lon", "eta", "load.id", "load.kg", "at.type"), at="load"):
    made = []
    for _ in range(rng.randrange(1, 5)):
        kind, path = rng.random(), rng.choice(paths)
        if kind < 0.25:
            made.append(path)
        elif kind < 0.5:
            digits = rng.choice([-1, 0, 1, 2])
            rounded = rng.choice([[path], ["lat", "lon"], ["at.coordinates"]])
            made += [{"path": each, "round": digits} for each in rounded]
        elif kind < 0.7:
            made.append({"path": rng.choice([path, paths[0]]), "pseudonym": rng.choice("ab")})
        elif at is not None:
            made.append(
                {"path": at, "where": [_condition(rng) for _ in range(rng.choice([0, 1, 1]))]}
            )
            if rng.random() < 0.6:
                inner = ("id", "kg", "lat", "lon", "customer")
                made[-1]["fields"] = fields(rng, inner, "parts" if at == "load" else None)
    return made


def group(rng):
    partners = f"partner:{rng.choice([*TAGS, '*'])}"
    return rng.choice([partners, partners, "*", generators.group(rng)])


def policy(rng):
    made = {"group": group(rng)}
    if rng.random() < 0.6:
        inside = rule("load", "any", [_condition(rng), _condition(rng)])
        made["filter"] = [rng.choice([_condition(rng, "load."), _condition(rng, "load."), inside])]
    if rng.random() < 0.92:
        made["fields"] = rng.choice([fields(rng)] * 4 + [rng.sample(PATHS, 3)])
    for name in ("since", "until", "expires"):
        if rng.random() < 0.1:
            made[name] = format_time(rng.choice(TIMES_NS[1:]))
    if rng.random() < 0.1:
        made["delay_s"] = 5
    return made


def partner(rng):
    made = {
        "tags": rng.sample(TAGS, rng.randrange(3)),
        "values": {rng.choice(["parcels"] * 5 + ["other"]): rng.sample(PARCELS, rng.randrange(4))},
        "suspended": rng.random() < 0.12,
    }
    return made | rng.choice([{}, {}, {"since": None}, {"since": format_time(1000)}])


def batch(rng, count=10):
    """Runs of three events each, and those events."""
    runs = []
    for position in range(1, 4 * count, 4):
        org = rng.choice(["acme"] * 4 + ["shop"])
        to = [parse_audience(group(rng), org)] if rng.random() < 0.12 else None
        runs.append(Run(3, position, rng.choice(TIMES_NS), org, rng.choice("xw"), to))
    return runs, [event(rng) for _ in range(3 * count)]


def probe_of(rng, sample):
    """A filter on values that the sample has, whether that is an event or a view of one."""
    found = list(_scalars(sample, "")) or [("truck", "truck-1")]
    made = []
    for key, value in rng.choices(found, k=rng.choice([1, 1, 1, 2])):
        op = rng.choice(["eq", "eq", "ge", "lt"]) if type(value) in (int, float) else "eq"
        made.append(rule(key, op, value))
    if rng.random() < 0.2:
        made.append(rule("$publisher", "in", rng.sample(ORGS, 2)))
    box = {"bbox": [rng.choice([-1, 50.7, 51.052]), rng.choice([-1, 50.7, 51.052]), 52, 52]}
    point = rng.choice(["at", *({"lat": f"{at}lat", "lon": f"{at}lon"} for at in ("", "load."))])
    others = [[], [{"not": made}], [{"or": [made[:1], made[-1:]]}], [rule(point, "within", box)]]
    return rng.choice([made] * 5 + others)


def _scalars(value, path):
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _scalars(member, f"{path}.{name}" if path else name)
    elif isinstance(value, list):
        for element in value:
            yield from _scalars(element, path)
    else:
        yield path, value


def change_contracts(world, rng):
    for _ in range(4):
        world.grant(rng.choice(["acme"] * 4 + ["shop"]), f"p{rng.randrange(5)}", policy(rng))
    world.revoke(*rng.choice(sorted(world.policies)))
    for _ in range(5):
        org, partner_org = rng.choice([("acme", rng.choice(ORGS[1:]))] * 3 + [rng.sample(ORGS, 2)])
        world.register(org, partner_org, partner(rng), rng.choice([0, 0, *TIMES_NS]))
    world.register(rng.choice(ORGS), "*", {"suspended": rng.random() < 0.4})
    if rng.random() < 0.5:
        world.deregister(*rng.choice(sorted(world.partners)))
    erased = rng.choice([rule("truck", "eq", "truck-1"), rule("eta", "suffix", ":00")])
    world.erase(rng.choice(ORGS[:2]), f"e{rng.randrange(2)}", [erased], rng.randrange(30))
    if rng.random() < 0.3:
        world.forget_erasure(*rng.choice(sorted(world.erasures)))
    world.now_ns, world.delay_s = rng.choice(TIMES_NS), rng.choice([0, 0, 5])


def subscribe_to_probes(world, rng, runs, events, count):
    """Some filters come from the reader's own view, some from another's, some from the event."""
    envelopes, numbers = envelopes_of(runs), sorted(world.readers)
    for _ in range(count):
        reader, i = rng.choice(numbers), rng.randrange(len(events))
        view = world.view(
            rng.choice([reader, reader, rng.choice(numbers)]), envelopes[i], events[i]
        )
        sample = view.cut(events[i]) if view and rng.random() < 0.75 else events[i]
        world.subscribe(reader, f"s{rng.randrange(20)}", probe_of(rng, sample))
