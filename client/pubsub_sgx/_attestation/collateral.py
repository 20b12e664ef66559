"""Gets what Intel says of a platform. Intel signs it, so its source need not be trusted."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dcap_qvl

from pubsub_sgx._errors import AttestationError

_FILE_BYTES_MAX = 4 << 20
_TIMEOUT_S = 30
# A proxy asks for every connection to a matcher, and a refused one is dialled once a second.
_KEPT_S = 3600
_KEPT_MAX = 256

_kept: dict[tuple[str, bytes | None, int], dcap_qvl.QuoteCollateralV3] = {}


def collateral_for(
    quote: bytes, source: str | os.PathLike[str] | None, now_s: int
) -> dcap_qvl.QuoteCollateralV3:
    source = source or dcap_qvl.INTEL_PCS_URL
    if not (isinstance(source, str) and source.startswith(("https://", "http://"))):
        return _read(Path(source))
    key = source, dcap_qvl.parse_quote(quote).cert_chain_pem_bytes(), now_s // _KEPT_S
    if (found := _kept.get(key)) is None:
        if len(_kept) >= _KEPT_MAX:
            _kept.clear()
        with ThreadPoolExecutor(1) as thread:  # The caller's may be running a loop of its own.
            found = _kept[key] = thread.submit(asyncio.run, _fetch(quote, source)).result()
    return found


async def _fetch(quote: bytes, url: str) -> dcap_qvl.QuoteCollateralV3:
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            return await dcap_qvl.get_collateral(url, quote)
    except (ValueError, TimeoutError):
        problem = f"{url} gave no collateral for this platform"
        raise AttestationError("no_collateral", f"{problem}; name a PCCS or a file") from None


def _read(path: Path) -> dcap_qvl.QuoteCollateralV3:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return dcap_qvl.QuoteCollateralV3.from_json(file.read(_FILE_BYTES_MAX))
    except (OSError, ValueError) as error:
        problem = error.strerror if isinstance(error, OSError) else "it holds something else"
        fix = "give collateral in dcap-qvl's JSON, or the URL of a PCCS"
        raise AttestationError("bad_collateral", f"cannot use {path}: {problem}; {fix}") from None
