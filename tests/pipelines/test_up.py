"""`pipeline up` and `pipeline list`."""

import json
import os
import re
import signal

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from pubsub_cli.pipeline.metrics import _Collector
from pubsub_pipelines import Pipeline
from pubsub_pipelines.internal import Status
from pubsub_sgx import Client
from support.broker import WAIT_S, Broker, is_gone, wait_until
from support.cases import rule
from support.manual import Shell, manual, promises_of, script_of
from support.nats import Nats
from support.pipeline_workers import Org
from support.pipelines import command_here

STEP = '\n[[step]]\nop = "select"\nfields = "n"\n'
FIRST = (
    Pipeline("first")
    .input(filter=[rule("t", "exists", True)], shard_by="k")
    .time("t", unit="s")
    .output(also=["progress"])
    .select("k")
)
SECOND = Pipeline("p").input(upstream="first").reduce({"n": "count()"}, window="10s")


def listed(state):
    lines = command_here("list", "--state", state).stdout.splitlines()
    return {(each["name"], each.get("shard")): each for each in map(json.loads, lines)}


def pids_in(log):
    started = re.findall(r"INFO (.+) started as process (\d+)", log.read_text())
    return {name: int(pid) for name, pid in started}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "it has no definition"),
        ({"a": 'name = "a"\nworkers = 2'}, "a.toml: input.shard_by: it is missing"),
        ({"a": 'name = "a"\nworkers = 0'}, "a.toml: workers: this is not a count"),
        ({"a": 'name = "a"', "b": 'name = "a"'}, "a.toml has the same name"),
        (
            {"a": 'name = "a"', "b": 'name = "b"\ninput.upstream = "a"'},
            'add "progress" to output.also',
        ),
        ({"a": 'name = "a"\noutput.also = ["progress"]'}, "progress is a watermark"),
        (
            {"a": 'name = "a"\ninput.upstream = "b"\ntime.field = "t"'},
            "takes its times and watermark",
        ),
        ({"a": 'name = "a"\noutput.topic = "kpi/#"'}, "output.topic"),
        ({"a": 'name = "a"\noutput.to = []'}, "output.to: it names no group"),
        (
            {"a": 'name = "a"\ninput.upstream = "b"', "b": 'name = "b"\ninput.upstream = "a"'},
            "cycle: a -> b -> a",
        ),
    ],
)
def test_a_faulty_folder_is_refused_before_anything_runs(tmp_path, files, words):
    (tmp_path / "._a.toml").write_bytes(b"\0\5\26\7")
    for name, text in files.items():
        (tmp_path / f"{name}.toml").write_text(text + STEP)
    assert words in command_here("up", tmp_path, "--state", tmp_path / "state").stderr
    assert not (tmp_path / "state").exists()


def test_after_a_refused_handover_the_metrics_have_the_failed_worker_alone():
    both = Status("p", None, "failed", updated=2), Status("p", None, "stopped", updated=1)
    *_, states = _Collector(lambda: both).collect()
    assert [each.labels["state"] for each in states.samples if each.value] == ["failed"]


@pytest.mark.processes
def test_on_jetstream_stages_outlive_a_kill_a_token_and_a_change_of_workers(tmp_path):
    def publish(times):
        org.gateway.publish([{"t": t, "k": t % 4} for t in times])

    def counts():
        return [each["n"] for each in org.results()]

    def write(workers):
        (folder / "first.toml").write_text(f"workers = {workers}\n{FIRST.to_toml()}")

    folder, log, token = tmp_path / "stages", tmp_path / "log", tmp_path / "token"
    folder.mkdir()
    (folder / "second.toml").write_text(SECOND.to_toml())
    write(2)
    with Nats(tmp_path / "nats") as nats, Broker(tmp_path, "--log", nats.url) as broker:
        org = Org(broker, tmp_path)
        token.write_text(broker.issue("worker", org.name, token=True))
        up = "up", folder, "--state", org.state, "--token-file", token
        with (
            log.open("w") as file,
            org.command(*up, "--metrics-listen", "127.0.0.1:0", log=file) as process,
        ):
            publish([*range(28), 2])
            wait_until(lambda: counts() == [10, 10])
            wait_until(lambda: sum(each["late"] for each in listed(org.state).values()) == 1)
            assert {(key, each["state"]) for key, each in listed(org.state).items()} == {
                (key, "running") for key in (("first", "0/2"), ("first", "1/2"), ("p", None))
            }
            page = httpx.get(re.search(r"http://\S+/metrics", log.read_text())[0], trust_env=False)
            families = {
                each.name: each.samples for each in text_string_to_metric_families(page.text)
            }
            assert sorted(each.value for each in families["pubsub_sgx_pipeline_late"]) == [0, 0, 1]

            with Client(broker.url, ca=broker.ca, token=token.read_text()) as client:
                credential = client.whoami()["credential"]
            token.write_text(broker.issue("worker", org.name, token=True, valid_for_s=3601))
            org.gateway.ok("DELETE", f"/v1/credentials/{credential}")
            (folder / "first.toml").unlink()  # A change counts only from the next `up`.
            before = pids_in(log)
            os.kill(before["first 1/2"], signal.SIGKILL)
            publish(range(28, 48))
            wait_until(lambda: counts() == [10] * 4)
            after = pids_in(log)
            assert [name for name in before if before[name] != after[name]] == ["first 1/2"]
            process.terminate()
            assert process.wait(WAIT_S) == 0
        assert all(map(is_gone, after.values()))
        assert {each["state"] for each in listed(org.state).values()} == {"stopped"}

        write(1)
        publish(range(48, 70))
        with org.command(*up, "--until-idle", "1s") as process:
            assert process.wait(2 * WAIT_S) == 0
        assert counts() == [10] * 7
        assert {key: each["state"] for key, each in listed(org.state).items()} == {
            ("first", None): "ended",
            ("p", None): "ended",
        }
        assert org.verified(SECOND, next(org.state.glob("p/*/0"))).has_ended


@pytest.mark.processes
def test_a_worker_in_a_cycle_is_not_started_again_and_orphans_stop(org, tmp_path):
    for name, source in ("a", "b"), ("c", "nothing"):
        pipeline = Pipeline(name).input(filter=[rule("pipeline", "eq", source)]).select("n")
        (tmp_path / f"{name}.toml").write_text(pipeline.to_toml())
    org.gateway.publish({"pipeline": "b", "pipeline_via": ["a>b"]})
    log = tmp_path / "log"
    with log.open("w") as file, org.command("up", tmp_path, "--state", org.state, log=file):
        wait_until(lambda: "a has failed, and starting it again would not help" in log.read_text())
        wait_until(lambda: listed(org.state).get(("c", None), {}).get("state") == "running")
    wait_until(lambda: is_gone(pids_in(log)["c"]))
    failed = listed(org.state)["a", None]
    assert (failed["state"], "cycle: a -> b -> a" in failed["error"]) == ("failed", True)
    assert log.read_text().count("a started as process") == 1


@pytest.mark.processes
def test_the_walk_through_prints_what_it_says(tmp_path):
    script, broker = script_of(manual("pipelines")), Broker(tmp_path)
    with Shell(tmp_path, broker.port) as shell:
        printed = [line for line in shell.run(script) if line.startswith("{")]
    assert len(printed) == len(promises_of(script)) == 3
