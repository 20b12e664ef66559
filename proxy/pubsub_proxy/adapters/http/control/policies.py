"""/v1/policies."""

from __future__ import annotations

import json
from functools import partial

from flask import Blueprint, Response

from pubsub_policy.policies import read_policy
from pubsub_policy.policy_warnings import policy_warnings
from pubsub_proxy.adapters.http.control.call import PAGING, Call, begin
from pubsub_proxy.adapters.http.control.resources import WITH_ETAG, Resources, take_id
from pubsub_proxy.identity.mapping import may_state_any_group
from pubsub_proxy.service.broker import new_id
from pubsub_proxy.state import commands
from pubsub_proxy.state.model import LISTED_PREFIX, StoredPolicy
from pubsub_proxy.state.preconditions import guarded, policy_etag
from pubsub_schemas.documents import take_answer_fields
from pubsub_schemas.errors import Forbidden, InvalidPolicy
from pubsub_schemas.requests import check_id
from pubsub_schemas.times import parse_time

routes = Blueprint("policies", __name__, url_prefix="/v1/policies")


@routes.post("")
def create() -> Response:
    return _put(begin("grant", parameters=WITH_ETAG), new_id())


@routes.put("/<path:policy_id>")
def put(policy_id: str) -> Response:
    return _put(begin("grant", parameters=WITH_ETAG), check_id(_unlisted(policy_id), "id"))


@routes.get("")
def list_own() -> Response:
    call = begin("grant", parameters=PAGING + WITH_ETAG)
    return _policies(call).page(lambda state: state.policies(call.owner.org).values())


@routes.get("/<path:policy_id>")
def get(policy_id: str) -> Response:
    return _policies(begin("grant", parameters=WITH_ETAG)).get(policy_id)


@routes.delete("/<path:policy_id>")
def delete(policy_id: str) -> Response:
    call = begin("grant")
    command = partial(commands.delete_policy, call.owner, _unlisted(policy_id))
    return _policies(call).delete(policy_id, command)


def _put(call: Call, policy_id: str) -> Response:
    policies, document = _policies(call), call.document()
    take_id(document, policy_id, InvalidPolicy)
    guard = policies.put_guard(policy_id, take_answer_fields(document))
    normal, policy = read_policy(document, call.owner.org, call.settings)
    command = partial(commands.put_policy, call.owner, policy_id, normal)
    stored, is_new = call.write(partial(guarded, [guard], command))
    if "since" not in normal:  # The command has filled it in.
        policy = policy._replace(since_ns=parse_time(json.loads(stored.document)["since"]))
    warnings = policy_warnings(document, policy, partial(may_state_any_group, call.settings))
    return policies.put_answer(stored, is_new, f"/v1/policies/{policy_id}", warnings)


def _policies(call: Call) -> Resources[StoredPolicy]:
    return Resources(
        call, "policy", lambda state, each: state.policy(call.owner.org, each), policy_etag, _show
    )


def _unlisted(policy_id: str) -> str:
    if policy_id.startswith(LISTED_PREFIX):
        raise Forbidden(
            "this policy is from the broker's settings", "ask its operator to change it"
        )
    return policy_id


def _show(policy: StoredPolicy) -> bytes:
    return f'{{"id":"{policy.id}",{policy.document[1:]}'.encode()
