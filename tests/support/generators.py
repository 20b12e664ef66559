"""Seeded random events, filters and policies, drawn from pools small enough that they meet."""

from support.cases import rule

NAMES = ["a", "b", "c", "d"]
NUMBERS = [
    *range(-2, 6),
    *(0.5, 2.0, -0.0, 2.5000000000000004, 1e-300, 1e300, -1e308, 1e308),
    *(2**53 - 1, 2**53, 2**53 + 1, float(2**53), 10**20, 10**20 + 1, 1e20),
]
TIMES = ["2026-03-01T12:00:00Z", "2026-03-01T14:00:00+02:00", "2026-03-01T12:00:00.000000001"]
TIMES += ["2026-03-01", "20260301T1300+01"]
TEXTS = ["", "a", "ab", "abc", "Ab", "b", "a*", "2", "2.5", "é", "acme", "shop", *TIMES]
SCALARS = [*NUMBERS, *TEXTS, True, False, None]
ORGS = ["acme", "shop", "port"]
GROUPS = ["ops", "customers"]
LONS = [-180, -179.5, -2, -1, 0, 0.5, 1, 2, 179.5, 180]
LATS = [-90, -2, -1, 0, 0.5, 1, 2, 89.5, 90]


def scalar(rng):
    return rng.choice(rng.choice([NUMBERS[:8], SCALARS]))


def value(rng, depth=0):
    kind = rng.random()
    if kind < 0.6 or depth > 2:
        return scalar(rng)
    if kind < 0.78:
        return [value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return event(rng, depth + 1)


def event(rng, depth=0):
    made = {name: value(rng, depth) for name in NAMES if rng.random() < 0.8}
    if rng.random() < 0.6:
        made["lon"], made["lat"] = rng.choice([*LONS, 181, "1"]), rng.choice([*LATS, [1], [0, 1]])
    if rng.random() < 0.3:
        points = [{"type": "Point", "coordinates": _position(rng)} for _ in range(2)]
        points[0] = rng.choice([points[0], {"type": "Feature", "geometry": points[0]}])
        made["at"] = rng.choice([points, points[0]])
    return made


def path(rng):
    return ".".join(rng.choices(NAMES, k=rng.choice([1, 1, 1, 2])))


def constraints(rng, depth=0, refs=False):
    made = [_constraint(rng, depth, refs) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3]))]
    for _ in range(rng.choice([0, 0, 0, 1, 2])):
        key, (low, high) = (
            rng.choice(NAMES[:2]),
            sorted(rng.sample(NUMBERS[: rng.choice([8, 23])], 2)),
        )
        made += [
            rule(key, rng.choice(["gt", "ge"]), low),
            rule(key, rng.choice(["lt", "le"]), high),
        ]
    return made


def group(rng):
    org, name = rng.choice(ORGS), rng.choice(GROUPS)
    return rng.choice(["*", name, f"{org}/{name}", f"*/{name}", f"org:{org}", f"user:{org}/x"])


def policy(rng):
    made = {"group": group(rng), "filter": constraints(rng, 1, refs=True)[: rng.randrange(3)]}
    if rng.random() < 0.75:
        made["fields"] = [path(rng) for _ in range(rng.randrange(5))]
        made["fields"] += rng.choice([[], ["lat", "lon"], ["at"], ["at.geometry"]])
    return made


def _constraint(rng, depth, refs):
    kind = rng.choice(["eq"] * 4 + ["in", "in", "range", "range", "text", "as", "within", "other"])
    key = rng.choice(["$publisher", "$sender"]) if rng.random() < 0.04 else path(rng)
    if refs and rng.random() < 0.2:
        return {"key": key, "op": "eq", "ref": rng.choice(["subscriber.org", "subscriber.id"])}
    if kind == "eq":
        return rule(key, "eq", rng.choice(["acme", "x"]) if key[0] == "$" else scalar(rng))
    if kind == "in":
        return rule(key, "in", [scalar(rng) for _ in range(rng.choice([0, 2, 3, 6, 20]))])
    if kind == "range":
        return rule(key, rng.choice(["lt", "le", "gt", "ge"]), rng.choice([*NUMBERS, "ab"]))
    if kind == "text":
        op = rng.choice(["prefix", "prefix", "suffix", "contains", "wildcard"])
        text = rng.choice([*TEXTS[:6], "a*", "*b", "a*c", "a\\*", "*", "a**"])
        return rule(key, op, text, rng.choice([None, None, "lowercase"]))
    if kind == "as":
        conversion, pool = rng.choice(
            [("number", ["2", 2.5]), ("time", TIMES), ("lowercase", TEXTS)]
        )
        return rule(key, rng.choice(["eq", "ne", "gt", "le"]), rng.choice(pool), conversion)
    if kind == "within":
        where = rng.choice(
            [{"lat": "lat", "lon": "lon"}, {"lat": "a", "lon": "b"}, "at", "at.geometry"]
        )
        return rule(where, "within", _shape(rng), rng.choice([None, None, "number"]))
    return _other(rng, key, depth, refs)


def _other(rng, key, depth, refs):
    kind = rng.choice(["ne", "nin", "exists", *(["or", "or", "not", "any", "any"] * (depth < 2))])
    if kind == "or":
        return {"or": [constraints(rng, depth + 1, refs) for _ in range(rng.randrange(4))]}
    if kind == "not":
        return {"not": constraints(rng, depth + 1, refs)}
    if kind == "any":
        return rule(path(rng), "any", constraints(rng, depth + 1, refs)[:2])
    return rule(key, kind, {"ne": scalar(rng), "nin": [0, "a"], "exists": rng.random() < 0.5}[kind])


def _position(rng):
    return [rng.choice(LONS), rng.choice(LATS)]


def _shape(rng):
    kind = rng.random()
    if kind < 0.5:
        south, north = sorted(rng.choices(LATS, k=2))
        return {"bbox": [rng.choice(LONS), south, rng.choice(LONS), north]}
    if kind < 0.75:
        return {"center": _position(rng), "radius_m": rng.choice([0, 6e4, 2e5, 5e6, 3e7])}
    triangles = [[_position(rng) for _ in range(3)] for _ in range(rng.choice([1, 2, 20]))]
    area = {"type": "MultiPolygon", "coordinates": [[[*ring, ring[0]]] for ring in triangles]}
    return rng.choice([area, {"type": "Feature", "properties": None, "geometry": area}])
