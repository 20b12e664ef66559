"""Explains why a filter matches an event or does not, and what a given subscriber would get.

It uses only what the caller sends, and the policies and partners of the caller's org. It never uses
a stored event, or another org's register, which would show whether that org has suspended this one.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from pubsub_policy import access
from pubsub_policy.partners import Partner, is_suspended
from pubsub_policy.policies import Policy, check_delay, parse_policy
from pubsub_policy.policy_warnings import list_warnings
from pubsub_proxy.base.workers import Worker
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.ingest.events import parse_events
from pubsub_proxy.service.drafts import Draft
from pubsub_proxy.service.roles import Backend, Role
from pubsub_proxy.state.model import StoredPartner, StoredPolicy
from pubsub_proxy.state.state import State
from pubsub_schemas import strict_json
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import Forbidden, Invalid, InvalidEvent, TooLarge
from pubsub_schemas.evaluator import Parties
from pubsub_schemas.explain import explain
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filter_warnings import DocumentWarning, filter_warnings, warnings_field
from pubsub_schemas.filters import Filter, tested_keys
from pubsub_schemas.identity import ROLES, Identity, check_identity
from pubsub_schemas.limits import UNLIMITED
from pubsub_schemas.meter import Meter, metered
from pubsub_schemas.paths import TOPIC_MEMBER, Event
from pubsub_schemas.times import SECOND_NS
from pubsub_schemas.topics import check_topic, with_topic, without_topic

# The name of a subscriber who was given none. No policy can name it, as no real name has a `*`.
_ANY_NAME = "*"
# The cost of explaining is at most about the size of the filters times the values in the event.
# This much takes around a second.
_WORK_MAX = 30_000_000
_POLICY_STEPS = 64


class _Case(NamedTuple):
    """An event that the caller publishes now, on its way to one subscriber."""

    subscriber: access.Subscriber
    envelope: access.Envelope
    event: Event
    context: access.Context


class Explainer(Role):
    """Any one role will do. To ask about a subscriber or a draft policy takes `grant`."""

    ROLE = None

    def __init__(self, backend: Backend, credential: Credential) -> None:
        super().__init__(backend, credential)
        if ROLES.isdisjoint(credential.identity.roles):
            raise Forbidden("this credential has no role", "use one that has", code="missing_role")

    def explain(self, request: bytes, worker: Worker) -> str:
        """The request and the result are both JSON, as docs/reference/api.md describes."""
        explained = self._explain(strict_json.loads(request, meter=worker), worker)
        return strict_json.dumps(explained, meter=worker)

    def _explain(self, request: object, worker: Worker) -> dict[str, Any]:
        limits, owner = self._broker.settings, self._owner
        optional = ["subscriber", "policy", "delay_s", "topic"]
        document = check_object(request, "", ["filter", "event"], optional)
        constraints, event = (
            parse_filter(document["filter"], limits, meter=worker),
            document["event"],
        )
        if not isinstance(event, dict):
            raise InvalidEvent("event", "this is not a JSON object", "give one event")
        line = parse_events(strict_json.dumps(event, meter=worker).encode(), limits, worker).lines
        event_weight = 1 + line.count(b",") + len(line) // 100
        if (topic := document.get("topic")) is not None:
            event = with_topic(event, check_topic(topic, limits))
            event_weight += len(topic) // 100
        filter_chars = len(strict_json.dumps(document["filter"], meter=worker))
        _check_work("filter", filter_chars, event_weight)
        delay_s = check_delay(document.get("delay_s", 0), "delay_s", limits.retention_s, Invalid)
        if "subscriber" in document or "policy" in document:
            self._credential.require("grant")

        reasons = explain(constraints, event, Parties(owner, owner), worker)
        result = {"matches": all(each["holds"] for each in reasons), "constraints": reasons}
        draft, warnings = None, list[Iterable[DocumentWarning]]()
        if "policy" in document:
            draft = Draft(document["policy"], owner.org, limits, time.time_ns(), worker)
            _check_work("policy", draft.stored.size, event_weight)
            warnings.append(draft.warnings(event))
        if "subscriber" in document:
            subscriber = access.Subscriber(_identity(document["subscriber"]))
            case, stored = self._case(subscriber, event, delay_s, worker)
            if draft is not None:
                stored = draft.saved_among(stored, worker)
            granting = self._granting(stored, case, event_weight, worker)
            result |= _outcome(constraints, granting, case, worker)
            saved = {i: p for i, p in granting.items() if draft is None or i != draft.stored.id}
            warnings.append(_sharing_warnings(saved, event))
        warnings.append(filter_warnings(document["filter"], constraints))
        return result | warnings_field(chain.from_iterable(warnings))

    def _case(
        self, subscriber: access.Subscriber, event: Event, delay_s: float, worker: Worker
    ) -> tuple[_Case, list[StoredPolicy]]:
        """Returns the case, and all of the org's policies."""
        org, their_org = self._owner.org, subscriber.owner.org

        def query(state: State) -> tuple[list[StoredPolicy], StoredPartner | None, int]:
            entry = state.partner_tables.find(org, their_org)
            return state.policies(org).snapshot(), entry, state.time_ns

        stored, entry, log_time_ns = worker.wait(self._read(query))
        partners = {}
        if entry is not None:
            terms = json.loads(entry.document)
            partners[org, their_org] = Partner(org, terms, entry.suspended, worker)
        envelope = access.Envelope(self._owner, max(time.time_ns(), log_time_ns))
        # A delayed stream gets the event that much later, by when a policy may have expired.
        delivered_ns = envelope.time_ns + int(delay_s * SECOND_NS)
        context = access.Context(partners, now_ns=delivered_ns, delay_s=delay_s)
        return _Case(subscriber, envelope, event, context), stored

    def _granting(
        self, stored: list[StoredPolicy], case: _Case, event_weight: int, worker: Worker
    ) -> dict[str, Policy]:
        """The policies, by id, that grant the event."""
        org = self._owner.org
        audiences = access.audiences_for(case.subscriber, case.envelope, case.context)
        stored = [each for each in metered(stored, worker) if each.audience in audiences]
        _check_work("subscriber", sum(each.size for each in stored), max(event_weight, 10))
        key = self._broker.log.keys.pseudonym_key(org)
        parsed = (
            (each.id, parse_policy(json.loads(each.document), org, UNLIMITED, "", worker, key))
            for each in metered(stored, worker, _POLICY_STEPS)
        )
        return {i: policy for i, policy in parsed if access.grants(policy, *case, meter=worker)}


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
    constraints: Filter, granting: dict[str, Policy], case: _Case, meter: Meter
) -> dict[str, Any]:
    """What the subscriber would get of the event, and why."""
    subscriber, envelope, event, context = case
    policies = granting.values()
    view = access.view_of(policies, *case, meter=meter)
    got = access.delivery(constraints, policies, subscriber, envelope, event, None, context, meter)
    if got is not None:
        reason = "the filter matches the view"
    elif is_suspended(envelope.sender.org, subscriber.owner.org, context.partner):
        reason = "your org has suspended the subscriber's org"
    elif view is None:
        reason = "no policy grants this event to the subscriber"
    elif not access.may_test(tested_keys(constraints), view, subscriber, envelope):
        reason = "the filter tests a path outside the view"
    else:
        reason = "the filter does not match the view"
    shown = {} if view is None else view.cut(event, meter)
    return {
        "policies": sorted(granting),
        "view": None if view is None else without_topic(shown),
        **({"topic": shown[TOPIC_MEMBER]} if TOPIC_MEMBER in shown else {}),
        "delivered": got is not None,
        "reason": reason,
    }
