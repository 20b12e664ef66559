"""Whether this process is in an SGX enclave.

The answer guards against mistakes, and decides what the process says about itself. It protects no
key: a host can lie to a native process, but a native process is never given the keys.
"""

from __future__ import annotations

from pathlib import Path

from pubsub_schemas.errors import InvalidSetting

NATIVE, SCONE, GRAMINE = RUNTIMES = "native", "scone", "gramine"
SGX_DEVICES = "/dev/sgx_enclave", "/dev/sgx/enclave", "/dev/isgx"

_GRAMINE_FILES = Path("/dev/attestation")
_REPORT_DATA_BYTES = 64


def in_enclave(runtime: str) -> bool:
    try:
        if runtime == GRAMINE:  # Under `gramine-direct` there is no such file.
            return (_GRAMINE_FILES / "attestation_type").read_text().strip() == "dcap"
        if runtime == SCONE:  # An enclave's pages are a mapping of the driver's device.
            mappings = Path("/proc/self/maps").read_text(errors="replace").splitlines()
            return any(line.endswith(SGX_DEVICES) for line in mappings)
    except OSError:
        pass
    return False


def require_enclave(runtime: str) -> None:
    if not in_enclave(runtime):
        fix = "start it under SCONE or Gramine on SGX hardware, with --runtime to match"
        raise InvalidSetting("require_enclave", "this process is not in an enclave", fix)


def describe(runtime: str) -> str:
    if not in_enclave(runtime):
        return "Running natively, not in an enclave."
    return f"Running in an SGX enclave, under {'SCONE' if runtime == SCONE else 'Gramine'}."


def gramine_quote(report_data: bytes) -> bytes:
    """Only one thread at a time may call this. Raises OSError."""
    (_GRAMINE_FILES / "user_report_data").write_bytes(report_data.ljust(_REPORT_DATA_BYTES, b"\0"))
    return (_GRAMINE_FILES / "quote").read_bytes()
