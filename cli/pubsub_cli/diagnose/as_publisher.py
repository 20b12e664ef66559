"""`diagnose --subscriber`: what an org's policies give one subscriber.

It evaluates them locally, with the same code that decides deliveries in a matcher.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pubsub_cli.diagnose.misses import misses, spell, warned
from pubsub_cli.output import Finding
from pubsub_policy import access
from pubsub_policy.policies import Policy, parse_policy
from pubsub_policy.policy_warnings import policy_warnings
from pubsub_policy.views import WHOLE, View, union
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filter_warnings import filter_warnings
from pubsub_schemas.filters import Filter, tested_keys
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.limits import UNLIMITED
from pubsub_schemas.paths import Event
from pubsub_schemas.strict_json import dumps
from pubsub_sgx import Policy as Document

ANY_NAME = "*"  # Stands for a member of the org whom no policy names. No real name has a star.
_NEAR_MISSES_MAX = 5
_CLOCKS_APART_NS = 5 * 10**9


class Case(NamedTuple):
    """What to evaluate: would the subscriber get this event, if the publisher sent it now?"""

    publisher: Owner
    subscriber: Identity
    written: list[Any]  # The subscriber's filter as JSON.
    constraints: Filter
    event: Event | None
    now_ns: int

    @property
    def parties(self) -> Parties:
        return Parties(self.publisher, self.subscriber.owner)


def diagnose(case: Case, documents: Iterable[Document]) -> Iterator[Finding]:
    subscriber = access.Subscriber(case.subscriber)
    envelope = access.Envelope(case.publisher, case.now_ns)
    view: View | None = WHOLE
    yield from warned(filter_warnings(case.written, case.constraints), "The filter")
    if access.sees_whole(subscriber.owner, subscriber.audiences, envelope):
        yield Finding("ok", "An identity sees all that it published itself")
    else:
        policies = [(d, parse_policy(dict(d), case.publisher.org, UNLIMITED)) for d in documents]
        findings, view = _grants(case, subscriber, policies)
        yield from findings
    if view is None:
        return
    keys = tested_keys(case.constraints)
    if hidden := [key for key in keys if not access.may_test([key], view, subscriber, envelope)]:
        text = f"The filter tests {spell(hidden)}, which is not in view, so it matches nothing"
        yield Finding(
            "CAUSE", text, "take that out of the filter, or add it to a policy's `fields`"
        )
    elif case.event is None:
        yield Finding("note", "To check the filters against an event, add --event FILE")
    elif matches(case.constraints, shown := view.cut(case.event), case.parties):
        yield Finding("ok", f"Published now, the event would arrive as {dumps(shown)}")
    else:
        yield from misses(case.written, case.constraints, [(shown, case.parties)])


def _grants(
    case: Case, subscriber: access.Subscriber, policies: list[tuple[Document, Policy]]
) -> tuple[list[Finding], View | None]:
    own = [(d, policy) for d, policy in policies if policy.audience in subscriber.audiences]
    if not own:
        who = case.subscriber
        group = f"org:{who.org}" if who.name == ANY_NAME else f"user:{who.owner.id}"
        text = f"No policy of {case.publisher.org} covers this subscriber"
        fix = f"put one, such as {dumps({'group': group})}, with `pubsub-sgx policy put`"
        near = [each for d, policy in policies for each in _near_miss(case, d, policy)]
        return [Finding("CAUSE", text, fix), *near[:_NEAR_MISSES_MAX]], None
    evaluated = [(document, policy, _obstacle(case, document, policy)) for document, policy in own]
    views = [policy.view for _, policy, obstacle in evaluated if obstacle is None]
    findings: list[Finding] = []
    for document, policy, obstacle in evaluated:
        if obstacle is None:
            findings += _granted(document)
        else:  # It is the cause only if no other policy grants the event.
            findings.append(obstacle._replace(level="note") if views else obstacle)
        warnings = policy_warnings(document, policy, event=case.event)
        findings += warned(warnings, f"Policy {document['id']}")
    return findings, union(views) if views else None


def _obstacle(case: Case, document: Document, policy: Policy) -> Finding | None:
    """Why a policy that covers the subscriber does not grant the event, or None if it does."""
    name = f"Policy {document['id']}"
    if policy.until_ns is not None and policy.until_ns <= case.now_ns:
        return Finding("CAUSE", f"{name} ended at {document['until']}", "move or remove `until`")
    # `since` is often the broker's "now", and its clock may be a little ahead of this one.
    if policy.since_ns is not None and policy.since_ns > case.now_ns + _CLOCKS_APART_NS:
        return Finding("CAUSE", f"{name} begins at {document['since']}", "move or remove `since`")
    if case.event is not None:
        written = _resolved(document["filter"], case.subscriber.owner)
        for miss in misses(written, parse_filter(written, UNLIMITED), [(case.event, case.parties)]):
            return Finding("CAUSE", f"{name} does not pick the event: {miss.text}")
    return None


def _resolved(part: Any, subscriber: Owner) -> Any:
    """A policy's filter, with the value in place of each `ref`."""
    if isinstance(part, list):
        return [_resolved(each, subscriber) for each in part]
    if not isinstance(part, dict):
        return part
    resolved = {name: _resolved(value, subscriber) for name, value in part.items()}
    if "op" in part and (ref := resolved.pop("ref", None)):
        resolved["val"] = subscriber.org if ref == "subscriber.org" else subscriber.id
    return resolved


def _granted(document: Document) -> Iterator[Finding]:
    fields = ", ".join(map(str, document.get("fields", ["every field"]))) or "no field"
    yield Finding("ok", f"Policy {document['id']} covers this subscriber, and shows {fields}")
    if document["since"] is not None:
        text = f"It does not cover events from before its `since`, {document['since']}"
        yield Finding("note", text, 'to share those too, put it with "since": null')


def _near_miss(case: Case, document: Document, policy: Policy) -> Iterator[Finding]:
    """A note if the policy was probably meant to cover the subscriber, but does not."""
    who, group = case.subscriber, document["group"]
    text = f"Policy {document['id']} is for {group}"
    audiences = access.Subscriber(who).audiences
    if group in who.groups:
        text += f", which means that group of {case.publisher.org} alone"
        yield Finding("note", text, f"write {who.org}/{group}, or */{group} for any org's")
    elif group == who.org:
        yield Finding("note", f"{text}, which is read as a group", f"write org:{group}")
    elif _without_spaces(policy.audience) in map(_without_spaces, audiences):
        yield Finding("note", f"{text}, and spaces count", "spell it as the credential does")
    elif policy.audience.casefold() in map(str.casefold, audiences):
        yield Finding("note", f"{text}, and letter case counts", "spell it as the credential does")
    elif policy.audience.startswith((f"{who.org}/", "*/", f"user:{who.org}/")):
        yield Finding(
            "note", text, "check the name and groups that `diagnose` shows the subscriber"
        )


def _without_spaces(text: str) -> str:
    return "".join(text.split())
