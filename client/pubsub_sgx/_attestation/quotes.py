"""Verifies an SGX DCAP quote.

dcap-qvl checks the signatures, up to Intel's root CA. This module checks what was signed: the
measurement, debug mode, the platform's TCB status and the report data.
"""

from typing import NamedTuple

import dcap_qvl

from pubsub_sgx._attestation.collateral import collateral_for
from pubsub_sgx._attestation.expectations import Attestation, measurements
from pubsub_sgx._errors import AttestationError

_REPORT_DATA_BYTES = 64
_UP_TO_DATE = "UpToDate"
# dcap-qvl refuses a debug enclave, and its Python API has no option to allow one. It makes that
# check last, so this message means that every signature was valid.
_DEBUG_REFUSAL = "Verification failed: Debug mode is enabled"


class Enclave(NamedTuple):
    mrenclave: str
    tcb: str | None  # None for a debug enclave, whose platform makes no difference.
    advisories: list[str]


def verify_quote(quote: bytes, report_data: bytes, expected: Attestation, now_s: int) -> Enclave:
    """`report_data` is what the enclave must have put in the quote. It may wait for the network."""
    report = _report_of(quote)
    tcb, advisories = _platform_of(quote, expected, now_s)
    measurement = report.mr_enclave.hex()
    if measurement not in measurements(expected):
        fix = "accept it only if you have built that code yourself, or trust who did"
        raise AttestationError("wrong_measurement", f"the enclave measures {measurement}; {fix}")
    if tcb is None and not expected.allow_debug:
        problem = "it is a debug enclave, whose host can read all of it"
        raise AttestationError("debug", f"{problem}; build it with sgx.debug = false")
    if tcb not in (None, _UP_TO_DATE, *expected.accept_tcb):
        problem = f"the platform's TCB is {tcb} ({', '.join(advisories) or 'no advisory'})"
        raise AttestationError("degraded_tcb", f"{problem}; have it updated, or accept that state")
    if report.report_data != report_data.ljust(_REPORT_DATA_BYTES, b"\0"):
        problem = "the quote is genuine, but was made for another key or other settings"
        raise AttestationError("wrong_key", f"{problem}; something stands before the enclave")
    return Enclave(measurement, tcb, advisories)


def _report_of(quote: bytes) -> dcap_qvl.SgxEnclaveReport:
    try:
        report = dcap_qvl.parse_quote(quote).report
    except ValueError:
        report = None
    if not isinstance(report, dcap_qvl.SgxEnclaveReport):
        raise AttestationError("invalid_quote", "this is not an SGX quote; check the address")
    return report


def _platform_of(quote: bytes, expected: Attestation, now_s: int) -> tuple[str | None, list[str]]:
    collateral = collateral_for(dcap_qvl.parse_quote(quote), expected, now_s)
    try:
        verified = dcap_qvl.verify(quote, collateral, now_s)
    except ValueError as error:
        reason = " ".join(str(error).split())
        if reason.startswith(_DEBUG_REFUSAL):
            return None, []
        if "expired" in reason.lower():
            problem = "Intel's collateral has expired"
            raise AttestationError("stale_collateral", f"{problem}; get it anew") from None
        problem = f"the quote does not verify ({reason!r})"
        raise AttestationError("invalid_quote", f"{problem}; do not use this enclave") from None
    return verified.status, verified.advisory_ids
