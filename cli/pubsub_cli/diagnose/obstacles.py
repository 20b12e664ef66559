"""Why one of an org's policies does not give a subscriber an event, for `diagnose --subscriber`."""

import shlex
from collections.abc import Iterator
from typing import Any

from pubsub_cli.diagnose.case import Case
from pubsub_cli.diagnose.misses import misses, spell
from pubsub_cli.durations import spell_seconds
from pubsub_cli.output import Finding, shortened
from pubsub_cli.partner_flags import spell_value
from pubsub_policy import access
from pubsub_policy.policies import Policy
from pubsub_schemas.evaluator import holds
from pubsub_schemas.filters import EqualsRef
from pubsub_schemas.identity import Owner
from pubsub_schemas.paths import Meta, values_at
from pubsub_schemas.strict_json import dumps
from pubsub_schemas.times import SECOND_NS
from pubsub_schemas.values import as_number, is_scalar
from pubsub_sgx import Policy as Document

_CLOCKS_APART_NS = 5 * SECOND_NS


def obstacle(case: Case, document: Document, policy: Policy) -> Finding | None:
    """Why a policy that covers the subscriber does not grant the event, or None if it does."""
    if case.explanation is not None and document["id"] in case.explanation.policies:
        return None
    for problem, fix in _problems(case, document, policy):
        return Finding("CAUSE", f"Policy {document['id']} {problem}", fix)
    return None


def near_miss(case: Case, document: Document, policy: Policy) -> Iterator[Finding]:
    """A note if the policy was probably meant to cover the subscriber, but does not."""
    who, group, audiences = case.subscriber, document["group"], case.audiences
    text = f"Policy {document['id']} is for {group}"
    is_for_partners = group.startswith("partner:")
    source = "register" if is_for_partners else "credential"
    if group in who.groups:
        text += f", which means that group of {case.publisher.org} alone"
        yield Finding("note", text, f"write {who.org}/{group}, or */{group} for any org's")
    elif group == who.org or (case.entry is not None and group in case.entry["tags"]):
        form = "org" if group == who.org else "partner"
        yield Finding("note", f"{text}, which is read as a group", f"write {form}:{group}")
    elif _without_spaces(policy.audience) in map(_without_spaces, audiences):
        yield Finding("note", f"{text}, and spaces count", f"spell it as the {source} does")
    elif policy.audience.casefold() in map(str.casefold, audiences):
        yield Finding("note", f"{text}, and letter case counts", f"spell it as the {source} does")
    elif is_for_partners:
        tag = group.removeprefix("partner:")
        lack = "is not registered" if case.entry is None else "does not have that tag"
        fix = _adding(who.org, *([] if tag == "*" else [f"--tag={tag}"]))
        yield Finding("note", f"{text}, and {who.org} {lack}", fix)
    elif policy.audience.startswith((f"{who.org}/", "*/", f"user:{who.org}/")):
        yield Finding(
            "note", text, "check the name and groups that `diagnose` shows the subscriber"
        )


def _problems(case: Case, document: Document, policy: Policy) -> Iterator[tuple[str, str]]:
    """Each problem with its fix. Only the first is sure to be one."""
    if policy.expires_ns is not None and policy.expires_ns <= case.now_ns:
        yield f"expired at {document['expires']}", "move or remove `expires`"
    if policy.until_ns is not None and policy.until_ns <= case.now_ns:
        yield f"ended at {document['until']}", "move or remove `until`"
    # `since` is often the broker's "now", and its clock may be a little ahead of this one.
    if policy.since_ns is not None and policy.since_ns > case.now_ns + _CLOCKS_APART_NS:
        yield f"begins at {document['since']}", "move or remove `since`"
    if policy.delay_s > case.delay_s:
        delay = spell_seconds(policy.delay_s)
        fix = f"have the subscriber add --delay {delay}, and add it here to check the rest"
        yield f"counts only for a stream that runs {delay} behind", fix
    if not access.counts(policy, case.now_ns + case.delay_s * SECOND_NS, case.delay_s):
        problem = f"expires at {document['expires']}, before the stream's delay is over"
        yield problem, "move or remove `expires`"
    for constraint in policy.filter:
        if isinstance(constraint, EqualsRef) and constraint.partner_list is not None:
            yield from _unlisted(case, constraint, constraint.partner_list)
    if case.event is None:
        return
    written = _resolved(document["filter"], case.subscriber.owner)
    for miss in misses(written, policy.filter, [(case.event, case.parties)]):
        yield f"does not pick the event: {miss.text}", ""
    if case.explanation is not None:  # It has no grant by this policy, and only a start is left.
        problem = "does not grant the event yet: it, or a tag or value that it needs, starts later"
        yield problem, "move its `since`, or remove the tag or value and add it again"


def _unlisted(case: Case, constraint: EqualsRef, name: str) -> Iterator[tuple[str, str]]:
    org, key = case.subscriber.org, constraint.source.key
    listed = [] if case.entry is None else case.entry["values"].get(name, [])
    if case.event is None or isinstance(key, Meta):
        if not listed:
            problem = f"picks events by partner.{name}, and {org} has no values in that list"
            yield problem, _adding(org, f"--value={name}=VALUE")
        return
    found = [value for value in values_at(case.event, key) if is_scalar(value)]
    if not found or holds(constraint, case.event, case.parties):
        return
    problem = (
        f"does not pick the event: its {spell([key])} is {shortened(dumps(found)[1:-1])}, "
        f"which is not in the list {name} of {org}"
    )
    numbers = set(map(as_number, listed)) - {None}
    twins = [value for value in found if as_number(value) in numbers]
    if twins:
        problem += ", as a number never equals text"
    # Of several values, most are other partners'.
    meant = twins or (found if len(found) == 1 else ["VALUE"])
    yield problem, _adding(org, f"--value={spell_value(name, meant[0])}")


def _adding(org: str, *flags: str) -> str:
    return f"if it should have access: pubsub-sgx partner add {shlex.join([org, *flags])}"


def _resolved(part: Any, subscriber: Owner) -> Any:
    """A policy's filter as it is shown, with the value in place of each `ref` to the subscriber."""
    if isinstance(part, list):
        return [_resolved(each, subscriber) for each in part]
    if not isinstance(part, dict):
        return part
    resolved = {name: _resolved(value, subscriber) for name, value in part.items()}
    if "op" in part and str(part.get("ref")).startswith("subscriber."):
        is_org = resolved.pop("ref") == "subscriber.org"
        resolved["val"] = subscriber.org if is_org else subscriber.id
    return resolved


def _without_spaces(text: str) -> str:
    return "".join(text.split())
