import json
import subprocess

import pytest

from pubsub_cli import interpreters
from pubsub_schemas.json_schemas import json_schema
from support.broker import COMMAND, Broker
from support.in_process import run


@pytest.mark.processes
def test_commands_that_race_to_fill_a_folder_agree_on_its_keys(tmp_path):
    command = [*COMMAND, "issue", "a", "--org", "b", "--token", "--dir", tmp_path / "broker"]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    with Broker(tmp_path) as broker:
        for token in [racer.communicate()[0].strip() for racer in racers]:
            assert broker.caller_with(token).ok("GET", "/v1/whoami")["name"] == "a"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["serve", "--pypy", "/nowhere"], "pypy: this is not a working Python"),
        (["serve", "--policies", '[{"org": "a"}]'], "policies[0].group"),
        (["serve", "--origins", "*"], "origins: "),
        (["serve", "--cores", "4", "--matchers", "2"], "cores: it sets the number of matchers"),
        (["proxy"], "--matcher-addresses"),
        (["matcher"], "link-trust.pem: this file is missing"),
        (["log", "verify"], "there are no keys here"),
    ],
)
@pytest.mark.processes
def test_a_mistake_gets_one_line(tmp_path, arguments, words):
    (tmp_path / "config.toml").write_text("port = 0")
    assert words in run(*arguments, "--dir", tmp_path).error


@pytest.mark.processes
def test_a_folder_or_port_in_use_and_lost_keys_are_named(shared_broker, tmp_path):
    assert "another broker has" in run("serve", "--dir", shared_broker.dir, "--port", 0).error
    assert "choose another" in run("serve", "--dir", tmp_path, "--port", shared_broker.port).error
    (tmp_path / "log.sqlite").touch()
    (tmp_path / "keys").rename(tmp_path / "elsewhere")
    assert "keys are gone" in run("serve", "--dir", tmp_path, "--port", 0).error


@pytest.mark.processes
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
    assert json.loads(run("schema", "policy").stdout) == json_schema("policy")
