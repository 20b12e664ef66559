"""A full disk, the broker's or a witness's, neither keeps access open nor calls a change safe."""

import shutil
from contextlib import ExitStack

import pytest

from pubsub_proxy.keys.folder import Folder
from support.broker import Broker, problem, wait_until
from support.cases import rule
from support.queries import data
from support.small_disk import broker_on_small_disk, fill, publish_until_full, small_disk
from support.witnesses import Witnesses, enrol, flags_for

pytestmark = pytest.mark.processes


def test_a_full_broker_has_revocations_witnessed_starts_again_and_is_trimmed(tmp_path, witnesses):
    witnesses.enrol(tmp_path / "broker")
    with broker_on_small_disk(tmp_path, 16, *witnesses.flags) as broker:
        desk, shop = broker.caller("desk", "acme"), broker.caller("app", "shop")
        for name in "p", "q":
            desk.grant(name, group="org:shop", fields=[name])
        desk.publish([{"p": 0, "q": 0}, {"p": 1, "q": 1}])
        wait_until(lambda: any((broker.disk / "log.sqlite-reserve").glob("*")))
        fill(broker.disk)
        publish_until_full(desk)

        desk.ok("POST", "/v1/erasures", {"filter": [rule("p", "eq", 0)]})
        witnesses[0].kill()
        witnesses[1].kill()
        problem(desk.http.delete("/v1/policies/p"), 503, "unwitnessed")
        assert data(shop, "search", filter=[rule("q", "ge", 0)]) == [{"q": 1}]
        witnesses.revive()
        wait_until(lambda: desk.http.delete("/v1/policies/p").status_code == 404)

        broker.kill()
        fill(broker.disk)
        broker.start()
        assert data(shop, "search", filter=[rule("q", "ge", 0)]) == [{"q": 1}]
        desk.ok("DELETE", "/v1/policies/q")
        broker.kill()
        broker.flags += ["--retention-s", "1"]
        broker.start()
        wait_until(lambda: not data(desk, "search"))


def test_a_witness_whose_disk_is_full_counts_for_nothing_until_it_has_room(tmp_path):
    Folder(tmp_path / "broker").fill()
    with ExitStack() as stack:
        enter, disk = stack.enter_context(small_disk(tmp_path / "small", 2))
        [witness] = stack.push(Witnesses(tmp_path, 1))
        witness.dir, witness.under = tmp_path / "small/witness", enter
        [key] = enrol(tmp_path / "broker", [made := tmp_path / "made"])
        shutil.copytree(made, disk / "witness")
        witness.start()
        flags = flags_for([{"url": witness.url, "key": key}])
        desk = stack.enter_context(Broker(tmp_path, *flags)).caller("desk", "acme")

        filler = fill(disk)
        problem(desk.http.put("/v1/blocks/thief"), 503, "unwitnessed")
        problem(desk.broker.caller("thief", "acme").http.get("/v1/whoami"), 401, "blocked")
        desk.publish({})
        assert "free some space" in witness.output
        filler.unlink()
        wait_until(lambda: desk.http.put("/v1/blocks/thief").is_success)
