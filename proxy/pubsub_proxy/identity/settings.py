"""The settings that say whose credentials count."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pubsub_proxy.base.settings import EnclaveSettings, FolderSettings
from pubsub_schemas.limits import KIB, Limits, setting


@dataclass(frozen=True)
class IdentitySettings(EnclaveSettings, Limits, FolderSettings):
    anonymous: bool = setting(False, "Let callers without a credential subscribe")
    issuers: tuple[dict[str, Any], ...] = setting((), "OpenID Connect issuers whose tokens count")
    client_cas: tuple[dict[str, Any], ...] = setting((), "Outside CAs whose certificates count")
    enrolment: bool = setting(True, "Answer requests to invite, join and renew")
    renew_old_cas: bool = setting(False, "Let certificates of an earlier CA renew and invite")
    max_csr_bytes: int = setting(32 * KIB, "Size of a request to join or renew", low=4 * KIB)
    max_enrolments_per_min: int = setting(
        20, "Requests to join with one invitation, or to renew one credential, on a proxy"
    )
