"""The client's side of a CAS, against stand-ins for it and for `scone`, written from their docs."""

import json
import os
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pubsub_proxy.identity import authority
from pubsub_sgx import AttestationError, CasAttestation, Client, UnavailableError
from support import in_process
from support.broker import Broker

pytestmark = pytest.mark.processes

KEY = "4sEYzZ"
SCONE = """#!/bin/sh
here=$(dirname "$0")
echo "$*" >> "$here/calls"
if test -e "$here/refuse-$2"; then echo "it does not match" >&2; exit 1; fi
case $2 in
    show-certificate) cat "$here/shown.pem";;
    verify) echo 5e55;;
esac
"""


class Values(BaseHTTPRequestHandler):
    def do_GET(self):
        is_known = self.path == "/v1/values/session=acme/broker,secret=server-ca"
        self.send_response(200 if is_known else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"kind": "x509", "value": self.server.value}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("scone")) as running:
        yield running


@pytest.fixture
def cas(broker, tmp_path, monkeypatch):
    root = authority.new_authority("CAS", time.time())
    (tmp_path / "cas.pem").write_bytes(authority.sign_server(root, ["cas"], time.time(), 600).pem())
    (tmp_path / "shown.pem").write_bytes(root.public_pem())
    (tmp_path / "scone").write_text(SCONE)
    (tmp_path / "scone").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cas.pem")
    with HTTPServer(("127.0.0.1", 0), Values) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.value, server.address = broker.ca.read_text(), f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def attest(*flags):
    return in_process.run("attest", *flags)


def whoami(broker, cas, session="acme/broker", **more):
    expected = CasAttestation(cas.address, KEY, session, **(more or {"session_file": "any.yml"}))
    # The CA that is given counts for nothing: only the one from the CAS does.
    with Client(
        broker.url, ca=broker.ca, cert=broker.issue("ann", "acme"), attest=expected
    ) as client:
        return client.whoami()["name"]


def test_the_ca_comes_from_a_cas_that_scone_has_attested(broker, cas, tmp_path):
    file = tmp_path / "session.yml"
    assert whoami(broker, cas, session_file=file, accept_tcb=["SWHardeningNeeded"]) == "ann"
    assert (tmp_path / "calls").read_text().splitlines() == [
        f"cas attest -c {KEY} --accept-sw-hardening-needed {cas.address}",
        f"session verify --cas {cas.address} --name acme/broker {file}",
        f"cas show-certificate {cas.address}",
    ]


def test_the_command_saves_that_ca(broker, cas, tmp_path):
    flags = "--cas", cas.address, "--cas-key", KEY, "--cas-session", "acme/broker"
    assert "ca_key" in attest("--url", broker.url, *flags).stderr
    flags += "--cas-session-file", "session.yml"
    result = attest("--url", broker.url, *flags, "--save", tmp_path / "ca.pem")
    ca_key = json.loads(result.stdout)["ca_key"]
    assert whoami(broker, cas, ca_key=ca_key) == "ann"
    with pytest.raises(AttestationError, match="not the session that was attested"):
        whoami(broker, cas, ca_key="0" * 64)
    assert (tmp_path / "ca.pem").read_text() == broker.ca.read_text()
    assert "key hash" in attest("--url", broker.url, *flags[:2]).stderr


@pytest.mark.parametrize("step", ["attest", "verify"])
def test_a_refusal_by_scone_is_final(broker, cas, tmp_path, step):
    (tmp_path / f"refuse-{step}").touch()
    with pytest.raises(AttestationError, match=f"{step}` failed .*does not match"):
        whoami(broker, cas, session_file="session.yml")


def test_a_cas_with_another_certificate_than_the_attested_one(broker, cas, tmp_path):
    (tmp_path / "shown.pem").write_bytes(authority.new_authority("CAS", time.time()).public_pem())
    with pytest.raises(UnavailableError, match="not trusted"):
        whoami(broker, cas)


def test_a_broker_that_the_session_does_not_vouch_for(broker, cas):
    with pytest.raises(AttestationError, match="no such session"):
        whoami(broker, cas, "acme/other")
    with pytest.raises(AttestationError, match="admits debug enclaves"):
        whoami(broker, cas, "acme/broker-debug")
    cas.value = authority.new_authority("Another", time.time()).public_pem().decode()
    with pytest.raises(AttestationError, match="not one that was attested"):
        whoami(broker, cas)


def test_without_scones_command_nothing_is_trusted(broker, cas, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(AttestationError, match="put SCONE's command on PATH"):
        whoami(broker, cas)
