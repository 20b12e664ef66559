"""Certificates that change under a running broker."""

import ssl
import time
from contextlib import closing
from http.client import HTTPSConnection

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from pubsub_proxy.base.files import write_file
from pubsub_proxy.identity import authority
from pubsub_proxy.identity.authority import Certified
from pubsub_proxy.keys.folder import Folder
from support.broker import Broker, lone_matcher, refused_stream, run_command, wait_until

DAY_S = 86400


def served(broker):
    pem = ssl.get_server_certificate(("127.0.0.1", broker.port))
    return x509.load_pem_x509_certificate(pem.encode())


def is_admitted(broker, certificate):
    """On a new connection, which trusts ca.pem as it now is."""
    try:
        return broker.caller_with(certificate).http.get("/v1/whoami").is_success
    except httpx.TransportError:
        return False


def test_the_servers_certificate_is_renewed_without_a_restart(broker):
    desk, folder, first = broker.caller("desk", "acme"), Folder(broker.dir), served(broker)
    desk.subscribe()
    stream = desk.stream()
    ca = Certified.from_pem(folder.authority.read_bytes())
    names = ["localhost", "127.0.0.1", "::1"]
    write_file(folder.server, authority.sign_server(ca, names, time.time(), 9 * DAY_S).pem())
    wait_until(lambda: served(broker) != first)
    assert served(broker).not_valid_after_utc >= first.not_valid_after_utc
    broker.caller("desk", "acme").publish({"n": 1})
    assert stream.data(1) == [{"n": 1}]


def test_a_ca_is_rolled_over_with_both_trusted_for_a_while(broker):
    def ca(*arguments):
        return run_command("ca", *arguments, "--dir", broker.dir)

    old, old_issuer = broker.issue("old", "acme"), served(broker).issuer
    assert "--stage` first" in ca("rotate").stderr
    assert ca("rotate", "--stage").returncode == ca("rotate", "--stage").returncode == 0
    assert len(x509.load_pem_x509_certificates(broker.ca.read_bytes())) == 2
    assert served(broker).issuer == old_issuer

    assert ca("rotate").returncode == 0
    new = broker.issue("new", "acme")
    wait_until(lambda: served(broker).issuer != old_issuer)
    assert [is_admitted(broker, each) for each in (old, new)] == [True, True]

    with closing(
        HTTPSConnection("localhost", broker.port, context=broker.caller_with(old).tls)
    ) as kept:

        def whoami():
            kept.request("GET", "/v1/whoami")
            return kept.getresponse().read().decode()

        assert '"old"' in whoami()
        assert ca("drop-old").returncode == 0
        wait_until(lambda: "no longer trusted" in whoami())
    assert [is_admitted(broker, each) for each in (old, new)] == [False, True]


def rsa_server(ca):
    key = rsa.generate_private_key(65537, 2048)
    like = authority.sign_server(ca, ["localhost"], time.time(), DAY_S).certificate
    dates = like.not_valid_before_utc, like.not_valid_after_utc
    names = authority.alternative_names(["localhost"])
    builder = x509.CertificateBuilder(like.issuer, like.subject, key.public_key(), 7, *dates)
    certificate = builder.add_extension(names, False).sign(ca.key, hashes.SHA256())
    return certificate, certificate.public_bytes(serialization.Encoding.PEM) + authority.key_pem(
        key
    )


def test_users_bring_their_own_and_replace_it(tmp_path):
    ca, own = authority.new_authority("Their CA", time.time()), tmp_path / "own.pem"
    first = authority.sign_server(ca, ["localhost"], time.time(), DAY_S)
    own.write_bytes(first.pem())
    with Broker(tmp_path, "--server-cert", own) as broker:
        assert served(broker) == first.certificate
        second, pem = rsa_server(ca)
        own.write_bytes(pem[:-100])
        wait_until(lambda: "keeping the certificates in use" in broker.output)
        assert served(broker) == first.certificate
        own.write_bytes(b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"))
        wait_until(lambda: served(broker) == second)
        # Serving with it gives its CA no say in who the clients are.
        theirs = authority.sign_client(
            ca, x509.Name.from_rfc4514_string("CN=a,O=b"), time.time(), 60
        )
        (tmp_path / "theirs.pem").write_bytes(theirs.pem())
        for credential, status in ((broker.issue("a", "b"), 200), (tmp_path / "theirs.pem", None)):
            caller = broker.caller_with(credential)
            caller.tls.load_verify_locations(cadata=ca.public_pem().decode())
            caller.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if status:
                caller.ok("GET", "/v1/whoami")
            else:
                with pytest.raises(httpx.TransportError):
                    caller.http.get("/v1/whoami")


def test_new_keys_for_the_link_shut_out_a_matcher_with_the_old(tmp_path):
    with lone_matcher(tmp_path / "broker") as (_, old):
        assert run_command("ca", "new-link", "--dir", tmp_path / "broker").returncode == 0
        with (
            lone_matcher(tmp_path / "broker") as (_, new),
            Broker(tmp_path, "--matcher-addresses", f"{old},{new}", command="proxy") as broker,
        ):
            cluster = broker.caller("op", "ops", roles=["operator"]).ok("GET", "/v1/cluster")
            assert [each["name"] for each in cluster["matchers"] if each["connected"]] == [new]


def test_an_old_log_key_makes_no_ticket(broker):
    ann = broker.caller("ann", "acme")
    old = ann.ok("POST", "/v1/tickets")["ticket"]
    broker.caller_with(None).stream(ticket=old)
    assert run_command("log", "rotate", "--dir", broker.dir).returncode == 0
    wait_until(lambda: "sealing with log key 2" in broker.output)
    assert "not one of this" in refused_stream(broker.caller_with(None), 401, ticket=old)["detail"]
    broker.caller_with(None).stream(ticket=ann.ok("POST", "/v1/tickets")["ticket"])
