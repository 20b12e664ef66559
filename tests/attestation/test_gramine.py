"""Clients attest a proxy, and a proxy its matchers: real processes and TLS, made-up quotes."""

import asyncio
import json
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest
from click.testing import CliRunner

from pubsub_cli import attest
from pubsub_proxy.keys.folder import Folder
from pubsub_sgx import AsyncClient, Attestation, AttestationError, Client, join, renew
from support import in_process, quotes
from support.broker import Broker, first_line, lone_matcher, problem, run_command, wait_until
from support.cases import ROOT
from support.pccs import running_pccs, self_signed
from support.taps import Tap
from support.tools import tool

pytestmark = [pytest.mark.processes, pytest.mark.usefixtures("our_root")]

QUOTING = str(ROOT / "tests/support/quoting.py")
PROXY, MATCHER = "11" * 32, "22" * 32


@contextmanager
def quoting_matcher(folder, mrenclave=MATCHER, **variables):
    keys = "--ca", folder.link_trust, "--cert", folder.link_matcher
    flags = *keys, "--port", "0", "--runtime", "gramine", "--require-enclave"
    command = [tool("pypy3"), QUOTING, mrenclave, sys.executable, "-m", "pubsub_matcher", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as process:
        try:
            yield re.search(r"on (\S+) \(PyPy", first_line(process))[1]
        finally:
            process.kill()


def vault_in(place):
    folder = Folder(place / "broker")
    folder.fill()
    collateral = json.dumps(str(quotes.collateral_file(place)))
    config = f'require_enclave = true\nmatcher_mrenclave = ["{MATCHER}"]\ncollateral = {collateral}'
    folder.config.write_text(config)
    return folder


def digest_of(path):
    return CliRunner().invoke(attest.digest, ["--dir", str(path)]).output.strip()


def quoting_proxy(place, *matchers, mrenclave=PROXY, **variables):
    flags = "--runtime", "gramine", "--matcher-addresses", ",".join(matchers)
    under = [sys.executable, QUOTING, mrenclave]
    return Broker(place, *flags, command="proxy", under=under, env=variables)


@pytest.fixture(scope="module")
def enclave(tmp_path_factory):
    place = tmp_path_factory.mktemp("enclave")
    with quoting_matcher(vault_in(place)) as matcher, quoting_proxy(place, matcher) as broker:
        broker.expected = Attestation(
            PROXY, digest_of(broker.dir), collateral=place / "collateral.json"
        )
        broker.matcher = matcher
        yield broker


def client_of(broker, expected, url=None, kind=Client):
    cert = broker.issue("ann", "acme")
    return kind(url or broker.url, ca=broker.ca, cert=cert, attest=expected, retry_for_s=20)


def refusal(client):
    with client:
        with pytest.raises(AttestationError) as caught:
            client.publish({"secret": 1})
        with pytest.raises(AttestationError) as again, client.stream():
            pass
    assert (caught.value.stored, caught.value.in_doubt) == (0, 0)
    assert again.value.code == caught.value.code
    return caught.value.code


def test_events_pass_through_an_attested_proxy_and_matcher(enclave):
    with client_of(enclave, enclave.expected) as client:
        subscription = client.create_subscription([])["id"]
        client.publish({"n": 1})
        with client.stream(subscription) as stream:
            assert next(iter(stream)).data == {"n": 1}
        assert client.attestation()["mrenclave"] == PROXY

    async def read():
        client = client_of(enclave, enclave.expected, kind=AsyncClient)
        async with client, client.stream(subscription) as stream:
            return (await anext(aiter(stream))).data

    assert asyncio.run(read()) == {"n": 1}


def test_another_measurement_or_other_settings_get_nothing(enclave):
    for change, code in [("mrenclave", "wrong_measurement"), ("settings_digest", "wrong_settings")]:
        assert refusal(client_of(enclave, replace(enclave.expected, **{change: "33" * 32}))) == code


def test_a_code_goes_only_to_the_enclave_that_is_expected(enclave, tmp_path):
    code = in_process.run("invite", "app", "--org", "shop", "--dir", enclave.dir).stdout
    wrong = replace(enclave.expected, mrenclave="33" * 32)
    with pytest.raises(AttestationError):
        join(code, enclave.url, tmp_path / "refused.pem", attest=wrong)
    joined = join(code, enclave.url, file := tmp_path / "app.pem", attest=enclave.expected)
    renewed = renew(enclave.url, file, ca=tmp_path / "ca.pem", attest=enclave.expected)
    assert renewed["id"] == joined["id"]


def test_a_native_broker_gets_nothing(broker):
    assert refusal(client_of(broker, Attestation(PROXY))) == "native"
    ann = broker.caller("ann", "acme")
    ann.subscribe([], start="earliest")
    assert ann.stream().until(ann.publish({})["cursor"]) == []
    token = broker.issue("ann", "acme", token=True)
    connection = "--dir", broker.dir, "--url", broker.url, "--token", token
    result = run_command("policy", "list", *connection, PUBSUB_SGX_MRENCLAVE=PROXY)
    assert (result.returncode, "not in an enclave" in result.stderr) == (1, True)


def test_a_genuine_quote_does_not_help_a_proxy_with_another_key(enclave, tmp_path):
    """It has even the broker's CA, and shows a quote of the right enclave."""
    replayed = "00" * 32 + enclave.expected.settings_digest
    with (
        quoting_matcher(vault_in(tmp_path)) as matcher,
        quoting_proxy(tmp_path, matcher, REPLAYED=replayed) as impostor,
    ):
        expected = replace(enclave.expected, settings_digest=None)
        assert refusal(client_of(impostor, expected)) == "wrong_key"


def test_each_restart_is_attested_anew_and_so_is_whatever_takes_its_place(tmp_path):
    folder = vault_in(tmp_path)
    expected = Attestation(PROXY, collateral=tmp_path / "collateral.json")
    with quoting_matcher(folder) as matcher, Tap(None) as address:
        url, certificates = f"https://localhost:{address.own_port}", set()
        client = client_of(quoting_proxy(tmp_path), expected, url)
        for n in range(2):
            with quoting_proxy(tmp_path, matcher) as proxy:
                address.port = proxy.port
                assert client.publish({"n": n}).accepted == 1
                certificates.add(client.attestation()["certificate"])
        assert len(certificates) == 2

        folder.config.write_text("")
        with Broker(tmp_path) as native:  # With the same CA and the same log.
            address.port = native.port
            with client, pytest.raises(AttestationError, match="natively"):
                client.publish({"n": 2})
            ann = native.caller("ann", "acme")
            ann.subscribe([], start="earliest")
            stored = ann.stream().until(ann.publish({})["cursor"])
            assert [event["data"] for event in stored] == [{"n": 0}, {"n": 1}]


def test_the_digest_follows_each_trusted_file_and_no_secret(tmp_path):
    folder = vault_in(tmp_path)
    digest = partial(digest_of, folder.path)
    seen = [digest()]
    for path in (folder.config, folder.ca, folder.link_trust, folder.path / "partner-ca.pem"):
        with path.open("a") as file:
            file.write("\n")
        seen.append(digest())
    Folder(tmp_path / "other").fill()
    (tmp_path / "other/keys/token.key").replace(folder.keys / "token.key")
    seen.append(digest())
    folder.change_log_keys(lambda keys: keys.rotated())
    assert len({*seen, last := digest()}) == 7

    folder.log.write_text("anything")
    shown = tmp_path / "shown"
    CliRunner().invoke(attest.digest, ["--dir", str(folder.path), "--export", str(shown)])
    assert digest_of(shown) == last
    public = ["link-trust.pem", "log.fingerprint", "token.pub"]
    assert sorted(path.name for path in (shown / "keys").iterdir()) == public


def test_the_command_prints_what_was_proved_and_saves_what_to_trust(enclave, tmp_path):
    flags = ["--url", enclave.url, "--dir", enclave.dir, "--mrenclave", PROXY]
    flags += ["--collateral", enclave.expected.collateral, "--save", tmp_path / "pinned.pem"]
    under = [sys.executable, QUOTING, PROXY, sys.executable, "-m", "pubsub_cli"]
    assert json.loads(subprocess.check_output([*under, "attest", *flags])) == {
        "runtime": "gramine",
        "mrenclave": PROXY,
        "tcb": "UpToDate",
        "advisories": [],
        "settings_digest": enclave.expected.settings_digest,
    }
    curl = ["curl", "-sS", "--noproxy", "*", "--cacert", tmp_path / "pinned.pem"]
    assert b"ok" in subprocess.check_output([*curl, f"{enclave.url}/healthz"])

    assert "does not verify" in run_command("attest", *flags).stderr  # Under Intel's own root.
    bare = CliRunner().invoke(attest.attest, ["--dir", str(enclave.dir)])
    assert "say what to expect" in bare.stderr


def test_a_proxy_tells_nothing_to_matchers_that_it_cannot_attest(tmp_path):
    folder = vault_in(tmp_path)
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare/keys").symlink_to(folder.keys)
    with (
        lone_matcher(tmp_path / "bare") as (_, native),
        quoting_matcher(folder, "33" * 32) as other_code,
        quoting_matcher(folder, REPLAYED="44" * 32) as replaying,
        quoting_matcher(folder) as good,
        quoting_proxy(tmp_path, native, other_code, replaying, good) as proxy,
    ):
        reasons = {native: "gave no quote", other_code: "measures 3333", replaying: "another key"}
        for address, reason in reasons.items():
            wait_until(
                lambda said=f"{address} is out of reach .*{reason}": re.search(said, proxy.output)
            )
        cluster = proxy.caller("op", "ops", roles=["operator"]).ok("GET", "/v1/cluster")
        assert [each["name"] for each in cluster["matchers"] if each["connected"]] == [good]
        problem(proxy.caller_with(None).http.get("/v1/attestation?nonce=1"), 400)


def test_a_proxy_and_the_command_use_a_pccs_with_a_self_signed_certificate(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    folder, certificate = vault_in(tmp_path), self_signed(tmp_path / "file.crt")
    (folder.path / "pccs.pem").write_bytes(certificate.read_bytes())
    with running_pccs(quotes.collateral(), certificate) as pccs, quoting_matcher(folder) as matcher:
        config = f'matcher_mrenclave = ["{MATCHER}"]\npccs = "{pccs.url}"\npccs_ca = "pccs.pem"'
        folder.config.write_text(config)
        with quoting_proxy(tmp_path, matcher) as proxy:
            wait_until(lambda: proxy.caller_with(None).http.get("/readyz").is_success)
            flags = ["--dir", tmp_path / "none", "--url", proxy.url, "--ca", proxy.ca]
            flags += ["--mrenclave", PROXY, "--pccs", pccs.url]
            assert "pccs_ca" in in_process.run("attest", *flags).error
            [proved] = in_process.run("attest", *flags, "--pccs-ca", certificate).lines
    assert (proved["tcb"], pccs.asked) == ("UpToDate", 8)


def test_an_enclave_does_not_start_without_a_measurement_for_its_matchers(tmp_path):
    vault_in(tmp_path).config.write_text("")
    with pytest.raises(AssertionError, match="only to attested matchers"):
        quoting_proxy(tmp_path, "127.0.0.1:1").start()
