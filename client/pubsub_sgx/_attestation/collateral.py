"""Fetches and caches DCAP collateral: the revocation lists and TCB levels for checking a quote.

Intel signs it, so its source, a PCCS or a file, need not be trusted.

dcap-qvl can fetch it too, but needs the system's CAs, which an enclave lacks, and leaves a thread
behind that can crash the interpreter as it exits.
"""

import json
import os
import ssl
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import dcap_qvl
import httpx
from cryptography import x509

from pubsub_sgx._attestation.expectations import Attestation
from pubsub_sgx._errors import AttestationError
from pubsub_sgx._faults import certificate_fault

# A PCCS serves the root CA's revocation list at /rootcacrl. Intel's own service does not.
_INTEL_ROOT_CRL = "https://certificates.trustedservices.intel.com/IntelSGXRootCA.der"
_ROUTES = "/sgx/certification/v4"
_BYTES_MAX = 4 << 20
_TIMEOUT_S = 15
# A proxy needs collateral for each connection to a matcher, and redials a refused matcher once a
# second. Without a cache, each of those would be a call to Intel.
_CACHE_S = 3600
_CACHE_ENTRIES_MAX = 256


class _Cached(NamedTuple):
    collateral: dcap_qvl.QuoteCollateralV3
    until_s: float


_cache: dict[tuple[object, ...], _Cached] = {}


def collateral_for(
    quote: dcap_qvl.Quote, expected: Attestation, now_s: int
) -> dcap_qvl.QuoteCollateralV3:
    if expected.collateral is not None:
        return _read(Path(expected.collateral))
    try:
        platform = quote.fmspc(), quote.ca()
    except ValueError:
        problem = "the quote does not name its platform"
        raise AttestationError("invalid_quote", f"{problem}; check the host's PCCS") from None
    key = expected.pccs, expected.pccs_ca, *platform
    if (cached := _cache.get(key)) is not None and now_s < cached.until_s:
        return cached.collateral
    url = expected.pccs or dcap_qvl.INTEL_PCS_URL
    trust = True if expected.pccs_ca is None else _trusting(expected.pccs_ca)
    try:
        collateral = _fetch(url, trust, *platform)
        until_s = min(now_s + _CACHE_S, _expiry_s(collateral))
    except (httpx.HTTPError, httpx.InvalidURL, LookupError, TypeError, ValueError) as error:
        raise _no_collateral(url, error) from None
    if len(_cache) >= _CACHE_ENTRIES_MAX:
        _cache.clear()
    _cache[key] = _Cached(collateral, until_s)
    return collateral


def _trusting(ca: str | os.PathLike[str]) -> ssl.SSLContext:
    """Trusts this file alone, under any host name.

    The certificate that a PCCS's installer makes need name no host. Whoever else has one from this
    CA could at worst serve older collateral that Intel signed and that has not yet expired.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(ca)
    except OSError as error:
        problem = "it holds something else" if isinstance(error, ssl.SSLError) else error.strerror
        fix = "give the PCCS's certificate in PEM, such as its ssl_key/file.crt"
        raise AttestationError("bad_collateral", f"cannot use {ca}: {problem}; {fix}") from None
    return context


def _expiry_s(collateral: dcap_qvl.QuoteCollateralV3) -> float:
    """When the first of its four signed parts expires. Each has a date of its own."""
    documents = map(json.loads, (collateral.tcb_info, collateral.qe_identity))
    crls = map(x509.load_der_x509_crl, (collateral.pck_crl, collateral.root_ca_crl))
    dates = [datetime.fromisoformat(each["nextUpdate"]) for each in documents]
    dates += [each.next_update_utc for each in crls if each.next_update_utc is not None]
    return min(dates).timestamp()


def _no_collateral(url: str, error: Exception) -> AttestationError:
    if (fault := certificate_fault(error)) is not None:
        problem = f"the certificate of {url} is not trusted ({fault})"
        fix = "give a PCCS's self-signed certificate as pccs_ca, and renew one that has expired"
    else:
        problem = f"{url} gave no collateral for this platform ({error!r:.200})"
        fix = "name a PCCS or a file"
    return AttestationError("no_collateral", f"{problem}; {fix}")


def _fetch(
    url: str, trust: ssl.SSLContext | bool, fmspc: str, ca: str
) -> dcap_qvl.QuoteCollateralV3:
    base = url.rstrip("/").removesuffix(_ROUTES) + _ROUTES
    with httpx.Client(base_url=base, verify=trust, timeout=_TIMEOUT_S) as http:
        crl, chain = _get(http, f"pckcrl?ca={ca}&encoding=der", "PCK-CRL")
        parts = {"pck_crl": crl.hex(), "pck_crl_issuer_chain": chain}
        for name, route, member, kind in [
            ("tcb_info", f"tcb?fmspc={fmspc}", "tcbInfo", "TCB-Info"),
            ("qe_identity", "qe/identity", "enclaveIdentity", "Enclave-Identity"),
        ]:
            body, parts[f"{name}_issuer_chain"] = _get(http, route, kind)
            signed = json.loads(body)
            parts[name] = json.dumps(signed[member], separators=(",", ":"), ensure_ascii=False)
            parts[f"{name}_signature"] = signed["signature"]
        if url == dcap_qvl.INTEL_PCS_URL:
            parts["root_ca_crl"] = _get(http, _INTEL_ROOT_CRL, "")[0].hex()
        else:
            parts["root_ca_crl"] = _get(http, "rootcacrl", "")[0].decode()
    return dcap_qvl.QuoteCollateralV3.from_json(json.dumps(parts))


def _get(http: httpx.Client, route: str, kind: str) -> tuple[bytes, str]:
    """The body, and the certificates of its signer."""
    with http.stream("GET", route, headers={"Accept-Encoding": "identity"}) as response:
        body = next(response.raise_for_status().iter_raw(_BYTES_MAX), b"")
    chain = response.headers.get(f"SGX-{kind}-Issuer-Chain")
    return body, unquote(chain or response.headers.get(f"{kind}-Issuer-Chain", ""))


def _read(path: Path) -> dcap_qvl.QuoteCollateralV3:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return dcap_qvl.QuoteCollateralV3.from_json(file.read(_BYTES_MAX))
    except (OSError, ValueError) as error:
        problem = error.strerror if isinstance(error, OSError) else "it holds something else"
        fix = "give collateral in dcap-qvl's JSON"
        raise AttestationError("bad_collateral", f"cannot use {path}: {problem}; {fix}") from None
