"""Certificates' periods of validity, and the allowances made for wrong clocks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

# What the broker signs is backdated by this much, for machines whose clocks are behind.
CLOCK_SKEW_S = 300

# No correct clock shows an earlier time. One that has lost its battery shows 1970 or 2000.
EARLIEST_PLAUSIBLE_S = datetime(2025, 1, 1, tzinfo=UTC).timestamp()


class Validity(NamedTuple):
    start_s: float
    end_s: float

    @classmethod
    def of(cls, *certificates: x509.Certificate) -> Validity:
        """Spans all the certificates, which must be one CA's, from before and after a renewal."""
        return cls(
            min(each.not_valid_before_utc for each in certificates).timestamp(),
            max(each.not_valid_after_utc for each in certificates).timestamp(),
        )

    def problem(self, now_s: float) -> str | None:
        """Says why it is not valid at that time, in words that follow a subject. None if it is."""
        if now_s < self.start_s:
            return f"is not valid until {format_time(self.start_s)}"
        if now_s >= self.end_s:
            return f"ended on {format_time(self.end_s)}"
        return None


def validities(certificates: Iterable[x509.Certificate]) -> list[tuple[x509.Name, Validity]]:
    """Returns one period for each subject and key, since a renewed CA may be listed twice."""
    renewals: dict[tuple[x509.Name, bytes], list[x509.Certificate]] = defaultdict(list)
    for each in certificates:
        renewals[each.subject, _key_of(each)].append(each)
    return [(subject, Validity.of(*same)) for (subject, _), same in renewals.items()]


def format_time(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M} UTC"


def _key_of(certificate: x509.Certificate) -> bytes:
    try:
        key = certificate.public_key()
    except (ValueError, UnsupportedAlgorithm):
        # A bundle of CAs may hold a key that only OpenSSL reads. That certificate counts alone.
        return certificate.tbs_certificate_bytes
    return key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
