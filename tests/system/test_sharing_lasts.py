"""Partners, suspensions, erasures and pseudonyms outlast each process, key and store."""

import os
import shutil
import signal

from support.broker import Broker, wait_until
from support.cases import rule
from support.in_process import run, summary
from support.nats import Nats

READERS = "shop", "port", "suspended", "suspending", "closed", "expired", "delayed"


class Deal:
    """Each of the publisher's rules withholds an event from some reader, so none can go unseen."""

    def __init__(self, broker):
        roles = "publish", "subscribe", "grant", "admin"
        self._tokens = {
            org: broker.issue("app", org, roles=roles, token=True) for org in ("acme", *READERS)
        }
        acme = self.caller(broker, "acme")
        for org in READERS:
            self.caller(broker, org).subscribe()
        assigned = {"key": "truck", "op": "eq", "ref": "partner.trucks"}
        fields = ["n", {"path": "truck", "pseudonym": "trucks"}]
        acme.grant("gold", group="partner:gold", filter=[assigned], fields=fields)
        acme.grant("expired", group="org:expired", expires="2020-01-01T00:00:00Z")
        acme.grant("delayed", group="org:delayed", delay_s=600)

        def register(org, tags, trucks, **more):
            entry = {"tags": tags, "values": {"trucks": trucks}, **more}
            acme.ok("PUT", f"/v1/partners/{org}", entry)

        for org in ("port", "suspended", "suspending", "closed"):
            register(org, ["gold"], ["a"], suspended=org == "suspended")
        self.caller(broker, "suspending").ok("PUT", "/v1/partners/acme", {"suspended": True})
        self.caller(broker, "port").ok("PUT", "/v1/partners/acme", {})
        for org in ("port", "closed"):
            self.caller(broker, org).ok("PUT", "/v1/partners/*", {"suspended": True})
        register("shop", [], ["a"])
        acme.publish({"n": 0, "truck": "a"})
        register("shop", ["gold"], ["a"])
        acme.publish([{"n": 1, "truck": "a"}, {"n": 2, "truck": "b"}])
        register("shop", ["gold"], ["a", "b"])
        acme.publish([{"n": 3, "truck": "b"}, {"n": 4, "truck": "a", "driver": "Kim"}])
        acme.ok("POST", "/v1/erasures", {"filter": [rule("driver", "eq", "Kim")]})
        acme.publish({"n": 5, "truck": "a", "driver": "Kim"})

        self.at_first = self.seen_at(broker)
        numbers = {org: [each["n"] for each in got] for org, got in self.at_first.items() if got}
        assert numbers == {"shop": [1, 3, 5], "port": [0, 1, 5]}
        assert len({each["truck"] for got in self.at_first.values() for each in got}) == 3

    def caller(self, broker, org):
        return broker.caller_with(self._tokens[org])

    def seen_at(self, broker):
        """What each reader gets of the publisher's events, from the start of the log."""
        seen = {}
        for org in READERS:
            reader = self.caller(broker, org)
            events = reader.stream().until(reader.publish({})["cursor"])
            seen[org] = [each["data"] for each in events if each["publisher"] == "acme"]
            reader.close()
        return seen


def test_they_outlast_a_matcher_a_crash_a_checkpoint_and_a_rotation(broker):
    deal, place = Deal(broker), ("--dir", broker.dir, "--url", broker.url)
    for matcher in (first := broker.matcher_pids()).values():
        os.kill(matcher, signal.SIGKILL)
    wait_until(lambda: set(first.values()).isdisjoint(broker.matcher_pids().values()))
    assert deal.seen_at(broker) == deal.at_first

    broker.kill()
    broker.flags += ["--checkpoint-bytes", "1"]
    broker.start()
    assert deal.seen_at(broker) == deal.at_first

    wait_until(lambda: "after record" in summary("log", "verify", *place)["Checkpoint"])
    assert run("log", "rotate", "--dir", broker.dir).status == 0
    broker.stop()
    broker.start()
    assert deal.seen_at(broker) == deal.at_first
    assert summary("log", "verify", *place)["Key 2"].startswith("sealing")


def test_a_restore_gives_two_proxies_those_of_its_backup_and_no_later_ones(broker, tmp_path):
    deal = Deal(broker)
    summary("backup", tmp_path / "backup", "--dir", broker.dir, "--url", broker.url)
    acme = deal.caller(broker, "acme")
    acme.ok("POST", "/v1/erasures", {"filter": [rule("n", "eq", 1)]})
    deal.caller(broker, "port").ok("PUT", "/v1/partners/acme", {"suspended": True})
    later = deal.seen_at(broker)
    assert (later["shop"], later["port"]) == (deal.at_first["shop"][1:], [])

    with Nats(tmp_path) as nats:
        summary("restore", tmp_path / "backup", "--dir", tmp_path / "1/broker", "--log", nats.url)
        shutil.copytree(tmp_path / "1", tmp_path / "2")
        with Broker(tmp_path / "1") as one, Broker(tmp_path / "2") as other:
            assert deal.seen_at(one) == deal.seen_at(other) == deal.at_first
