"""Gets what Intel says of a platform. Intel signs it, so its source need not be trusted.

dcap-qvl can fetch it too, but needs the system's CAs, which an enclave lacks, and leaves a thread
behind that can crash the interpreter as it exits.
"""

import json
from pathlib import Path
from urllib.parse import unquote

import dcap_qvl
import httpx

from pubsub_sgx._attestation.expectations import Attestation
from pubsub_sgx._errors import AttestationError

# Intel's own service lacks the route by which a PCCS gives this.
_INTEL_ROOT_CRL = "https://certificates.trustedservices.intel.com/IntelSGXRootCA.der"
_ROUTES = "/sgx/certification/v4"
_BYTES_MAX = 4 << 20
_TIMEOUT_S = 15
# A proxy asks for every connection to a matcher, and a refused one is dialled once a second.
_KEPT_S = 3600
_KEPT_MAX = 256

_kept: dict[tuple[object, ...], dcap_qvl.QuoteCollateralV3] = {}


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
    key = expected.pccs, *platform, now_s // _KEPT_S
    if (found := _kept.get(key)) is None:
        if len(_kept) >= _KEPT_MAX:
            _kept.clear()
        url = expected.pccs or dcap_qvl.INTEL_PCS_URL
        try:
            found = _kept[key] = _fetch(url, *platform)
        except (httpx.HTTPError, httpx.InvalidURL, LookupError, TypeError, ValueError) as error:
            problem = f"{url} gave no collateral for this platform ({error!r:.200})"
            raise AttestationError("no_collateral", f"{problem}; name a PCCS or a file") from None
    return found


def _fetch(url: str, fmspc: str, ca: str) -> dcap_qvl.QuoteCollateralV3:
    base = url.rstrip("/").removesuffix(_ROUTES) + _ROUTES
    with httpx.Client(base_url=base, timeout=_TIMEOUT_S) as http:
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
