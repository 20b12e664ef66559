"""Collateral from a mock PCCS: whom to trust for it, and how long to keep it."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from pubsub_cli.settings import load_settings
from pubsub_schemas.errors import InvalidSetting
from pubsub_sgx import Attestation, AttestationError, InputError
from pubsub_sgx._attestation import collateral
from pubsub_sgx._attestation.quotes import verify_quote
from support import quotes
from support.pccs import running_pccs, self_signed

pytestmark = pytest.mark.usefixtures("our_root")

PARTS = ["tcb_info", "qe_identity", "pck_crl", "root_ca_crl"]


@pytest.fixture(autouse=True)
def _fresh_process(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(collateral, "_cache", {})


def verify(expected, later_s=0):
    return verify_quote(quotes.quote(b"key"), b"key", expected, int(time.time()) + later_s)


def refusal(expected, later_s=0):
    with pytest.raises(AttestationError) as caught:
        verify(expected, later_s)
    return caught.value


def with_part_ending(part, in_s):
    ending = quotes.collateral(until=datetime.now(UTC) + timedelta(seconds=in_s))
    return quotes.collateral() | {name: ending[name] for name in ending if name.startswith(part)}


@pytest.mark.parametrize("part", PARTS)
def test_collateral_is_kept_only_until_its_first_part_expires(part):
    with running_pccs(with_part_ending(part, 60)) as pccs:
        expected = Attestation(quotes.MRENCLAVE, pccs=pccs.url)
        verify(expected)
        pccs.collateral = quotes.collateral()
        verify(expected, later_s=30)
        assert pccs.asked == 4
        verify(expected, later_s=90)
        assert pccs.asked == 8


@pytest.mark.parametrize("part", PARTS)
def test_expired_collateral_is_replaced_as_soon_as_the_pccs_has_new(part):
    with running_pccs(with_part_ending(part, -60)) as pccs:
        expected = Attestation(quotes.MRENCLAVE, pccs=pccs.url)
        assert refusal(expected).code == "stale_collateral"
        pccs.collateral = quotes.collateral()
        assert verify(expected).tcb == "UpToDate"


def test_a_self_signed_pccs_is_trusted_by_its_certificate_alone(tmp_path):
    own, other = self_signed(tmp_path / "file.crt"), self_signed(tmp_path / "other.crt")
    with running_pccs(quotes.collateral(), own) as pccs:
        expected = Attestation(quotes.MRENCLAVE, pccs=pccs.url, pccs_ca=own)
        assert verify(expected).tcb == "UpToDate"
        for ca in (None, other):  # What was cached under `own` does not count for these.
            refused = refusal(replace(expected, pccs_ca=ca))
            assert refused.code == "no_collateral"
            assert "not trusted" in refused.detail
            assert "pccs_ca" in refused.detail
        for unusable in (tmp_path / "missing", own.with_suffix(".key")):
            assert refusal(replace(expected, pccs_ca=unusable)).code == "bad_collateral"
        assert pccs.asked == 4


@pytest.mark.parametrize("url", [None, "http://127.0.0.1:1"])
def test_a_certificate_without_a_pccs_that_has_tls_is_refused(url):
    with pytest.raises(InputError, match="https"):
        Attestation(quotes.MRENCLAVE, pccs=url, pccs_ca="file.crt")


@pytest.mark.parametrize("name", ["PCCS", "PCCS_CA", "TOKEN_FILE"])
def test_the_host_of_an_enclave_cannot_choose_whom_it_trusts(tmp_path, name):
    (tmp_path / "config.toml").touch()
    with pytest.raises(InvalidSetting, match="in an enclave"):
        load_settings({"dir": tmp_path, "runtime": "scone"}, {f"PUBSUB_SGX_{name}": "theirs"})
