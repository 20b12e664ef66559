"""`Attestation` and `CasAttestation`, with which a caller says which enclave to expect."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass

from pubsub_sgx._errors import InputError

# Intel's TCB statuses for a platform that is neither up to date nor revoked.
DEGRADED_TCB = (
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
)

_DIGEST = re.compile(r"[0-9a-fA-F]{64}")
# None may start with a dash or an at sign, which SCONE's command would read as an option.
_WORD = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.~/-]*")
_CAS = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?")


@dataclass(frozen=True)
class Attestation:
    """An enclave that gives a DCAP quote, as one under Gramine does.

    `mrenclave` is its measurement in hex, or several during an upgrade. `settings_digest` also
    pins its trusted settings. `accept_tcb` lists the states of the platform to accept besides
    `UpToDate`. Intel's collateral is read from the JSON file `collateral`, or else fetched from
    the URL `pccs`, or else from Intel. `pccs_ca` is a PEM file with that PCCS's self-signed
    certificate, or its CA's. The host of a debug enclave can read all of it.
    """

    mrenclave: str | Collection[str]
    settings_digest: str | None = None
    accept_tcb: Collection[str] = ()
    allow_debug: bool = False
    collateral: str | os.PathLike[str] | None = None
    pccs: str | None = None
    pccs_ca: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        accepted = measurements(self)
        if not (accepted and all(map(_DIGEST.fullmatch, accepted))):
            raise InputError("a measurement is 64 hex digits, as gramine-sgx-sign prints it")
        if self.settings_digest is not None and not _DIGEST.fullmatch(self.settings_digest):
            raise InputError("a digest is 64 hex digits, as `pubsub-sgx enclave digest` prints it")
        if self.pccs_ca is not None and not (self.pccs or "").lower().startswith("https://"):
            raise InputError("pccs_ca is for a PCCS with TLS; give its https:// URL as pccs")
        _check_tcb(self.accept_tcb)


@dataclass(frozen=True)
class CasAttestation:
    """A broker under SCONE, whose CA is kept by a CAS. It needs SCONE's command, `scone`.

    `cas` is HOST, or HOST:PORT of its REST API. `cas_key` is the hash of its public key: anyone
    can run a genuine CAS, with a session of any name. A host can also roll its CAS back, and
    reuse the name. So the session must equal `session_file`, which only its owner may read, or
    else its CA must have the key `ca_key`, which the owner's attestation reports. `accept_tcb` is
    about the platform of the CAS, and `allow_debug` about the session.
    """

    cas: str
    cas_key: str
    session: str
    ca_key: str | None = None
    session_file: str | os.PathLike[str] | None = None
    accept_tcb: Collection[str] = ()
    allow_debug: bool = False

    def __post_init__(self) -> None:
        if not _CAS.fullmatch(self.cas):
            raise InputError("the address of the CAS must be HOST or HOST:PORT")
        if not _WORD.fullmatch(self.cas_key):
            raise InputError("give the CAS's key hash, as `scone cas show-identification` does")
        if not _WORD.fullmatch(self.session):
            raise InputError("give the session's name, as NAME or NAMESPACE/NAME")
        if self.session_file is None and not _DIGEST.fullmatch(self.ca_key or ""):
            raise InputError("give the session's file, or the `ca_key` that its owner has attested")
        _check_tcb(self.accept_tcb)


def measurements(expected: Attestation) -> frozenset[str]:
    given = [expected.mrenclave] if isinstance(expected.mrenclave, str) else expected.mrenclave
    return frozenset(each.lower() for each in given)


def _check_tcb(accepted: Collection[str]) -> None:
    if not set(accepted) <= set(DEGRADED_TCB):
        raise InputError(f"the TCB states to accept are a list of: {', '.join(DEGRADED_TCB)}")
