"""Each check of a quote on its own: on a real one where it can be, else on made-up ones."""

import json
import random
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from pubsub_sgx import Attestation, AttestationError, CasAttestation, InputError
from pubsub_sgx._attestation.quotes import verify_quote
from support import quotes
from support.cases import shared_file
from support.pccs import running_pccs

REAL_MRENCLAVE = "33d8736db756ed4997e04ba358d27833188f1932ff7b1d156904d3f560452fbb"
REAL_TCB = "ConfigurationAndSWHardeningNeeded"
REAL_DATA, REAL_TIME_S = b"Hello, world!", 1751328000
SIGNED_BYTES = 48 + 384  # Its header and its report.


@pytest.fixture
def real():
    collateral = shared_file("data/sgx/sgx_quote_collateral.json")
    expected = Attestation(REAL_MRENCLAVE, accept_tcb=[REAL_TCB], collateral=collateral)
    return shared_file("data/sgx/sgx_quote").read_bytes(), expected


def refusal(quote, expected, data=REAL_DATA, now_s=REAL_TIME_S):
    with pytest.raises(AttestationError, match="; ") as caught:
        verify_quote(quote, data, expected, now_s)
    return caught.value.code


def test_a_real_quote_verifies_up_to_intels_root(real):
    quote, expected = real
    either = replace(expected, mrenclave=["00" * 32, REAL_MRENCLAVE.upper()])
    enclave = verify_quote(quote, REAL_DATA, either, REAL_TIME_S)
    assert enclave == (REAL_MRENCLAVE, REAL_TCB, ["INTEL-SA-00289", "INTEL-SA-00615"])


def test_each_demand_that_the_real_quote_does_not_meet(real):
    quote, expected = real
    assert refusal(quote, replace(expected, mrenclave="00" * 32)) == "wrong_measurement"
    assert refusal(quote, replace(expected, accept_tcb=())) == "degraded_tcb"
    assert refusal(quote, replace(expected, accept_tcb=["SWHardeningNeeded"])) == "degraded_tcb"
    assert refusal(quote, expected, data=REAL_DATA[:-1]) == "wrong_key"
    assert refusal(quote, expected, now_s=REAL_TIME_S + 60 * 86400) == "stale_collateral"
    assert refusal(quote, expected, now_s=REAL_TIME_S - 60 * 86400) == "invalid_quote"


def test_a_real_quote_that_is_altered_or_cut_is_invalid_even_if_debug_is_allowed(real):
    quote, expected = real
    lenient = replace(expected, allow_debug=True)
    flags = 48 + 48
    for place in [flags, *random.Random(1).sample(range(SIGNED_BYTES), 40), SIGNED_BYTES + 9, 700]:
        altered = bytearray(quote)
        altered[place] ^= 2
        assert refusal(bytes(altered), lenient) == "invalid_quote", place
    for size in (0, 47, SIGNED_BYTES, len(quote) - 100):
        assert refusal(quote[:size], lenient) == "invalid_quote"


def test_collateral_cannot_be_made_to_flatter_the_platform(real, tmp_path):
    quote, expected = real
    edited = tmp_path / "edited.json"
    edited.write_text(expected.collateral.read_text().replace(REAL_TCB, "UpToDate"))
    assert refusal(quote, replace(expected, collateral=edited)) == "invalid_quote"
    edited.write_text("{}")
    assert refusal(quote, replace(expected, collateral=edited)) == "bad_collateral"


def test_a_quote_under_another_root_is_invalid(tmp_path):
    expected = Attestation(quotes.MRENCLAVE, collateral=quotes.collateral_file(tmp_path))
    assert refusal(quotes.quote(b"key"), expected, b"key", int(time.time())) == "invalid_quote"


@pytest.mark.usefixtures("our_root")
def test_debug_and_revoked_and_stale(tmp_path):
    now_s = int(time.time())
    expected = Attestation(quotes.MRENCLAVE, collateral=quotes.collateral_file(tmp_path))
    good, debug = quotes.quote(b"key"), quotes.quote(b"key", debug=True)
    assert verify_quote(good, b"key", expected, now_s).tcb == "UpToDate"
    assert refusal(debug, expected, b"key", now_s) == "debug"
    lenient = replace(expected, allow_debug=True)
    assert verify_quote(debug, b"key", lenient, now_s).tcb is None
    assert refusal(debug, lenient, b"other", now_s) == "wrong_key"

    quotes.collateral_file(tmp_path, tcb="Revoked")
    assert refusal(good, lenient, b"key", now_s) == "invalid_quote"
    quotes.collateral_file(tmp_path, until=datetime.now(UTC) - timedelta(hours=1))
    assert refusal(good, expected, b"key", now_s) == "stale_collateral"


def test_collateral_comes_from_a_pccs_and_is_kept_for_an_hour(real, monkeypatch):
    quote, expected = real
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with running_pccs(json.loads(expected.collateral.read_text())) as pccs:
        expected = replace(expected, collateral=None, pccs=pccs.url)
        for _ in range(2):
            assert verify_quote(quote, REAL_DATA, expected, REAL_TIME_S).tcb == REAL_TCB
        assert pccs.asked == 4
    assert refusal(quote, expected, now_s=REAL_TIME_S + 3600) == "no_collateral"


@pytest.mark.parametrize(
    "demand",
    [
        lambda: Attestation([]),
        lambda: Attestation("abc"),
        lambda: Attestation(quotes.MRENCLAVE, settings_digest=""),
        lambda: Attestation(quotes.MRENCLAVE, accept_tcb=["Revoked"]),
        lambda: Attestation(quotes.MRENCLAVE, accept_tcb="OutOfDate"),
        lambda: CasAttestation("--only_for_testing-trust-any", "key", "broker", "0" * 64),
        lambda: CasAttestation("cas", "", "broker", "0" * 64),
        lambda: CasAttestation("cas", "key", "broker"),
        lambda: CasAttestation("cas", "key", "broker,secret=other", "0" * 64),
    ],
)
def test_a_demand_that_makes_no_sense_is_refused(demand):
    with pytest.raises(InputError):
        demand()
