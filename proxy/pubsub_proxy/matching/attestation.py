"""Attests matchers: checks by an SGX quote that the expected code is at the link's other end."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable

from pubsub_proxy.base.settings import EnclaveSettings
from pubsub_schemas import enclaves
from pubsub_schemas.errors import InvalidSetting
from pubsub_schemas.link import LinkError

# Takes a matcher's quote and its certificate, and raises LinkError unless the quote is good.
Attest = Callable[[bytes, bytes], Awaitable[None]]


def matcher_attestation(settings: EnclaveSettings) -> Attest | None:
    """Returns the check, or None if the matcher's TLS certificate is proof enough.

    That is so natively, and under SCONE, whose CAS gives the certificate only to attested code.
    """
    if not settings.matcher_mrenclave:
        if settings.runtime == enclaves.GRAMINE and enclaves.in_enclave(settings.runtime):
            problem = "an enclave may show events only to attested matchers"
            raise InvalidSetting("matcher_mrenclave", problem, "put theirs in config.toml")
        return None

    # Imported here, since most proxies need neither the client package nor dcap-qvl.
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

    async def attest(quote: bytes, certificate: bytes) -> None:
        if not quote:
            raise LinkError("it gave no quote; run it under Gramine, with SGX")
        report_data = enclaves.matcher_report_data(certificate)
        try:
            await asyncio.to_thread(verify_quote, quote, report_data, expected, int(time.time()))
        except AttestationError as error:
            raise LinkError(error.detail) from None

    return attest
