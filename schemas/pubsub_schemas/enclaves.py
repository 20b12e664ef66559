"""Says whether this process is in an SGX enclave, and gets quotes from Gramine.

The check guards against mistakes, and decides what the process says about itself. No key depends on
it: a host can lie to a native process, but a native process is never given the keys.
"""

from __future__ import annotations

import hashlib
import os
import threading
from contextlib import suppress
from pathlib import Path

from pubsub_schemas.errors import InvalidSetting

NATIVE, SCONE, GRAMINE = RUNTIMES = "native", "scone", "gramine"
SGX_DEVICES = "/dev/sgx_enclave", "/dev/sgx/enclave", "/dev/isgx"

_REPORT_DATA_BYTES = 64

_GRAMINE_FILES = Path("/dev/attestation")
_QUOTE_LOCK = threading.Lock()
# A function that SCONE's C library exports from 5.9 on. Its documentation has both spellings.
_SCONE_SYMBOLS = "scone_get_secret_version", "get_scone_secret_version"


def in_enclave(runtime: str) -> bool:
    if runtime == GRAMINE:  # Under `gramine-direct` there is no such file.
        with suppress(OSError):
            return (_GRAMINE_FILES / "attestation_type").read_text().strip() == "dcap"
    return runtime == SCONE and _under_scone_on_sgx()


def under_gramine() -> bool:
    """Whether Gramine runs this process, with SGX or without."""
    return _GRAMINE_FILES.is_dir()


def require_enclave(runtime: str) -> None:
    if not in_enclave(runtime):
        fix = "start it under SCONE 5.9+ or Gramine on SGX hardware, with --runtime to match"
        raise InvalidSetting("require_enclave", "this process is not in an enclave", fix)


def describe(runtime: str) -> str:
    if not in_enclave(runtime):
        return "Running natively, not in an enclave."
    name = "SCONE" if runtime == SCONE else "Gramine"
    return f"Running under {name} with SGX; only attestation proves that to a client."


def gramine_quote(report_data: bytes) -> bytes:
    """Returns an SGX quote over the report data. Raises OSError if the platform gives none."""
    padded = report_data.ljust(_REPORT_DATA_BYTES, b"\0")
    with _QUOTE_LOCK:
        (_GRAMINE_FILES / "user_report_data").write_bytes(padded)
        return (_GRAMINE_FILES / "quote").read_bytes()


def proxy_report_data(certificate_der: bytes, settings_digest: bytes) -> bytes:
    return hashlib.sha256(certificate_der).digest() + settings_digest


def matcher_report_data(certificate_der: bytes) -> bytes:
    """Returns what a matcher's quote vouches for: the hash of its link certificate.

    The matcher is given that certificate's key, since the standard library cannot generate one. A
    quote cannot name the TLS connection instead, because PyPy and CPython disagree on `tls-unique`.
    """
    return hashlib.sha256(certificate_der).digest()


def _under_scone_on_sgx() -> bool:
    """A best guess, since SCONE has no call that tells hardware from simulation.

    SCONE's CAS does tell them apart, before it gives out any key.
    """
    import ctypes  # Only here, since no other run needs it.

    has_sgx = any(Path(device).exists() for device in SGX_DEVICES)
    is_simulated = os.environ.get("SCONE_MODE", "").lower().startswith("sim")
    library = ctypes.CDLL(None)
    return has_sgx and not is_simulated and any(hasattr(library, name) for name in _SCONE_SYMBOLS)
