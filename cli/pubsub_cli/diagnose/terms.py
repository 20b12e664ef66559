"""Findings from the terms that a subscriber may read: its grants, and its own org's suspensions.

Only a policy with a description is a grant, and another may give more. So these say what one
publisher's grants do, and are causes only where the streams have shown that events are missing.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice

from pubsub_cli.diagnose.forms import grant_forms, spell_forms, transformed
from pubsub_cli.diagnose.probe import Evidence
from pubsub_cli.durations import spell_seconds
from pubsub_cli.output import Finding, shortened
from pubsub_policy.partners import DEFAULT_ENTRY
from pubsub_schemas.filters import Filter
from pubsub_schemas.strict_json import dumps
from pubsub_sgx import Grant

# Any org can describe a policy for everyone, and must not be able to flood the report that way.
_FINDINGS_MAX = 5


def diagnose(constraints: Filter, evidence: Evidence) -> Iterator[Finding]:
    senders = {event.publisher for event in (*evidence.visible, *evidence.fresh)}
    # Publishers whose events were seen come first, since the others may be strangers.
    grants = sorted(evidence.grants, key=lambda g: (g["publisher"] not in senders, g["publisher"]))
    usable = [each for each in grants if (each["delay_s"] or 0) <= evidence.delay_s]
    too_soon = [each for each in grants if (each["delay_s"] or 0) > evidence.delay_s]

    withheld = [*_suspensions(evidence.suspended), *_capped(map(_delay, too_soon))]
    has_match = evidence.retained is not None or evidence.due is not None
    for finding in withheld:
        yield finding._replace(level="note") if senders or has_match else finding
    if has_match:
        return
    if not senders:
        yield from _capped(map(_granted, usable))
    relevant = (each for each in usable if not senders or each["publisher"] in senders)
    yield from _capped(
        finding
        for publisher, own in groupby(relevant, key=lambda grant: grant["publisher"])
        for finding in transformed(
            constraints,
            [form for grant in own for form in grant_forms(grant)],
            f"What {publisher} grants you",
        )
    )


def _suspensions(entries: list[str]) -> Iterator[Finding]:
    if DEFAULT_ENTRY in entries:
        text = "Your own org has suspended *, and so takes events only from its registered partners"
        yield Finding("CAUSE", text, "register the publisher with `pubsub-sgx partner add ORG`")
    if orgs := [each for each in entries if each != DEFAULT_ENTRY]:
        more = len(orgs) - _FINDINGS_MAX
        names = ", ".join(orgs[:_FINDINGS_MAX]) + (f" and {more:,} more" if more > 0 else "")
        text = f"Your own org has suspended {names}, whose events you therefore do not get"
        yield Finding("CAUSE", text, "if you expect those, see `pubsub-sgx partner resume --help`")


def _delay(grant: Grant) -> Finding:
    delay = spell_seconds(grant["delay_s"] or 0)
    text = f"{_name(grant)} counts only for a stream that runs {delay} behind"
    return Finding("CAUSE", text, f"add --delay {delay}, to `subscribe` and here")


def _granted(grant: Grant) -> Finding:
    text = f"{_name(grant)} shows {shortened(spell_forms(grant_forms(grant)))}"
    bounds = {"from": grant["since"], "until": grant["until"]}
    if period := [f"{word} {time}" for word, time in bounds.items() if time is not None]:
        text += f", of events published {' '.join(period)}"
    return Finding("note", text)


def _name(grant: Grant) -> str:
    """The description is another org's text. In quotes, it cannot pass for a finding."""
    return f"{grant['publisher']}'s grant {dumps(shortened(grant['description']))}"


def _capped(findings: Iterable[Finding]) -> Iterator[Finding]:
    rest = iter(findings)
    yield from islice(rest, _FINDINGS_MAX)
    if next(rest, None) is not None:
        yield Finding("note", "There are more like these; `pubsub-sgx grants` lists every grant")
