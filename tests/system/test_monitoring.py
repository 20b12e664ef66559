"""/metrics, and logs as JSON."""

import json
import os
import re
import shutil
import signal
import socket
import time
from importlib import metadata

import pytest
from cryptography import x509

from pubsub_proxy.keys.folder import Folder
from support.broker import Broker, problem, wait_until
from support.cases import rule
from support.companies import certify, pem
from support.manual import manual
from support.metrics import Scrape
from support.sse import EventStream
from system.surface import metrics


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("monitoring"), "--json-logs") as running:
        yield running


@pytest.fixture
def scrape(broker):
    operator = broker.caller("prometheus", "ops", roles=["operator"])
    yield lambda: Scrape(operator)
    operator.close()


@pytest.fixture
def desk(broker, scrape, request):
    caller = broker.caller("secret-name", f"secret-{request.node.name[5:30]}")
    yield caller
    caller.close()
    wait_until(lambda: scrape().total("streams") == 0)


def test_counts_are_exact_and_name_no_tenant(broker, desk, scrape):
    before = scrape()
    desk.subscribe([rule("secret", "ge", 2)], "secret-id")
    desk.grant("secret-policy", group="secret-group")
    streams = [desk.stream(), EventStream(desk), desk.stream(consumer="secret-consumer")]
    desk.stream(consumer="secret-consumer", standby=True)
    for _ in range(2):
        desk.publish([{"secret": n} for n in range(5)], headers={"Idempotency-Key": "secret"})
    for stream in streams:
        stream.take(3)
    problem(desk.http.post("/v1/events", content="secret"), 400)
    for path in ("/v1/subscriptions/secret", "/v1/secret", "/secret/x", "/console/secret"):
        problem(desk.http.get(path), 404)
    problem(desk.http.get("/metrics"), 403, "missing_role")
    streams[0].websocket.send("secret")
    streams[0].close_code()

    after = scrape()

    def grew(name, **labels):
        return after.total(name, **labels) - sum(s.value for s in before.series(name, **labels))

    assert (grew("published_events_total"), grew("delivered_events_total")) == (5, 9)
    assert grew("published_bytes_total") == len("\n".join(['{"secret":0}'] * 5))
    assert (
        grew("publish_duration_seconds_count")
        == grew("http_requests_total", route="/v1/events", status="200")
        == 2
    )
    assert grew("http_requests_total", route="/v1/events", status="400", code="invalid_json") == 1
    assert grew("http_requests_total", route="/v1/subscriptions", code="not_found") == 1
    assert grew("http_requests_total", route="other") == 2
    assert (grew("streams", state="live"), grew("streams", state="standby")) == (2, 1)
    assert grew("closed_streams_total", reason="bad_frame") == 1
    assert (grew("subscriptions"), grew("policies"), grew("log_records_total")) == (1, 1, 3)
    assert min(grew("log_bytes"), grew("connections"), grew("matcher_busy_seconds_total")) > 0
    assert grew("log_commit_seconds_total") > 0
    assert after.total("matcher_partitions", matcher="matcher-0") == 256
    assert "secret" not in after.text + broker.output


def test_lag_tells_a_slow_reader_from_slow_matching(broker, desk, scrape):
    def lags():
        now = scrape()
        return now.total("matching_lag_seconds"), now.total("stream_lag_seconds")

    desk.subscribe([rule("n", "ge", 0)])
    paused, started_s = desk.stream(), time.time()
    for _ in range(10):
        desk.publish([{"n": 0, "bulk": "x" * 100_000}] * 20)
    wait_until(lambda: lags()[0] == 0)
    assert 0 < lags()[1] < time.time() - started_s
    assert scrape().total("streams", state="catching_up") == 1
    paused.take(200)
    wait_until(lambda: lags() == (0, 0))

    matcher = broker.matcher_pids()["matcher-0"]
    os.kill(matcher, signal.SIGSTOP)
    try:
        started_s = time.time()
        desk.publish({"n": 1})
        assert 0 < lags()[0] <= lags()[0] < time.time() - started_s
    finally:
        os.kill(matcher, signal.SIGCONT)
    assert paused.data(1) == [{"n": 1}]
    assert lags() == (0, 0)


def test_certificates_space_and_restarts_show_without_a_partners_name(tmp_path):
    soon, later = (certify(f"O=secret-{s}", ca=True, for_s=s) for s in (7200, 9000))
    entry = {"ca": pem(later, soon), "orgs": ["secret"], "roles": ["subscribe"]}
    with Broker(tmp_path, "--client-cas", json.dumps([entry])) as broker:
        operator = broker.caller("prometheus", "ops", roles=["operator"])
        wait_until(lambda: Scrape(operator).series("log_free_bytes"))
        first, folder = Scrape(operator), Folder(broker.dir)
        files = {"server": folder.keys / "server.pem", "ca": broker.ca, "link": folder.link_proxy}
        wanted = {name: x509.load_pem_x509_certificate(f.read_bytes()) for name, f in files.items()}
        ends = first.series("certificate_expiry_timestamp_seconds")
        assert {each.labels["certificate"]: each.value for each in ends} == {
            name: certificate.not_valid_after_utc.timestamp()
            for name, certificate in {**wanted, "client_cas[0]": soon.certificate}.items()
        }
        assert "secret" not in first.text
        assert first.total("build_info", version=metadata.version("pubsub-sgx")) == 1
        assert 0 < first.total("log_free_bytes") < shutil.disk_usage(tmp_path).total

        wait_until(lambda: Scrape(operator).total("matcher_up"))
        os.kill(broker.matcher_pids()["matcher-0"], signal.SIGKILL)
        before = first.total("matcher_disconnects_total")
        wait_until(lambda: Scrape(operator).total("matcher_disconnects_total") > before)


def test_the_manual_lists_every_metric_and_no_other(scrape):
    served = set(re.findall(r"^# TYPE pubsub_sgx_(\w+)", scrape().text, re.MULTILINE))
    page = manual("monitoring")
    listed = set(metrics())
    assert listed == served | {"report_age_seconds", "worker_restarts_total"}
    assert set(re.findall(r"pubsub_sgx_(\w+?)(?:_bucket)?\b", page)) <= listed


def test_every_line_of_the_proxy_and_its_matchers_is_json(broker):
    operator = broker.caller("ann", "ops", roles=["operator"])
    [matcher] = operator.ok("GET", "/v1/cluster")["matchers"]
    with socket.create_connection(("127.0.0.1", int(matcher["address"].split(":")[1]))) as wire:
        wire.sendall(b"this is not TLS")
        wait_until(lambda: "dropped a connection" in broker.output)
    lines = {line["template"]: line for line in map(json.loads, broker.output.splitlines())}
    started, dropped = lines["%s started as process %d"], lines["dropped a connection: %s"]
    assert (started["level"], started["pid"]) == ("info", broker.process.pid)
    assert started["message"] == f"matcher-0 started as process {dropped['pid']}"
    assert (dropped["level"], dropped["logger"]) == ("warning", "pubsub_matcher.server")
