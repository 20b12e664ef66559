"""A folder of format 1 must open for good. tests/data/make.py says what is in it."""

import asyncio
import json
import shutil
from contextlib import aclosing
from itertools import pairwise
from pathlib import Path

import pytest

from pubsub_proxy.app.settings import Settings
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.state import snapshot
from pubsub_proxy.state.applying import apply_record
from pubsub_proxy.state.state import State
from support.broker import Broker, problem
from support.logs import summary

DATA = Path(__file__).parents[1] / "data/format-1"
PINNED = json.loads((DATA / "pinned.json").read_text())
CURSORS, TOKENS = PINNED["cursors"], PINNED["tokens"]
AGES = ("early", "late")  # In the checkpoint, and after it.


def event(age):
    return {"id": age, "big": 2**70, "hidden": "ü"}


def sent(age):
    return [{"id": f"{age}-sent"}, {"id": f"{age}-sent-too"}]


def items(caller, route):
    return caller.ok("GET", f"/v1/{route}")["items"]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    shutil.copytree(DATA, folder / "broker")
    with Broker(folder) as running:
        yield running


@pytest.fixture
def ann(old):
    return old.caller_with(TOKENS["ann"])


def test_it_verifies(tmp_path):
    rows = summary("log", "verify", "--dir", shutil.copytree(DATA, tmp_path / "broker"))
    assert (rows["Records"], rows["Events"]) == ("45 (3 to 47), 10,026 bytes", "6")
    assert rows["Key 1"].endswith("records and the checkpoint")
    assert rows["Key 2"].startswith("sealing; ")


def test_it_has_every_table_and_kind_and_keeps_what_no_route_shows(tmp_path):
    folder, state = Folder(shutil.copytree(DATA, tmp_path / "broker")), State(Settings())

    def held():
        return {lease.id for leases in state.leases.by_proxy.values() for lease in leases}

    async def read():
        async with aclosing(SqliteStore(folder.log)) as store:
            log = Log(store, folder.log_keys())
            return list(await log.load_checkpoint()), await log.advance()

    contents, tail = asyncio.run(read())
    lines = [json.loads(line) for content in contents for line in content.splitlines()]
    filled = {a["table"] for a, b in pairwise(lines) if type(a) is dict and type(b) is list}
    assert filled == {
        *("log", "segments", "matchers", "holds", "receipts"),
        *("audit", "subscriptions", "consumers", "policies", "blocks"),
    }
    assert len({type(entry) for record in tail for entry in record.entries}) == 13

    snapshot.restore(state, contents)
    assert state.matchers == {PINNED["matcher"]: "leaving"}
    assert held() == {"all", "early:0/1:id"}
    for record in tail:
        apply_record(state, record)
    assert state.matchers == {PINNED["matcher"]: "leaving"}
    assert held() >= {"all", "early:0/1:id", "late:0/1:id"}


def test_events_and_cursors(ann):
    stream = ann.stream(subscription="all")
    assert stream.gap()["reason"] == "retention"
    events = stream.take(6)
    assert [e["data"] for e in events] == [e for age in AGES for e in (event(age), *sent(age))]
    assert [events[0]["cursor"], events[3]["cursor"]] == [CURSORS[age] for age in AGES]
    assert (events[0]["publisher"], events[0]["sender"]) == ("acme", "ann")
    assert events[0]["time"].startswith("2026-12-25T12:36:")
    assert ann.stream(subscription="all", after=CURSORS["trimmed"]).data(1) == [event("early")]
    assert ann.stream(subscription="all", after=CURSORS["late"]).data(2) == sent("late")


def test_subscriptions(ann):
    assert [(s["id"], s["filter"], s["ttl_s"]) for s in items(ann, "subscriptions")] == [
        ("all", [], None),
        *((age, [{"key": "id", "op": "eq", "val": age}], 86400) for age in AGES),
    ]


def test_policies_still_cut_what_a_partner_sees(old, ann):
    assert [policy["id"] for policy in items(ann, "policies")] == list(AGES)
    bob = old.caller_with(TOKENS["bob"])
    bob.subscribe([], "all", start="earliest")
    stream = bob.stream(after=CURSORS["trimmed"])
    assert stream.data(6) == [e for age in AGES for e in ({"id": age, "big": 2**70}, *sent(age))]


def test_blocks(old, ann):
    assert [block["name"] for block in items(ann, "blocks")] == ["early-blocked", "late-blocked"]
    problem(old.caller("early-blocked", "acme").http.get("/v1/whoami"), 401, "blocked")
    problem(old.caller_with(TOKENS["pardoned, before"]).http.get("/v1/whoami"), 401, "blocked")
    assert old.caller_with(TOKENS["pardoned, after"]).ok("GET", "/v1/whoami")["org"] == "acme"


def test_audit(ann):
    steps = [
        ("policy.put", ""),
        ("policy.put", "-deleted"),
        ("policy.delete", "-deleted"),
        ("block.put", "-blocked"),
        ("block.put", "-pardoned"),
        ("block.delete", "-pardoned"),
    ]
    trail = items(ann, "audit")
    assert [(e["by"], e["action"], e["target"]) for e in trail] == [
        ("ann", action, age + suffix) for age in AGES for action, suffix in steps
    ]
    assert trail[0]["policy"]["fields"] == ["id", "big"]


def test_consumers(ann):
    expected = [{"id": f"{age}:0/1:id", "cursor": CURSORS[age]} for age in AGES]
    assert items(ann, "consumers") == expected
    for age in AGES:
        stream = ann.stream(subscription="all", consumer=age, shard="0/1", by="id")
        assert stream.data(2) == sent(age)


def test_idempotency_keys(ann):
    for age in AGES:
        answer = ann.publish(event(age), headers={"Idempotency-Key": age})
        assert answer == {"accepted": 1, "cursor": CURSORS[age], "duplicate": True}
