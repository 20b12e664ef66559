import subprocess
import sys

import pytest
from click.testing import CliRunner

from pubsub_cli.main import cli
from pubsub_loadgen.goreplay import records
from pubsub_loadgen.workloads import generate
from support.broker import WAIT_S
from support.tools import tool


def test_records_are_timed_by_the_rate_and_measured_in_bytes():
    first, last = records([b"{}", b"{}", '{"é":1}'.encode()], batch=2, events_per_s=4)
    assert first.startswith(b"1 000000000000000000000000 0 0\nPOST /v1/events HTTP/1.1\r\n")
    assert last.startswith(b"1 000000000000000000000002 500000000 0\n")
    assert last.endswith('Content-Length: 8\r\n\r\n{"é":1}\n🐵🙈🙉\n'.encode())


@pytest.mark.processes
def test_what_goreplay_replays_reaches_a_subscriber(broker, tmp_path):
    recording = str(tmp_path / "fleet.gor")
    flags = ["--subscriptions", "10", "--events", "200", "--batch", "7", "--rate", "2000"]
    assert CliRunner().invoke(cli, ["bench", "goreplay", recording, *flags]).exit_code == 0
    publisher, subscriber = broker.caller("ops", "acme"), broker.caller("desk", "globex")
    publisher.grant("all", group="org:globex")
    subscriber.subscribe()
    stream = subscriber.stream()

    command = [
        *(tool("gor"), "--input-file", recording, "--exit-after", f"{WAIT_S}s"),
        *("--output-http", f"https://127.0.0.1:{broker.port}", "--output-http-workers", "1"),
        *("--http-set-header", f"Authorization: Bearer {broker.issue('gor', 'acme', token=True)}"),
    ]
    if sys.platform == "darwin":
        command.append("--output-http-skip-verify")  # There, Go does not read SSL_CERT_FILE.
    with subprocess.Popen(command, env={"SSL_CERT_FILE": str(broker.ca)}) as replaying:
        try:
            arrived = stream.data(200)
        finally:
            replaying.terminate()

    assert arrived == generate("fleet", subscriptions=10, events=200)[1]
    assert stream.until(publisher.publish({"last": True})["cursor"]) == []
