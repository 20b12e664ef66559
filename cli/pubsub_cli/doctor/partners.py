"""Checks `client_cas` and `issuers`, with the functions by which a proxy reads them at start."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cryptography import x509

from pubsub_cli.doctor.findings import check_dates, fault_of
from pubsub_cli.output import Finding
from pubsub_cli.settings import Settings
from pubsub_proxy.identity.issuers import parse_issuers
from pubsub_proxy.identity.mapping import Mapping
from pubsub_proxy.identity.outside_cas import check_apart, parse_client_cas
from pubsub_proxy.identity.trust import read_own_cas
from pubsub_proxy.identity.validity import validities
from pubsub_schemas.errors import InvalidSetting


def check_client_cas(settings: Settings, now_s: float) -> Iterator[Finding]:
    own = settings.folder.ca
    try:
        entries = parse_client_cas(settings)
        check_apart(read_own_cas(own) if entries and own.exists() else [], entries)
    except InvalidSetting as error:
        yield fault_of(error)
        return
    for entry in entries:
        dates = _dates(entry.place, entry.certificates, now_s)
        yield from dates or [Finding("ok", f"{entry.place} can be used")]
        yield from _unlimited_groups(entry.place, entry.mapping)


def check_issuers(settings: Settings, now_s: float) -> Iterator[Finding]:
    try:
        issuers = parse_issuers(settings)
    except InvalidSetting as error:
        yield fault_of(error)
        return
    for issuer in issuers:
        dates = _dates(issuer.place, issuer.cas, now_s)
        # The issuer's HTTPS needs only one of these CAs, and a bundle often has expired ones.
        if any(validity.problem(now_s) is None for _, validity in validities(issuer.cas)):
            dates = [each._replace(level="note") for each in dates]
        yield from dates or [Finding("ok", f"{issuer.place} is well-formed; it was not contacted")]
        yield from _unlimited_groups(issuer.place, issuer.mapping)


def _dates(place: str, cas: list[x509.Certificate], now_s: float) -> list[Finding]:
    fix = f"put its owner's current CA into {place}.ca in place of it, and restart the proxy"
    return [
        finding
        for name, validity in validities(cas)
        for finding in check_dates(f"{place}: the CA {name.rfc4514_string()}", validity, now_s, fix)
    ]


def _unlimited_groups(place: str, mapping: Mapping[Any]) -> Iterator[Finding]:
    if mapping.groups is None:
        text = f"{place} may put its callers into any group, and so gain what `*/GROUP` grants"
        yield Finding("note", text, "if it is a partner's, list its `groups`, or write groups = []")
