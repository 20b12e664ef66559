"""The contract's worked examples, and real data, through a running broker."""

import csv
import json
import math

import pytest

from support.broker import Broker, problem
from support.cases import own_cases, read_lines, rule, shared_file

END = {"the end": True}


def check_filter_cases(caller, cases):
    ids = [caller.subscribe(case["filter"]) for case in cases]
    caller.subscribe([rule("the end", "eq", True)])
    stream, sent = caller.stream(), {}
    for case, subscription_id in zip(cases, ids, strict=True):
        for verdict in ("match", "no_match"):
            for event in case[verdict]:
                sent[caller.publish(event)["cursor"]] = (
                    case["name"],
                    subscription_id,
                    verdict,
                    event,
                )
    got = {event["cursor"]: event for event in stream.until(caller.publish(END)["cursor"])}
    for cursor, (name, subscription_id, verdict, event) in sent.items():
        matched = cursor in got and subscription_id in got[cursor]["subscriptions"]
        assert matched == (verdict == "match"), name
        assert not matched or json.dumps(got[cursor]["data"]) == json.dumps(event)
    assert len(sent) >= len(cases)


def test_filters(orgs):
    check_filter_cases(orgs("truck", "acme"), own_cases("filters"))


def test_filters_validated_against_aws(orgs):
    cases = read_lines(shared_file("cases/aws-validated.ndjson"))
    assert len(cases) == 108
    check_filter_cases(orgs("truck", "acme"), cases)


def test_policies(tmp_path):
    with Broker(tmp_path, "--matchers", "2") as broker:
        for case in own_cases("policies"):
            publisher, subscriber = (broker.caller(**case[n]) for n in ("publisher", "subscriber"))
            installed = []
            for each in case["policies"]:
                owner = broker.caller("officer", each["org"])
                installed.append((owner, owner.ok("POST", "/v1/policies", each["policy"])["id"]))
            ids = [subscriber.subscribe(f) for f in (case["filter"], [rule("the end", "eq", True)])]
            stream = subscriber.stream()
            publisher.publish(case["event"], params={"to": case.get("to", [])})
            got = [event["data"] for event in stream.until(subscriber.publish(END)["cursor"])]
            assert got == ([] if case["gets"] is None else [case["gets"]]), case["name"]
            for subscription_id in ids:
                subscriber.ok("DELETE", f"/v1/subscriptions/{subscription_id}")
            for owner, policy_id in installed:
                owner.ok("DELETE", f"/v1/policies/{policy_id}")


@pytest.mark.parametrize("case", own_cases("refused"), ids=str)
def test_refused(orgs, case):
    caller = orgs("truck", "acme")
    if "filter" in case:
        refusal = problem(caller.http.post("/v1/subscriptions", json=case["filter"]), 400)
        assert caller.ok("GET", "/v1/subscriptions")["items"] == []
    else:
        caller.subscribe()
        refusal = problem(caller.http.post("/v1/events", content=case["events_body"]), 400)
        assert caller.stream().until(caller.publish(END)["cursor"]) == []
    assert refusal["detail"].startswith(refusal["field"])


def test_nested_events_arrive_unchanged(orgs):
    names = ("events_aws", "events_cloudevents_google")
    events = [row["event"] for n in names for row in read_lines(shared_file(f"data/{n}.jsonl"))]
    caller = orgs("truck", "acme")
    caller.subscribe()
    caller.publish(events)
    assert json.dumps(caller.stream().data(25)) == json.dumps(events)


def read_vessels():
    with shared_file("data/ais_nyharbor_2020-06-30.csv").open(newline="") as file:
        return [
            {
                "row": i,
                "mmsi": int(row["MMSI"]),
                "at": {
                    "lon": float(row["LON"]),
                    "lat": float(row["LAT"]),
                    "sog": float(row["SOG"]),
                },
                "name": row["VesselName"],
                "type": row["VesselType"],
                "time": row["BaseDateTime"],
            }
            for i, row in enumerate(csv.DictReader(file))
        ]


def metres(a, b):
    """Through the chord between two unit vectors, which is not how the broker works it out."""

    def vector(lon, lat):
        lon, lat = math.radians(lon), math.radians(lat)
        return math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)

    return 2 * math.asin(math.dist(vector(*a), vector(*b)) / 2) * 6_371_008.8


def in_triangle(corners, x, y):
    edges = zip(corners, corners[1:] + corners[:1], strict=True)
    return all((x2 - x1) * (y - y1) >= (y2 - y1) * (x - x1) for (x1, y1), (x2, y2) in edges)


def test_real_vessel_positions_equal_an_independent_count(common, orgs):
    vessels = read_vessels()
    assert len(vessels) == 8689
    cluster = orgs("ops", "cloud", roles=["operator"]).ok("GET", "/v1/cluster")
    assert [each["interpreter"].split()[0] for each in cluster["matchers"]] == ["PyPy", "PyPy"]

    corners, center = [[-74.1, 40.55], [-73.9, 40.6], [-74.0, 40.75]], [-74.0445, 40.6892]
    fences = {
        "kill": (
            {"bbox": [-74.15, 40.635, -74.07, 40.655]},
            lambda x, y: -74.15 <= x <= -74.07 and 40.635 <= y <= 40.655,
        ),
        "liberty": ({"center": center, "radius_m": 3000}, lambda *at: metres(at, center) <= 3000),
        "bay": (
            {"type": "Polygon", "coordinates": [[*corners, corners[0]]]},
            lambda x, y: in_triangle(corners, x, y),
        ),
    }
    for i in range(30):
        south, north = 40.4 + i / 60, 40.41 + i / 60
        fences[f"band{i}"] = (
            {"bbox": [-75, south, -73, north]},
            lambda _, y, s=south, n=north: s <= y <= n,
        )

    feed, port, tugs, rival = (orgs("app", org) for org in ("ais", "port", "tugs", "rival"))
    position = ["row", "at.lon", "at.lat"]
    feed.grant("port", group=f"org:{orgs.name('port')}", fields=position)
    feed.grant(
        "tugs", group=f"org:{orgs.name('tugs')}", fields=position, filter=[rule("at.sog", "gt", 5)]
    )
    feed.grant(
        "own",
        group=f"org:{orgs.name('tugs')}",
        fields=["name", *position],
        filter=[rule("type", "eq", "31.0")],
    )

    def seen_by(caller, vessel):
        shown = {"row": vessel["row"], "at": {n: vessel["at"][n] for n in ("lon", "lat")}}
        if caller is tugs and vessel["type"] == "31.0":
            return {**shown, "name": vessel["name"]}
        return shown if caller is port or (caller is tugs and vessel["at"]["sog"] > 5) else None

    streams, where = {}, {"lat": "at.lat", "lon": "at.lon"}
    for caller in (port, tugs, rival):
        for name, (shape, _) in fences.items():
            caller.subscribe([rule(where, "within", shape)], name)
        caller.subscribe([rule("at.sog", "ge", 0)], "probe")
        caller.subscribe([rule("the end", "eq", True)])
        streams[caller] = caller.stream()
    assert len({each["matcher"] for each in port.ok("GET", "/v1/subscriptions")["items"]}) == 2
    for start in range(0, len(vessels), 500):
        feed.publish(vessels[start : start + 500])

    got = {}
    for caller, stream in streams.items():
        events = stream.until(caller.publish(END)["cursor"])
        got[caller] = [(event["data"], set(event["subscriptions"])) for event in events]
        assert got[caller] == [
            (shown, inside)
            for vessel in vessels
            if (shown := seen_by(caller, vessel))
            and (inside := {n for n, (_, has) in fences.items() if has(*shown["at"].values())})
        ]
    assert sum("kill" in ids for _, ids in got[port]) == 1392
    assert len(got[port]) > len(got[tugs]) > len(got[rival]) == 0
