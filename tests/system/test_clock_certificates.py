"""Certificates, keys and credentials that were dated by a wrong clock."""

import ssl
import time

import pytest
from cryptography import x509

from pubsub_proxy.base.files import write_file
from pubsub_proxy.keys.folder import Folder
from support.broker import Broker, problem, refused_stream, run_command, wait_until
from support.clock import DAY_S, YEAR_S, Clock
from support.companies import certify


@pytest.fixture(scope="module")
def clock(tmp_path_factory):
    return Clock(tmp_path_factory.mktemp("clock"))


@pytest.fixture(scope="module")
def running(clock, tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("running"), env=clock.env) as broker:
        yield broker


def served(broker):
    pem = ssl.get_server_certificate(("127.0.0.1", broker.port))
    return x509.load_pem_x509_certificate(pem.encode())


def is_valid(certificate):
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return start.timestamp() <= time.time() < end.timestamp()


def delivers(broker):
    desk = broker.caller("desk", "acme")
    desk.subscribe()
    stream = desk.stream()
    desk.publish({"n": 1})
    return stream.data(1) == [{"n": 1}]


def test_a_running_proxy_replaces_a_certificate_that_it_dated_ahead(running, clock):
    with clock.shifted(YEAR_S):
        wait_until(lambda: not is_valid(served(running)))
    wait_until(lambda: is_valid(served(running)))
    running.caller("desk", "acme").ok("GET", "/v1/whoami")
    assert "renewing the server's certificate: it is not valid until" in running.output


def test_a_ticket_that_was_dated_ahead_does_not_last_until_then(running, clock):
    desk = running.caller("desk", "acme", valid_for_s=YEAR_S)
    with clock.shifted(DAY_S):
        ticket = desk.ok("POST", "/v1/tickets")["ticket"]
    refusal = refused_stream(running.caller_with(None), 401, "invalid_ticket", ticket=ticket)
    assert "dated in the future" in refusal["detail"]


@pytest.mark.parametrize("kind", ["certificate", "token"])
@pytest.mark.parametrize(
    ("offset_s", "code"), [(YEAR_S, "invalid_credential"), (-YEAR_S, "credential_expired")]
)
def test_a_credential_from_a_wrong_clock_is_refused_with_the_brokers_time(
    running, tmp_path, kind, offset_s, code
):
    issuers_clock, flags = Clock(tmp_path), ["--token"] if kind == "token" else []
    issuers_clock.set(offset_s)
    command = "issue", "truck", "--org", "acme", "--dir", running.dir, *flags
    issued = run_command(*command, **issuers_clock.env).stdout.strip()
    caller = running.caller_with(issued if flags else running.dir / issued)
    refusal = problem(caller.http.get("/v1/whoami"), 401, code)
    assert f"the broker's clock says {time.gmtime().tm_year}-" in refusal["detail"]


def test_a_proxy_says_that_a_ca_is_not_valid_yet(running):
    trusted = running.ca.read_bytes()
    early = certify("CN=Early", ca=True, age_s=-YEAR_S, for_s=2 * YEAR_S)
    write_file(running.ca, trusted + early.public_pem())
    wait_until(lambda: "a CA in ca.pem is not valid until" in running.output)
    write_file(running.ca, trusted)


@pytest.mark.parametrize("offset_s", [YEAR_S, -50 * YEAR_S])
def test_a_folder_that_was_made_under_a_wrong_clock_works_once_it_is_right(tmp_path, offset_s):
    broker, clock = Broker(tmp_path), Clock(tmp_path)
    clock.set(offset_s)
    assert run_command("init", "--dir", broker.dir, **clock.env).returncode == 0
    handed_out = Folder(broker.dir).ca.read_bytes()
    with broker:
        assert delivers(broker)
    assert broker.ca.read_bytes() == handed_out
