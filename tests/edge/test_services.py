"""Sensors, the gateway and the collector, as threads that talk over real sockets, on JetStream."""

import json
import logging
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest
import tomli_w

from pubsub_edge import Sensor
from pubsub_edge.dataplane.native import Native
from pubsub_edge.dataplane.rules import END
from pubsub_edge.dataplane.sealing import BatchHeader
from pubsub_edge.deployment import Deployment, identity_json
from pubsub_edge.link import BATCHES, BLOCKS, Link, listening
from pubsub_edge.receipts import Receipt
from pubsub_edge.spool import Spool
from pubsub_pipelines import PipelineError
from pubsub_pipelines._worker import committer, sender
from support import in_process
from support.broker import COMMAND, WAIT_S, Broker, free_ports, wait_until
from support.depot import STEP, Depot, ones
from support.gateway import OWNER, SENSORS
from support.manual import Shell, manual, script_of
from support.nats import Nats

pytestmark = pytest.mark.usefixtures("boot")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edge")
    with Nats(folder) as nats, Broker(folder, "--log", nats.url) as broker:
        yield broker


@pytest.fixture
def make_depot(shared, tmp_path):
    with Native(tmp_path / "tee") as plane:
        yield lambda **options: Depot(shared, tmp_path, plane, **options)


@pytest.fixture
def depot(make_depot):
    return make_depot()


@pytest.fixture
def grant(depot, monkeypatch):
    """Runs `edge grant` for these steps, and returns what it says."""

    def grant(steps, *flags):
        (depot.path / "p.toml").write_text(tomli_w.dumps({"name": "p", "step": steps}))
        (depot.path / "identity.json").write_text(identity_json(depot.deployment.identity))
        usual = ["--key-file", "owner.key", "--identity", "identity.json", "--out", "new.json"]
        usual += ["--sensor", f"a={SENSORS[0].public.hex()}"]
        return in_process.run("edge", "grant", "p.toml", *usual, *flags).stderr

    monkeypatch.chdir(depot.path)
    return grant


def test_a_full_spool_makes_the_sensor_wait_and_loses_nothing(depot, caplog):
    def send():
        with depot.sensor() as sensor:
            for start in range(0, 300, 10):
                sensor.send(ones(range(start, start + 10)))
            sensor.end()

    caplog.set_level(logging.WARNING)
    with ThreadPoolExecutor(1) as pool, depot.gateway(spool_bytes=4000):
        sending = pool.submit(send)
        wait_until(lambda: "waiting for the gateway: its spool is full" in caplog.text)
        assert not sending.done()
        with depot.collector():
            assert depot.sums(30) == [10] * 30
        sending.result()


def test_a_gateway_cannot_delay_results_unseen_by_stalling_a_sensor(make_depot, monkeypatch):
    """The stalled batch closes no window, and the one that does is sealed only after the stall."""
    depot, deliver, hours = make_depot(output={"deadline": "1h"}), Sensor._deliver, [2]
    clock = SimpleNamespace(time_ns=time.time_ns, monotonic_ns=lambda: -sum(hours) * 3600 * 10**9)
    monkeypatch.setattr("pubsub_edge.sensor.time", clock)
    monkeypatch.setattr(Sensor, "_deliver", lambda sensor: (hours.clear(), deliver(sensor)))
    with depot.gateway(), depot.collector():
        for seconds in (range(5), range(5, 15)):
            with depot.sensor() as sensor:
                sensor.send(ones(seconds))
        assert depot.sums(1) == [10]
    verdict = depot.verify()
    assert verdict.status == 1
    assert "longest 7,200,000 ms" in verdict.stdout
    assert "kept a sensor waiting beyond the deadline: 1" in verdict.stderr


def test_a_sensor_that_crashes_sends_the_same_batch_again(depot, monkeypatch):
    sent = []

    def crash(_, message):
        sent.append(message)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("pubsub_edge.link.Link.deliver", crash)
        with depot.sensor() as sensor, pytest.raises(KeyboardInterrupt):
            sensor.send(ones(range(15)), bookmark="15")
        with pytest.raises(KeyboardInterrupt):
            depot.sensor()
    assert sent == [sent[0]] * 2
    with depot.gateway(), depot.collector(), depot.sensor() as sensor:
        assert sensor.bookmark == "15"
        sensor.send([*ones([15, 16, 3]), {"a": 1}])
        sensor.end()
        assert depot.sums(2) == [10, 7]
    assert sensor.counts == {"readings": 19, "late": 1, "failed": 1}
    assert "19 readings gave 2 results in 1 run, with 2 late or failed." in depot.verify().stdout


def test_readings_that_could_not_be_saved_can_be_sent_again(depot):
    obstacle = depot.path / "sensor/checkpoint.new"
    with depot.gateway(), depot.collector(), depot.sensor() as sensor:
        for start in (0, 15):  # Without a checkpoint, and with one.
            before = sensor.bookmark
            obstacle.mkdir()
            with pytest.raises(OSError, match="checkpoint"):
                sensor.send(ones(range(start, start + 15)), bookmark=str(start))
            obstacle.rmdir()
            assert (sensor.bookmark, sensor.counts["readings"]) == (before, start)
            sensor.send(ones(range(start, start + 15)), bookmark=str(start))
        sensor.end()
        assert depot.sums(3) == [10, 10, 10]


def test_results_go_to_their_group_and_topic(make_depot, shared):
    depot = make_depot(output={"to": "org:insurer", "topic": "holds/sums"})
    insurer = shared.caller("app", "insurer")
    insurer.subscribe(subscription_id="all", start="earliest")
    with depot.gateway(), depot.collector(), depot.sensor() as sensor:
        sensor.send(ones(range(3)))
        sensor.end()
        with closing(insurer.stream(subscription="all")) as stream:
            [result] = stream.take(1)
    assert (result["data"]["sum"], result["topic"]) == (3, "holds/sums")


def test_results_from_before_the_memory_was_lowered_are_still_collected(make_depot):
    depot = make_depot(step={"op": "select", "fields": [f"f{n}" for n in range(40)]})
    blocks = []
    control = depot.site.start(send=blocks.append)
    for batch in depot.site.seal([{"t": 0, "f0": 1}] * 500):
        control.take(batch)
    control.stop()
    assert max(map(len, blocks)) > 2**17 + 2**13
    depot.deployment = replace(depot.deployment, memory_bytes=2**13).granted(OWNER, serial=2)
    with depot.collector(), closing(Link(depot.collector_url, BLOCKS, "the collector")) as link:
        receipts = [Receipt.open(link.deliver(each), OWNER.public, each) for each in blocks]
    assert receipts[-1] == Receipt(END)


def test_a_proxy_that_asks_for_patience_gets_it(monkeypatch):
    answers = (httpx.Response(code, stream=httpx.ByteStream(b"ok")) for code in (408, 429, 200))
    monkeypatch.setattr(httpx.Client, "send", lambda *_, **__: next(answers))
    with closing(Link("http://127.0.0.1", BLOCKS, "the collector")) as link:
        assert link.deliver(b"") == b"ok"


def test_a_sensor_that_is_rolled_back_repeats_no_nonce_and_stops(depot):
    with depot.gateway():
        with depot.sensor() as sensor:
            sensor.send(ones(range(5)))
        shutil.copytree(depot.path / "sensor", depot.path / "old")
        with depot.sensor() as sensor:
            sensor.send(ones(range(5, 9)))
        for state in ("old", "lost"):
            with pytest.raises(PipelineError, match="do not follow"), depot.sensor(state) as sensor:
                sensor.send(ones(range(5, 9)))
    first, again = (BatchHeader.read(depot.site.seal(ones([1, 2]))[0]) for _ in range(2))
    assert first._replace(nonce=b"") == again._replace(nonce=b"")
    assert first.nonce != again.nonce


@pytest.mark.parametrize("value", [0.5, 1e17, "7", True, [1], {}, 2**63, -(2**63) + 1])
def test_a_value_that_is_no_integer_takes_no_reading(depot, value):
    with depot.sensor() as sensor:
        for readings in ([{"t": 9, "a": value}], [*ones(range(9)), {"t": 9, "a": value}]):
            with pytest.raises(PipelineError, match="a: a reading's value is not a 64-bit integer"):
                sensor.send(readings)
        assert not sensor.counts


def test_a_file_that_is_corrected_or_grows_is_sent_once(depot, monkeypatch):
    def send(*lines, header="t,a"):
        (depot.path / "in.csv").write_text("\n".join([header, *lines]))
        return in_process.run(*depot.send_command(), depot.path / "in.csv").stderr

    monkeypatch.setattr("pubsub_cli.edge.send._READINGS_MAX", 2)
    with depot.gateway(), depot.collector():
        assert 'no field "t", which is their time' in send("1,1", header="T,a")
        assert "in.csv, line 5, a: a reading's value is" in send("1,1", "1,2", "1,4", "1,8.5")
        assert "Skipped 2 readings" in send("1,1", "1,2", "1,4", "1,8")
        assert "Skipped 4 readings" in send("1,1", "1,2", "1,4", "1,8", "1,16")
        assert "Sent 1 reading." in send("2,32")
        assert 'Warning: the first readings have no field "a"' in send("11", "12", header="t")
        assert depot.sums(1) == [63]


@pytest.mark.parametrize(
    ("step", "flags", "problem"),
    [
        ({}, ["--sensor", "b=00"], "--sensor b: this is not a public key"),
        ({}, ["--sensor", f"b={SENSORS[0].public.hex()}"], "a name and a key of its own"),
        ({}, ["--sensor", f"b={SENSORS[1].public.hex()}"], "only [time] can put several"),
        ({}, ["--key-file", "sensor.key"], "another owner enrolled this gateway"),
        ({}, ["--identity", "p.toml"], "give the file that `edge enrol` wrote"),
        ({}, ["--out", "depot.json"], "only --memory can change"),
        ({"op": "filter", "where": []}, [], "name their fields with --integer"),
    ],
)
def test_a_grant_that_could_not_work_is_refused(depot, grant, step, flags, problem):
    assert problem in grant([step or {"op": "select", "fields": "a"}], *flags)
    assert not (depot.path / "new.json").exists()


def test_a_quiet_pipe_closes_its_window_by_the_clock(make_depot):
    depot = make_depot(step=STEP | {"window": "100ms"}, idle="1ms")
    command = [*COMMAND, *depot.send_command()]
    with ExitStack() as stack:
        for service in (depot.gateway(), depot.collector()):
            stack.enter_context(service)
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        sensor = stack.enter_context(subprocess.Popen(command, **pipes))
        print(json.dumps({"t": 0, "a": 5}), file=sensor.stdin, flush=True)
        assert depot.sums(1) == [5]
        print(json.dumps({"t": 1, "a": 0.5}), file=sensor.stdin, flush=True)
        assert sensor.wait(WAIT_S) == 1
        assert "not a 64-bit integer" in sensor.stderr.read()


@pytest.mark.parametrize("is_key_forgotten", [False, True])
def test_a_collector_that_crashes_publishes_once(depot, monkeypatch, is_key_forgotten):
    send = sender.Sender.send

    def send_and_crash(*arguments):
        send(*arguments)
        raise OSError("the crash")

    with depot.gateway(), depot.sensor() as sensor:
        with monkeypatch.context() as patch, depot.collector() as collector:
            patch.setattr(sender.Sender, "send", send_and_crash)
            sensor.send(ones(range(25)))
            assert str(collector.exception(WAIT_S)) == "the crash"
        if is_key_forgotten:
            monkeypatch.setattr(committer, "KEY_TRUSTED_NS", 0)
        with depot.collector():
            sensor.end()
            assert depot.sums(3) == [10, 10, 5]
    assert depot.verify().status == 0


def test_a_rejected_run_publishes_nothing_and_the_next_makes_up_for_it(depot, monkeypatch):
    batch_after = Spool.batch_after
    with depot.collector(), depot.sensor() as sensor:
        with monkeypatch.context() as patch, depot.gateway() as gateway:
            patch.setattr(Spool, "batch_after", lambda *a: batch_after(*a[:2], max(1, a[2])))
            sensor.send(ones(range(5)))
            sensor.send(ones(range(5, 25)))
            assert "it dropped batches of s0 before number 2" in str(gateway.exception(WAIT_S))
        with depot.gateway():
            sensor.end()
            assert depot.sums(3) == [10, 10, 5]
    verdict = depot.verify()
    assert verdict.status == 1
    assert "run 1, block 1: it dropped batches of s0" in verdict.stderr
    assert "complete, to the end of the input" in verdict.stdout


def test_strangers_are_turned_away(depot):
    [batch, *_] = depot.site.seal(ones(range(5)))
    forged = SENSORS[1].signed(batch, depot.deployment.digest)
    with depot.gateway(), depot.collector(), httpx.Client() as client:
        for url in (depot.url + BATCHES, depot.collector_url + BLOCKS, depot.url):
            for message in (b"", b"\2" * 300, batch, forged):
                assert client.post(url, content=message).status_code == 400
        with depot.sensor() as sensor:
            sensor.send(ones(range(3)))
            sensor.end()
        assert depot.sums(1) == [3]


@pytest.mark.parametrize(("keys", "is_for_block"), [(SENSORS[0], True), (OWNER, False)])
def test_a_forged_or_replayed_receipt_is_not_believed(depot, keys, is_for_block):
    def answer(block):
        return Receipt(2**62).signed(keys, block if is_for_block else b"another")

    with listening(depot.collector_address, BLOCKS, 2**20, answer), depot.gateway() as gateway:
        assert "receipt is not signed" in str(gateway.exception(WAIT_S))


def test_files_of_another_deployment_or_release_are_refused(depot, make_depot):
    with depot.gateway(), depot.sensor() as sensor:
        sensor.end()
        with pytest.raises(PipelineError, match="no other gateway"):
            Spool(depot.path / "gateway", depot.deployment, 1)
    other = make_depot(lateness="1s")
    with pytest.raises(PipelineError, match="of another deployment"):
        other.sensor()
    with pytest.raises(PipelineError, match="of another deployment"):
        Spool(depot.path / "gateway", other.deployment, 1)
    reordered = json.dumps(json.loads(depot.file.read_text()), sort_keys=True)
    damaged = [(text, "edited, damaged") for text in (reordered, '{"format": null}', "[]", "")]
    for text, problem in [('{"format": 2}', "reads format 1"), *damaged]:
        depot.file.write_text(text)
        with pytest.raises(PipelineError, match=problem):
            Deployment.load(depot.file)


def test_the_manuals_example(tmp_path):
    broker, gateway, collector = free_ports(3)
    script = script_of(manual("edge"))
    script = script.replace(":7401", f":{gateway}").replace(":7402", f":{collector}")
    with Shell(tmp_path, broker) as shell:
        assert shell.run(script)[-1] == "The results are complete, to the end of the input."
