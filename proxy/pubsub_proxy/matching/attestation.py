"""Admits a matcher only if its quote shows the measured code at the other end of the link."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable

from pubsub_proxy.base.settings import EnclaveSettings
from pubsub_schemas import enclaves
from pubsub_schemas.errors import InvalidSetting
from pubsub_schemas.link import LinkError

# It is given the quote and the matcher's certificate, and raises LinkError.
Admission = Callable[[bytes, bytes], Awaitable[None]]


def admission(settings: EnclaveSettings) -> Admission | None:
    """None where the link's certificate is enough: natively, and where a CAS gives it out."""
    if not settings.matcher_mrenclave:
        if settings.runtime == enclaves.GRAMINE and enclaves.in_enclave(settings.runtime):
            problem = "an enclave may show events only to attested matchers"
            raise InvalidSetting("matcher_mrenclave", problem, "put theirs in config.toml")
        return None

    # Only now, since most proxies need neither the client nor dcap-qvl.
    from pubsub_sgx import Attestation, AttestationError, InputError
    from pubsub_sgx.internal.quotes import verify_quote

    try:
        expected = Attestation(
            settings.matcher_mrenclave,
            accept_tcb=settings.accept_tcb,
            allow_debug=settings.allow_debug,
            collateral=settings.collateral,
            pccs=settings.pccs,
            pccs_ca=settings.pccs_ca,
        )
    except InputError as error:
        names = "matcher_mrenclave, accept_tcb, pccs_ca"
        raise InvalidSetting(names, "one is wrong", str(error)) from None

    async def admit(quote: bytes, certificate: bytes) -> None:
        if not quote:
            raise LinkError("it gave no quote; run it under Gramine, with SGX")
        report_data = enclaves.matcher_report_data(certificate)
        try:
            await asyncio.to_thread(verify_quote, quote, report_data, expected, int(time.time()))
        except AttestationError as error:
            raise LinkError(error.detail) from None

    return admit
