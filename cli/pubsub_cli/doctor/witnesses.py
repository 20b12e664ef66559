"""Checks `witnesses`, and asks each what it holds of the broker's log."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterator

from pubsub_cli.doctor.findings import fault_of
from pubsub_cli.output import Finding
from pubsub_cli.settings import Settings
from pubsub_proxy.witness.enrolment import poll
from pubsub_proxy.witness.link import NoAnswer, UnknownLog
from pubsub_proxy.witness.messages import Voucher, log_signer, public_key
from pubsub_proxy.witness.quorum import majority_of
from pubsub_proxy.witness.settings import Witness, parse_witnesses
from pubsub_schemas.errors import InvalidSetting


def check_witnesses(settings: Settings, _now_s: float) -> Iterator[Finding]:
    try:
        if not (listed := parse_witnesses(settings)):
            return
        log_key = public_key(log_signer(settings.folder.log_keys()))
    except InvalidSetting as error:
        yield fault_of(error)
        return
    answers = asyncio.run(poll(listed, log_key, settings.witness_timeout_s))
    yield from map(_finding, listed, answers)
    epochs = Counter(each.epoch for each in answers if isinstance(each, Voucher))
    if len(epochs) > 1:
        fix = "have every keeper accept the code of the latest"
        yield Finding("FAULT", "the witnesses have accepted different resets", fix)
    if max(epochs.values(), default=0) < majority_of(len(listed)):
        problem = "no majority of the witnesses can vouch for this log, so no proxy can start"
        yield Finding("FAULT", problem, "mend those above")


def _finding(witness: Witness, answer: Voucher | NoAnswer) -> Finding:
    name = f"the witness at {witness.url}"
    if isinstance(answer, Voucher):
        return Finding("ok", f"{name} holds record {answer.head.number}")
    if isinstance(answer, UnknownLog):
        return Finding("FAULT", f"{name} {answer}", "run `pubsub-sgx witness enrol`")
    return Finding("FAULT", f"{name} {answer}", "ask its keeper; see docs/how-to/witnesses.md")
