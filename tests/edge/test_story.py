"""From sensors' files to a partner, by the real commands, on JetStream and through crashes.

With `--optee`, the data plane is the trusted application, and each start is a boot.
"""

import os
import shlex
import signal
import struct
import subprocess
from contextlib import ExitStack, suppress

import pytest

from pubsub_edge import Sensor
from pubsub_pipelines import Pipeline
from support import in_process
from support.broker import COMMAND, WAIT_S, Broker, free_ports
from support.cases import rule
from support.edge import EDGE
from support.nats import Nats

DEFINITION = """
name = "holds"
time = { field = "at", unit = "s" }

[[step]]
op = "filter"
where = [{ key = "temp", op = "lt", val = 9_000_000_000 }]

[[step]]
op = "reduce"
by = "hold"
window = "10s"
fields = { n = "count()", mean = "mean(temp)", median = "median(temp)" }
"""
TEMP = 7_123_456_789


def readings(hold, seconds):
    return [{"at": at, "hold": hold, "temp": TEMP + at * at % 17} for at in seconds]


def edge(*arguments, stdin=b""):
    result = in_process.run("edge", *arguments, stdin=stdin)
    assert result.status == 0, result.stderr
    return result.stdout.strip()


def files_that_show(numbers, folder):
    forms = {
        form
        for n in numbers
        for form in (b"%d" % n, struct.pack("<q", int(n)), struct.pack("<d", n))
    }
    stored = {}
    for path in folder.rglob("*"):
        with suppress(OSError):  # A folder, a socket, or a file that its server has just replaced.
            stored[str(path.relative_to(folder))] = path.read_bytes()
    assert {"ship/spool", "cloud/audit", "gateway.log", "broker.stderr"} <= stored.keys()
    assert any(name.endswith(".blk") for name in stored)
    return [name for name, content in stored.items() if any(form in content for form in forms)]


@pytest.fixture
def broker(tmp_path):
    with Nats(tmp_path) as nats, Broker(tmp_path, "--log", nats.url) as running:
        yield running


@pytest.fixture
def start(tmp_path):
    """Starts a service, in a process group with the emulator that it may run."""

    def kill(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def start(*arguments):
        command = [*COMMAND, "edge", *map(str, arguments)]
        with (tmp_path / f"{arguments[0]}.log").open("a") as log:
            process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, process_group=0
            )
        stack.enter_context(process)
        stack.callback(kill, process)
        process.crash = lambda: (kill(process), process.wait())
        return process

    with ExitStack() as stack:
        yield start


@pytest.mark.usefixtures("boot")
@pytest.mark.timeout(900)
def test_a_ships_readings_reach_a_partner_once(request, broker, start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plane = ["--native", "tee"]
    if request.config.getoption("--optee"):
        plane = ["--relay", shlex.join([str(EDGE / "optee/emulate"), str(tmp_path / "tee")])]
    (tmp_path / "holds.toml").write_text(DEFINITION)
    owner, fore, aft = (edge("key", f"{name}.key") for name in ("owner", "fore", "aft"))
    (tmp_path / "identity.json").write_text(edge("enrol", owner, *plane))
    grant = ["grant", "holds.toml", "--key-file", "owner.key", "--identity", "identity.json"]
    grant += ["--sensor", f"fore={fore}", "--sensor", f"aft={aft}", "--text", "hold"]
    edge(*grant, "--out", "ship.json", "--memory", "2")

    holds = [rule("pipeline", "eq", "holds")]
    broker.caller("desk", "line").grant("shared", group="org:insurer", filter=holds)
    partner = broker.caller("app", "insurer")
    partner.subscribe(holds, "holds", start="earliest")
    broker.caller("app", "rival").subscribe(holds, "holds", start="earliest")
    stream = partner.stream(subscription="holds")

    ship, cloud = (f"127.0.0.1:{port}" for port in free_ports(2))
    gateway_command = ["gateway", "ship.json", "--listen", ship, "--state", "ship", *plane]
    gateway_command += ["--collector", f"http://{cloud}"]
    collect = ["collect", "ship.json", "--key-file", "owner.key", "--listen", cloud]
    collect += ["--state", "cloud", "--url", broker.url, "--ca", broker.ca]
    collect += ["--cert", broker.issue("collector", "line")]

    def send(hold, seconds, *flags):
        lines = (",".join(map(str, each.values())) for each in readings(hold, seconds))
        (tmp_path / "readings.csv").write_text("\n".join(["at,hold,temp", *lines]))
        flags += "--key-file", f"{hold}.key", "--state", hold, "--gateway", f"http://{ship}"
        edge("send", "ship.json", "readings.csv", *flags)

    def verify(*flags):
        flags += "--key-file", "owner.key", "--audit", "cloud/audit"
        return in_process.run("edge", "verify", "ship.json", *flags)

    gateway, collector = start(*gateway_command), start(*collect)
    assert gateway.stdout.readline() == f"The gateway is at http://{ship}\n"
    assert collector.stdout.readline() == f"The collector is at http://{cloud}\n"
    send("fore", range(45))
    send("fore", range(45))  # The same file again adds nothing.
    send("aft", range(25))
    got = stream.data(4)
    stream.close()
    assert "The next are waiting for aft, unless" in verify().stdout

    # The collector crashes, the gateway loses power in mid-window, and then the broker crashes.
    collector.crash()
    send("aft", range(25, 35))
    gateway.crash()
    assert files_that_show(range(TEMP, TEMP + 17), tmp_path) == ["readings.csv"]
    edge(*grant, "--out", "ship.json", "--memory", "4")
    gateway, collector = start(*gateway_command), start(*collect)
    assert collector.stdout.readline()
    broker.kill()
    assert gateway.stdout.readline()
    send("fore", range(45, 60), "--end")
    with Sensor("ship.json", key_file="aft.key", gateway=f"http://{ship}", state="aft") as sensor:
        sensor.send(readings("aft", range(35, 60)))
        sensor.end()
    broker.start()

    partner = broker.caller("app", "insurer")
    stream = partner.stream(subscription="holds")
    everything = stream.data(12)
    for service in (gateway, collector):
        service.terminate()
    assert [service.wait(4 * WAIT_S) for service in (gateway, collector)] == [0, 0]
    broker.caller("desk", "line").publish({"pipeline": "holds", "is": "the end"})
    assert stream.data(1) == [{"pipeline": "holds", "is": "the end"}]
    rival = broker.caller("app", "rival")
    rival.publish({"pipeline": "holds", "is": "its own"})
    assert rival.stream(subscription="holds").data(1) == [{"pipeline": "holds", "is": "its own"}]
    both = [each for at in range(60) for hold in ("aft", "fore") for each in readings(hold, [at])]
    expected = [r | {"pipeline": "holds"} for r in Pipeline.load("holds.toml").run(both)]
    assert everything[:4] == got
    assert sorted(everything, key=lambda r: (r["window_start"], r["hold"])) == expected

    verdict = verify()
    assert verdict.status == 0, verdict.stderr
    assert "120 readings gave 12 results in 2 runs, with 0 late or failed." in verdict.stdout
    assert "The results are complete, to the end of the input." in verdict.stdout
    assert "may lack their last records: 1." in verdict.stdout
    assert "results that missed the deadline: " in verify("--deadline", "1ms").stderr

    numbers = [each["temp"] for each in both] + [r[n] for r in expected for n in ("mean", "median")]
    assert files_that_show(numbers, tmp_path) == ["readings.csv"]
