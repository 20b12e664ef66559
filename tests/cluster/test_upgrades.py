"""The feature level, with a real proxy of the first release beside today's."""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import aclosing
from dataclasses import fields

import pytest

from pubsub_policy.policies import normalize
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log import entries, levels
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.settings import LogSettings
from pubsub_proxy.log.stores import open_store
from pubsub_proxy.state import feature_level
from pubsub_schemas import strict_json
from pubsub_schemas.limits import Limits
from support import first_release
from support.broker import WAIT_S, Broker, problem, run_command, wait_until
from support.in_process import run, summary
from support.metrics import Scrape
from support.nats import Nats

RAISE = "/v1/cluster/level:raise"
SINCE_A_DATE = [{"key": "at", "op": "ge", "val": "2026-03-02", "as": "time"}]  # Needs level 2.
REFUSAL = "of the log has format 2; upgrade pubsub-sgx"  # In the first release's words.
ASSIGNED = {"key": "id", "op": "eq", "ref": "partner.ids"}
TERMS_OF_LEVEL_2 = [
    {"filter": SINCE_A_DATE},
    {"until": "2099-01-01"},
    {"group": "partner:*"},
    {"group": "partner:gold"},
    {"filter": [ASSIGNED]},
    {"filter": [{"or": [[{"key": "loads", "op": "any", "val": [ASSIGNED]}]]}]},
    {"fields": [{"path": "loads", "where": []}]},
    {"fields": [{"path": "lat", "round": 1}]},
    {"fields": [{"path": "truck", "pseudonym": "trucks"}]},
    {"expires": "2099-01-01T00:00:00Z"},
    {"fields": ["$topic"]},
    {"filter": [{"not": [{"key": "$topic", "op": "topic_filter", "val": "a/#"}]}]},
    {"delay_s": 1},
    {"description": "Positions"},
]
OF_LEVEL_2 = [
    ("POST", "/v1/events?id=n", {"n": 4}),
    ("POST", "/v1/events?topic=t", {}),
    ("POST", "/v1/subscriptions", [{"key": "$topic", "op": "exists", "val": True}]),
    ("POST", "/v1/subscriptions", {"filter": SINCE_A_DATE}),
    *(("POST", "/v1/policies", {"group": "*", **terms}) for terms in TERMS_OF_LEVEL_2),
    ("POST", "/v1/events?to=partner:gold", {}),
    ("PUT", "/v1/partners/shop", {}),
    ("POST", "/v1/erasures", {"filter": []}),
]


@pytest.fixture(scope="module")
def old_env(tmp_path_factory):
    return first_release.install(tmp_path_factory.mktemp("first-release"))


def proxy(folder, *flags, like=None, env=None):
    """`like` is a proxy whose keys it shares."""
    folder.mkdir(exist_ok=True)
    broker = Broker(folder, *flags, env=env)
    if like is not None:
        shutil.copytree(like.dir, broker.dir)
    return broker


def operator_of(broker):
    return broker.caller("me", "ops", roles=["operator"])


def level_at(broker):
    return operator_of(broker).ok("GET", "/v1/cluster")["level"]


def cluster_command(broker, *words):
    token = broker.issue("me", "ops", roles=["operator"], token=True)
    return run("cluster", *words, "--url", broker.url, "--ca", broker.ca, "--token", token)


def refused_start(broker, **variables):
    flags = "--dir", broker.dir, "--port", broker.port, *broker.flags
    result = run_command("serve", *flags, **variables)
    assert (result.returncode, result.stdout) == (1, "")
    assert "Traceback" not in result.stderr
    return result.stderr


async def append_as_later_release(folder, url):
    keys = folder.log_keys()
    async with aclosing(await open_store(LogSettings(log=url), folder.log, keys.log_id)) as store:
        log = Log(store, keys)
        while log.head_number < await log.look_ahead():
            await log.advance()
        await log.append([], [], levels.LATEST + 1)


def test_a_cluster_is_upgraded_one_proxy_at_a_time(tmp_path, single, old_env):
    flags = "--log", single.url
    with (
        proxy(tmp_path / "old", *flags, env=old_env) as old,
        proxy(tmp_path / "new", *flags, like=old) as new,
    ):
        at_old, at_new = old.caller("ann", "acme"), new.caller("ann", "acme")
        assert "level" not in operator_of(old).ok("GET", "/v1/cluster")
        assert "level: 1. This proxy reads up to 1." in cluster_command(old, "list").stderr
        assert "level: 1. This proxy reads up to 2." in cluster_command(new, "list").stderr

        at_new.subscribe()
        streams = at_old.stream(), at_new.stream()
        at_old.publish({"n": 1})
        at_new.publish({"n": 2})
        assert [each.data(2) for each in streams] == [[{"n": 1}, {"n": 2}]] * 2
        for method, path, body in OF_LEVEL_2:
            refusal = problem(at_new.http.request(method, path, json=body), 409, "level_too_low")
            assert "cluster raise-level 2" in refusal["detail"]
        cursor = at_old.publish({"n": 3})["cursor"]
        assert [each.data(1) for each in streams] == [[{"n": 3}]] * 2

        assert "from 1 to 2" in cluster_command(new, "raise-level", 2).stderr
        assert "Nothing was changed" in cluster_command(new, "raise-level", 2).stderr
        assert Scrape(operator_of(new)).total("feature_level") == 2
        dated = at_new.subscribe(SINCE_A_DATE)
        at_new.publish([{"at": "2026-03-01"}, {"at": "2026-03-03"}])
        assert at_new.stream(subscription=dated, after=cursor).data(1) == [{"at": "2026-03-03"}]
        assert at_new.publish({"n": 4}, params={"id": "n"})["accepted"] == 1
        for request in OF_LEVEL_2:
            at_new.ok(*request)

        assert REFUSAL in problem(at_old.http.post("/v1/events", json={}), 503)["detail"]
        problem(at_old.http.get("/readyz"), 503)
        assert REFUSAL in old.output
        assert (streams[0].close_code(), streams[0].unread) == (1012, [])
    assert REFUSAL in refused_start(old, **old_env)


def test_the_first_release_reads_todays_checkpoint_until_the_level_rises(tmp_path, old_env):
    """On SQLite the level needs no command. Retention here leaves no record that raised it."""
    flags = "--retention-s", "1", "--min-retention-s", "1"
    new, old = proxy(tmp_path, *flags), proxy(tmp_path, env=old_env)

    def trim_all(caller):
        caller.publish({})
        operator = operator_of(new)
        params = {"first": operator.ok("GET", "/v1/log")["last"]}
        wait_until(lambda: operator.http.get("/v1/log/records", params=params).status_code == 404)

    with new:
        ann = new.caller("ann", "acme")
        ann.subscribe([], "plain")
        ann.grant("p", group="ops")
        ann.publish({}, params={"to": "ops"})
        keyed = ann.publish({}, headers={"Idempotency-Key": "k"})
        trim_all(ann)
        assert level_at(new) == 1
    with new:  # The checkpoint has a use of `?to=`, of which the first release knows nothing.
        put, use = new.caller("ann", "acme").ok("GET", "/v1/audit?all=true")["items"]
        assert use["action"] == "publish.to"
    with old:
        old.caller("ann", "acme").ok("GET", "/v1/subscriptions/plain")
        assert old.caller("ann", "acme").ok("GET", "/v1/audit")["items"] == [put]
        repeat = old.caller("ann", "acme").publish({}, headers={"Idempotency-Key": "k"})
        assert repeat == keyed | {"duplicate": True}
    with new:
        ann = new.caller("ann", "acme")
        ann.subscribe(SINCE_A_DATE)
        trim_all(ann)
    assert f"checkpoint part 1 {REFUSAL}" in refused_start(old, **old_env)
    with new:
        assert level_at(new) == 2


def test_a_restore_brings_back_the_level_of_its_backup(tmp_path, single, old_env):
    with proxy(tmp_path / "old", "--log", single.url, env=old_env) as old:
        old.caller("ann", "acme").subscribe([], "kept")
    with proxy(tmp_path / "new", "--log", single.url, like=old) as new:
        source = "--dir", new.dir, "--log", single.url
        assert summary("backup", tmp_path / "1", *source)["Level"] == "1"
        operator_of(new).ok("POST", RAISE, {"level": 2})
        new.caller("ann", "acme").publish({})
        assert summary("backup", tmp_path / "2", *source)["Level"] == "2"

    def restored(backup, nats, env=None):
        broker = proxy(tmp_path / f"restored-{backup}", env=env)
        summary("restore", tmp_path / backup, "--dir", broker.dir, "--log", nats.url)
        return broker

    with Nats(tmp_path / "old") as nats, restored("1", nats, old_env) as rolled_back:
        rolled_back.caller("ann", "acme").ok("GET", "/v1/subscriptions/kept")
    with Nats(tmp_path / "new") as nats, restored("2", nats) as raised:
        assert level_at(raised) == 2


def test_a_listed_policy_that_needs_a_higher_level_stops_the_start(tmp_path, single, old_env):
    with proxy(tmp_path, "--log", single.url, env=old_env) as broker:
        pass
    policy = '[[policies]]\norg = "acme"\ngroup = "*"\nuntil = "2099-01-01"\n'
    Folder(broker.dir).config.write_text(policy)
    assert "cluster raise-level 2" in refused_start(broker)


def test_a_new_cluster_has_the_latest_level_and_stops_at_a_later_one(tmp_path, single):
    with proxy(tmp_path, "--log", single.url) as broker:
        operator, ann = operator_of(broker), broker.caller("ann", "acme")
        assert level_at(broker) == levels.LATEST
        for level in (levels.LATEST - 1, levels.LATEST + 1, 10**30):
            problem(operator.http.post(RAISE, json={"level": level}), 409, "level_out_of_range")
        for level in (0, True, "2", 2.5, None):
            assert (
                problem(operator.http.post(RAISE, json={"level": level}), 400)["field"] == "level"
            )
        ann.subscribe(SINCE_A_DATE)
        stream = ann.stream()

        asyncio.run(append_as_later_release(Folder(broker.dir), single.url))
        assert stream.close_code() == 1012
        assert broker.process.wait(WAIT_S) == 1
        broker.kill()
    message = f"has feature level {levels.LATEST + 1}, and this release reads up to {levels.LATEST}"
    assert message in broker.output.splitlines()[-1]
    assert message in refused_start(broker)


def ask_first_release(old_env, program, question):
    command = [sys.executable, "-c", f"import json, sys\n{program}"]
    options = {"env": old_env, "input": json.dumps(question), "text": True, "timeout": WAIT_S}
    return json.loads(subprocess.check_output(command, **options))


def test_the_kinds_of_level_1_are_exactly_those_of_the_first_release(old_env):
    program = """
from dataclasses import fields
from pubsub_proxy.log.records import _KINDS
print(json.dumps({name: [f.name for f in fields(kind)] for name, kind in _KINDS.items()}))
"""
    assert ask_first_release(old_env, program, None) == {
        name: [field.name for field in fields(kind)]
        for name, kind in entries.KINDS.items()
        if kind.level == 1
    }


def test_a_filter_or_policy_has_level_1_exactly_if_the_first_release_parses_it(old_env):
    times = [
        *("2026-03-02T10:30:00Z", "2026-03-02 10:30:00", "2026-03-02t10:30:00.25+01:00"),
        *("2026-03-02", "2026-03-02T10:30", "20260302T103000Z", "2026-03-02T10:30:00,5"),
        *("2026-03-02T10:30:00+01", "2026-03-02T10:30:00+0100"),
    ]
    polygons = [
        {"type": "Polygon", "coordinates": [[[0, 0], [east, 0], [0, north, 500], [0, 0]]]}
        for east, north in [(180, 90), (10.000001, 1), (180.00000000000006, 1), (1, -90.000001)]
    ]
    shapes = [
        *polygons,
        *({"type": "MultiPolygon", "coordinates": [each["coordinates"]]} for each in polygons),
        {"type": "Feature", "geometry": polygons[0]},
        {"type": "FeatureCollection", "features": [{"type": "Feature", "geometry": polygons[0]}]},
        {"type": "GeometryCollection", "geometries": polygons[:1]},
        {**polygons[0], "crs": None},
        *({"bbox": [0, 0, east, 1]} for east in (180, 180.0000001)),
        *({"center": [0, lat], "radius_m": 1} for lat in (90, 90.0000001)),
    ]
    as_text = [{"center": [lon, "0"], "radius_m": "1"} for lon in ("1.8e2", "1.800000001e2")]
    leaves = [
        *({"key": "a", "op": "ge", "val": each, "as": "time"} for each in times),
        *({"key": "a", "op": "in", "val": [times[0], each], "as": "time"} for each in times),
        *({"key": "a", "op": "eq", "val": each} for each in ("2026-03-02", "Feature", "crs")),
        *({"key": "a", "op": "within", "val": each} for each in shapes),
        *({"key": "a", "op": "WITHIN", "val": each, "as": "number"} for each in as_text),
    ]
    filters = [
        [nested]
        for leaf in leaves
        for nested in (
            leaf,
            {"not": [leaf]},
            {"or": [[], [leaf]]},
            {"key": "b", "op": "any", "val": [leaf]},
        )
    ]
    filters += [[{"key": key, "op": "eq", "val": "$topic"}] for key in ("$topic", "\\$topic")]
    policies = [{"group": "*", "filter": each} for each in filters]
    policies += [{"group": "*", "fields": [each]} for each in ("$topic", "\\$topic")]
    policies += [{"group": "*", name: each} for name in ("since", "until") for each in times]
    policies = [normalize(each, "acme", Limits()) for each in policies]
    program = """
from pubsub_policy.policies import parse_policy
from pubsub_schemas.errors import BrokerError
from pubsub_schemas.limits import UNLIMITED

def level(policy):
    try:
        parse_policy({"since": "2000-01-01T00:00:00Z", **policy}, "acme", UNLIMITED)
    except BrokerError:
        return 2
    return 1

print(json.dumps([level(each) for each in json.load(sys.stdin)]))
"""
    expected = ask_first_release(old_env, program, policies)
    assert set(expected) == {1, 2}
    assert [feature_level.of_policy(each) for each in policies] == expected
    of_filters = [feature_level.of_filter(strict_json.dumps(each)) for each in filters]
    assert of_filters == expected[: len(filters)]
