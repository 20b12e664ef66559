import json
import stat
import subprocess
from pathlib import Path

import pytest

from pubsub_cli import interpreters
from pubsub_schemas.json_schemas import json_schema
from support.broker import COMMAND, Broker, run_command


def test_issue_prints_only_the_credential(broker):
    who = ["truck", "--org", "acme", "--group", "ops", "--dir", broker.dir]
    path, token = (
        Path(run_command("issue", *who).stdout.strip()),
        run_command("issue", *who, "--token", "--role", "grant").stdout.strip(),
    )
    expected = {
        "org": "acme",
        "name": "truck",
        "groups": ["ops"],
        "roles": ["publish", "subscribe"],
    }
    assert broker.caller_with(path).ok("GET", "/v1/whoami") == expected
    assert broker.caller_with(token).ok("GET", "/v1/whoami") == {**expected, "roles": ["grant"]}
    readable = [
        p for p in broker.dir.rglob("*") if p.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)
    ]
    assert readable == [broker.ca]


def test_commands_that_race_to_fill_a_folder_agree_on_its_keys(tmp_path):
    command = [*COMMAND, "issue", "a", "--org", "b", "--token", "--dir", tmp_path / "broker"]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    with Broker(tmp_path) as broker:
        for token in [racer.communicate()[0].strip() for racer in racers]:
            assert broker.caller_with(token).ok("GET", "/v1/whoami")["name"] == "a"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["issue", "a/b", "--org", "acme"], "name: a name holds"),
        (["issue", "a", "--org", "acme", "--valid-for", "90"], "--valid-for"),
        (["serve", "--pypy", "/nowhere"], "pypy: this is not a working Python"),
        (["serve", "--policies", '[{"org": "a"}]'], "policies[0].group"),
        (["serve", "--origins", "*"], "origins: "),
        (["proxy"], "--matcher-addresses"),
        (["matcher"], "link-trust.pem: this file is missing"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, arguments, words):
    result = run_command(*arguments, "--dir", tmp_path, PUBSUB_SGX_PORT="0")
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def test_a_folder_or_port_in_use_and_lost_keys_are_named(broker, tmp_path):
    assert "another broker has" in run_command("serve", "--dir", broker.dir, "--port", 0).stderr
    assert (
        "choose another"
        in run_command("serve", "--dir", tmp_path / "b", "--port", broker.port).stderr
    )
    broker.stop()
    (broker.dir / "keys").rename(tmp_path / "keys")
    assert "keys are gone" in run_command("serve", "--dir", broker.dir, "--port", 0).stderr


def test_without_pypy_matchers_run_on_cpython_and_it_says_so(tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        patch.setattr(interpreters, "_CHECKOUT", tmp_path)
        patch.chdir(tmp_path)
        found = interpreters.find_interpreter(None)
    assert "apt install pypy3" in caplog.text
    with Broker(tmp_path, "--pypy", found) as broker:
        assert "CPython" in broker.ready_line
        desk = broker.caller("desk", "acme")
        desk.subscribe()
        desk.publish({"n": 1})
        assert desk.stream().data(1) == [{"n": 1}]


def test_schema_prints_one():
    assert json.loads(run_command("schema", "policy").stdout) == json_schema("policy")
