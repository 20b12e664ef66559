"""POST /v1/explain. It sees only what the caller sends, and the policies of the caller's org."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterator
from itertools import chain
from typing import Any

import orjson
from flask import Blueprint, Response

from pubsub_policy import access
from pubsub_policy.policies import Policy, parse_policy
from pubsub_policy.policy_warnings import list_warnings
from pubsub_proxy.adapters.http.control.call import Call, answer, begin
from pubsub_proxy.ingest.events import parse_events
from pubsub_schemas import strict_json
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import Forbidden, InvalidEvent, TooLarge, Unavailable
from pubsub_schemas.evaluator import Parties
from pubsub_schemas.explain import explain
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filter_warnings import DocumentWarning, filter_warnings, warnings_field
from pubsub_schemas.filters import Filter, tested_keys
from pubsub_schemas.identity import ROLES, Identity, check_identity
from pubsub_schemas.limits import UNLIMITED
from pubsub_schemas.paths import Event

routes = Blueprint("explain", __name__, url_prefix="/v1")

# Stands for a member of an org whom no policy names. It is no one's name, as it has a `*`.
_ANY_NAME = "*"
# Explaining runs in the proxy, where it slows everyone. Its cost is at most about the size of the
# filters times the values in the event, and this much takes around a second.
_WORK_MAX = 30_000_000
_running = threading.BoundedSemaphore(4)


@routes.post("/explain")
def explain_match() -> Response:
    call = begin(None)
    if ROLES.isdisjoint(call.credential.identity.roles):
        raise Forbidden("this credential has no role", "use one that has", code="missing_role")
    if not _running.acquire(blocking=False):
        raise Unavailable("others are being explained", "try again", code="overloaded")
    try:
        return answer(orjson.Fragment(strict_json.dumps(_explain(call))))
    finally:
        _running.release()


def _explain(call: Call) -> dict[str, Any]:
    document = check_object(call.document(), "", ["filter", "event"], ["subscriber"])
    constraints, event = parse_filter(document["filter"], call.settings), document["event"]
    if not isinstance(event, dict):
        raise InvalidEvent("event", "this is not a JSON object", "give one event")
    line = parse_events(strict_json.dumps(event).encode(), call.settings).lines
    event_weight = 1 + line.count(b",") + len(line) // 100
    _check_work("filter", len(strict_json.dumps(document["filter"])), event_weight)

    reasons = explain(constraints, event, Parties(call.owner, call.owner))
    result: dict[str, Any] = {"matches": all(r["holds"] for r in reasons), "constraints": reasons}
    warnings = filter_warnings(document["filter"], constraints)
    if "subscriber" in document:
        call.credential.require("grant")
        subscriber = access.Subscriber(_identity(document["subscriber"]))
        outcome, granting = _explain_access(call, subscriber, constraints, event, event_weight)
        result |= outcome
        warnings = chain(_sharing_warnings(granting, event), warnings)
    return result | warnings_field(warnings)


def _sharing_warnings(granting: dict[str, Policy], event: Event) -> Iterator[DocumentWarning]:
    """The event shows which paths are lists, which a write of the policy could only guess."""
    for policy_id, policy in sorted(granting.items()):
        for warning in list_warnings(policy, "subscriber", event):
            yield warning._replace(problem=f"in the policy {policy_id}, {warning.problem}")


def _check_work(field: str, filter_bytes: int, event_weight: int) -> None:
    if filter_bytes * event_weight > _WORK_MAX:
        problem = "there is too much here to explain against this event"
        raise TooLarge(problem, "try an event with fewer values", field=field)


def _identity(document: object) -> Identity:
    fields = check_object(document, "subscriber", ["org"], ["name", "groups"])
    identity = check_identity(fields["org"], fields.get("name", "any"), fields.get("groups", []))
    return identity if "name" in fields else Identity(identity.org, _ANY_NAME, identity.groups)


def _explain_access(
    call: Call, subscriber: access.Subscriber, constraints: Filter, event: Event, event_weight: int
) -> tuple[dict[str, Any], dict[str, Policy]]:
    """What the subscriber would get if the caller published the event now, and by what policies."""
    org = call.owner.org
    stored, log_time_ns = call.read(lambda s: (list(s.policies(org).values()), s.time_ns))
    stored = [each for each in stored if each.audience in subscriber.audiences]
    _check_work("subscriber", sum(each.size for each in stored), max(event_weight, 10))
    policies = {each.id: parse_policy(json.loads(each.document), org, UNLIMITED) for each in stored}
    envelope = access.Envelope(call.owner, max(time.time_ns(), log_time_ns))
    granting = {i: p for i, p in policies.items() if access.grants(p, subscriber, envelope, event)}
    view = access.view_of(granting.values(), subscriber, envelope, event)
    if view is None:
        reason = "no policy grants this event to the subscriber"
    elif not access.may_test(tested_keys(constraints), view, subscriber, envelope):
        reason = "the filter tests a path outside the view"
    elif access.delivery(constraints, granting.values(), subscriber, envelope, event) is None:
        reason = "the filter does not match the view"
    else:
        reason = None
    outcome = {
        "policies": sorted(granting),
        "view": None if view is None else view.cut(event),
        "delivered": reason is None,
        "reason": reason or "the filter matches the view",
    }
    return outcome, granting
