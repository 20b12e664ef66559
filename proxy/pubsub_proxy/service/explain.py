"""Explains why a filter matches an event or does not, and what a given subscriber would get.

It uses only what the caller sends and the policies of the caller's org, never a stored event.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from itertools import chain
from typing import Any

from pubsub_policy import access
from pubsub_policy.policies import Policy, parse_policy
from pubsub_policy.policy_warnings import list_warnings
from pubsub_proxy.base.workers import Worker
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.ingest.events import parse_events
from pubsub_proxy.service.roles import Backend, Role
from pubsub_schemas import strict_json
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import Forbidden, InvalidEvent, TooLarge
from pubsub_schemas.evaluator import Parties
from pubsub_schemas.explain import explain
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filter_warnings import DocumentWarning, filter_warnings, warnings_field
from pubsub_schemas.filters import Filter, tested_keys
from pubsub_schemas.identity import ROLES, Identity, check_identity
from pubsub_schemas.limits import UNLIMITED
from pubsub_schemas.meter import metered
from pubsub_schemas.paths import Event

# The name of a subscriber who was given none. No policy can name it, as no real name has a `*`.
_ANY_NAME = "*"
# The cost of explaining is at most about the size of the filters times the values in the event.
# This much takes around a second.
_WORK_MAX = 30_000_000
_POLICY_STEPS = 64


class Explainer(Role):
    """Any one role will do. To ask about a subscriber takes `grant`, as that reads policies."""

    ROLE = None

    def __init__(self, backend: Backend, credential: Credential) -> None:
        super().__init__(backend, credential)
        if ROLES.isdisjoint(credential.identity.roles):
            raise Forbidden("this credential has no role", "use one that has", code="missing_role")

    def explain(self, request: bytes, worker: Worker) -> str:
        """The request and the result are both JSON, as docs/api.md describes."""
        return strict_json.dumps(self._explain(strict_json.loads(request, meter=worker), worker))

    def _explain(self, request: object, worker: Worker) -> dict[str, Any]:
        limits, owner = self._broker.settings, self._owner
        document = check_object(request, "", ["filter", "event"], ["subscriber"])
        constraints, event = (
            parse_filter(document["filter"], limits, meter=worker),
            document["event"],
        )
        if not isinstance(event, dict):
            raise InvalidEvent("event", "this is not a JSON object", "give one event")
        line = parse_events(strict_json.dumps(event).encode(), limits, worker).lines
        event_weight = 1 + line.count(b",") + len(line) // 100
        _check_work("filter", len(strict_json.dumps(document["filter"])), event_weight)

        reasons = explain(constraints, event, Parties(owner, owner), worker)
        result = {"matches": all(each["holds"] for each in reasons), "constraints": reasons}
        warnings = filter_warnings(document["filter"], constraints)
        if "subscriber" in document:
            self._credential.require("grant")
            subscriber = access.Subscriber(_identity(document["subscriber"]))
            granting, envelope = self._granting(subscriber, event, event_weight, worker)
            result |= _outcome(constraints, granting, subscriber, envelope, event)
            warnings = chain(_sharing_warnings(granting, event), warnings)
        return result | warnings_field(warnings)

    def _granting(
        self, subscriber: access.Subscriber, event: Event, event_weight: int, worker: Worker
    ) -> tuple[dict[str, Policy], access.Envelope]:
        """The policies, by id, that would grant the event if the caller published it now."""
        org = self._owner.org
        reading = self._read(lambda state: (state.policies(org).snapshot(), state.time_ns))
        stored, log_time_ns = worker.wait(reading)
        stored = [each for each in metered(stored, worker) if each.audience in subscriber.audiences]
        _check_work("subscriber", sum(each.size for each in stored), max(event_weight, 10))
        parsed = (
            (each.id, parse_policy(json.loads(each.document), org, UNLIMITED, meter=worker))
            for each in metered(stored, worker, event_weight + _POLICY_STEPS)
        )
        envelope = access.Envelope(self._owner, max(time.time_ns(), log_time_ns))
        return {i: p for i, p in parsed if access.grants(p, subscriber, envelope, event)}, envelope


def _sharing_warnings(granting: dict[str, Policy], event: Event) -> Iterator[DocumentWarning]:
    """Warnings about paths through lists. Only an event shows which paths those are."""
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


def _outcome(
    constraints: Filter,
    granting: dict[str, Policy],
    subscriber: access.Subscriber,
    envelope: access.Envelope,
    event: Event,
) -> dict[str, Any]:
    """What the subscriber would get of the event, and why."""
    view = access.view_of(granting.values(), subscriber, envelope, event)
    if view is None:
        reason = "no policy grants this event to the subscriber"
    elif not access.may_test(tested_keys(constraints), view, subscriber, envelope):
        reason = "the filter tests a path outside the view"
    elif access.delivery(constraints, granting.values(), subscriber, envelope, event) is None:
        reason = "the filter does not match the view"
    else:
        reason = None
    return {
        "policies": sorted(granting),
        "view": None if view is None else view.cut(event),
        "delivered": reason is None,
        "reason": reason or "the filter matches the view",
    }
