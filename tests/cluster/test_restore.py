"""`restore --keep-revocations`, judged by what real brokers then serve."""

import os
import re
import shlex
import socket
import subprocess

from support import first_release
from support.broker import COMMAND, WAIT_S, Broker, problem, wait_until
from support.cases import rule
from support.in_process import run, summary
from support.nats import Nats
from support.witnesses import Witnesses, refusal

REPORTS = [{"driver": "Kim", "lat": 51, "price": 9}, {"driver": "Lee", "lat": 52, "price": 8}]


def seen_by(broker, org):
    """All that the org may see of the log."""
    caller = broker.caller("app", org)
    caller.subscribe([], "all", start="earliest")
    return [each["data"] for each in caller.stream().until(caller.publish({})["cursor"])]


def share(ann):
    ann.grant("shop", group="org:shop", since=None)
    ann.grant("port", group="org:port", fields=["driver", "lat"], since=None)
    ann.grant("rival", group="org:rival", since=None)
    ann.grant("mart", group="org:mart", since=None)
    ann.publish(REPORTS)


def revoke(ann):
    ann.ok("DELETE", "/v1/policies/shop")
    ann.grant("port", group="org:port", fields=["lat", "price"], since=None)
    ann.ok("PUT", "/v1/partners/rival", {"suspended": True})
    ann.ok("PUT", "/v1/blocks/truck")
    for _ in range(20):  # So that the erasure reaches past the positions of new events.
        ann.publish(REPORTS)
    ann.ok("POST", "/v1/erasures", {"filter": [rule("driver", "eq", "Kim")]})
    ann.grant("lab", group="org:lab", since=None)


def check_revoked(broker, stolen_token):
    ann = broker.caller("ann", "acme")
    ann.publish(later := {"driver": "Kim", "lat": 53})
    assert seen_by(broker, "mart") == [REPORTS[1], later]
    assert seen_by(broker, "port") == [{"lat": 52}, {"lat": 53}]
    assert [seen_by(broker, org) for org in ("shop", "rival", "lab")] == [[], [], []]
    problem(broker.caller_with(stolen_token).http.get("/v1/whoami"), 401, "blocked")
    actions = {each["action"] for each in ann.ok("GET", "/v1/audit?all=true")["items"]}
    assert actions >= {"policy.delete", "partner.put", "block.put", "erasure.create"}


def test_a_backup_by_the_first_release_keeps_the_revocations_of_a_running_broker(tmp_path):
    old_env, backup = first_release.install(tmp_path), tmp_path / "backup"
    with Broker(tmp_path, env=old_env) as old:
        share(old.caller("ann", "acme"))
        stolen = old.issue("truck", "acme", token=True)
        reach = "--url", old.url, "--ca", old.ca, "--token", stolen
        assert "upgrade an older broker" in run("search", *reach).error
    command = [*COMMAND, "backup", backup, "--dir", old.dir]
    subprocess.run(command, env=os.environ | old_env, check=True)
    with Broker(tmp_path) as broker:
        revoke(broker.caller("ann", "acme"))
        flags = "--dir", tmp_path / "new/broker", "--keep-revocations", broker.dir
        with socket.socket() as unserved:
            unserved.bind(("127.0.0.1", 0))
            (broker.dir / "config.toml").write_text(f"port = {unserved.getsockname()[1]}")
            assert "stop the broker that runs on" in run("restore", backup, *flags).error
        (broker.dir / "config.toml").write_text(f"port = {broker.port}")
        assert "other values for port" in run("restore", backup, *flags).stderr
        assert summary("restore", backup, *flags, "--allow-incomplete")["Level"] == "2"
    with Broker(tmp_path / "new") as restored:
        check_revoked(restored, stolen)


def test_a_cluster_keeps_its_revocations_on_other_servers_or_by_way_of_a_folder(tmp_path, single):
    backup, keeping = tmp_path / "backup", ("--keep-revocations", single.url)
    with Broker(tmp_path, "--log", single.url) as broker:
        share(ann := broker.caller("ann", "acme"))
        stolen = broker.issue("truck", "acme", token=True)
        summary("backup", backup, "--dir", broker.dir, "--log", single.url)
        revoke(ann)
    same = run("restore", backup, "--dir", tmp_path / "same", "--log", single.url, *keeping)
    assert "not empty" in same.error
    between = run("restore", backup, "--dir", tmp_path / "between", *keeping)
    assert (between.status, single.password in between.stdout + between.stderr) == (0, False)
    for name, flags in [("direct", [backup, *keeping]), ("indirect", [tmp_path / "between"])]:
        with Nats(tmp_path / name) as nats:
            summary("restore", *flags, "--dir", tmp_path / name / "broker", "--log", nats.url)
            with Broker(tmp_path / name) as restored:
                check_revoked(restored, stolen)


def test_witnesses_admit_a_restored_log_only_after_the_reset_that_restore_names(tmp_path):
    broker, restored = Broker(tmp_path), Broker(tmp_path / "new")
    with Witnesses(tmp_path, 1) as witnesses:
        witnesses.enrol(broker.dir)
        [witness] = witnesses
        listed = 'witnesses = [{{url = "{url}", key = "{key}"}}]'.format(**witness.entry)
        (broker.dir / "config.toml").write_text(f"{listed}\nwitness_timeout_s = {WAIT_S - 5}")
        with broker:
            share(ann := broker.caller("ann", "acme"))
            stolen = broker.issue("truck", "acme", token=True)
            summary("backup", tmp_path / "backup", "--dir", broker.dir, "--url", broker.url)
            revoke(ann)
        flags = "--dir", restored.dir, "--keep-revocations", broker.dir
        done = run("restore", tmp_path / "backup", *flags)
        assert "rolled back or forked" in refusal(restored)

        [reset] = re.findall("`pubsub-sgx (.*)`", done.stderr)
        code = run(*shlex.split(reset)).stdout.strip()
        assert run("witness", "accept", code, "--dir", witness.dir, "--reset").status == 0
        with restored:
            check_revoked(restored, stolen)
        assert "rolled back or forked" in refusal(broker)


def test_a_broker_whose_retention_has_passed_the_backup_gives_its_revocations(tmp_path):
    with Broker(tmp_path) as broker:
        share(broker.caller("ann", "acme"))
        stolen = broker.issue("truck", "acme", token=True)
    summary("backup", tmp_path / "backup", "--dir", broker.dir)
    with Broker(tmp_path, "--retention-s", "1", "--min-retention-s", "1") as broker:
        revoke(ann := broker.caller("ann", "acme"))
        operator = broker.caller("me", "ops", roles=["operator"])
        before = operator.ok("GET", "/v1/log")["last"]
        ann.publish({})
        wait_until(lambda: operator.http.get(f"/v1/log/records?first={before}").status_code == 404)
    flags = "--dir", tmp_path / "new/broker", "--keep-revocations", broker.dir
    done = run("restore", tmp_path / "backup", *flags, "--allow-incomplete")
    assert "it no longer has the filter of erasure" in done.stderr
    with Broker(tmp_path / "new") as restored:
        restored.caller("ann", "acme").ok(
            "POST", "/v1/erasures", {"filter": [rule("driver", "eq", "Kim")]}
        )
        check_revoked(restored, stolen)
