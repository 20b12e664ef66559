"""Findings that several of the checks make."""

from __future__ import annotations

from collections.abc import Iterator

from pubsub_cli.output import Finding
from pubsub_proxy.identity.validity import Validity, format_time
from pubsub_schemas.errors import InvalidSetting

SOON_DAYS = 30


def fault_of(error: InvalidSetting) -> Finding:
    problem, _, fix = error.detail.rpartition("; ")
    return Finding("FAULT", problem, fix)


def check_dates(what: str, validity: Validity, now_s: float, fix: str) -> Iterator[Finding]:
    if problem := validity.problem(now_s):
        if now_s < validity.start_s:
            fix = f"if this machine's clock ({format_time(now_s)}) is right, {fix}"
        yield Finding("FAULT", f"{what} {problem}", fix)
    elif validity.end_s < now_s + SOON_DAYS * 86400:
        yield Finding("note", f"{what} ends on {format_time(validity.end_s)}", fix)
