"""/v1/policies."""

from __future__ import annotations

from functools import partial

import orjson
from flask import Blueprint, Response

from pubsub_policy.policies import normalize
from pubsub_proxy.broker import new_id
from pubsub_proxy.state import commands
from pubsub_proxy.state.model import LISTED_PREFIX, StoredPolicy
from pubsub_proxy.web.control.call import PAGING, Call, answer, begin, no_content
from pubsub_schemas.errors import Forbidden, InvalidPolicy
from pubsub_schemas.requests import check_id

routes = Blueprint("policies", __name__, url_prefix="/v1/policies")


@routes.post("")
def create() -> Response:
    return _put(begin("grant"), new_id())


@routes.put("/<path:policy_id>")
def put(policy_id: str) -> Response:
    return _put(begin("grant"), check_id(_unlisted(policy_id), "id"))


@routes.get("")
def list_own() -> Response:
    call = begin("grant", parameters=PAGING)
    return call.page(lambda state: state.policies(call.owner.org).values(), _show)


@routes.get("/<path:policy_id>")
def get(policy_id: str) -> Response:
    call = begin("grant")
    return answer(_show(call.read(lambda state: state.policy(call.owner.org, policy_id))))


@routes.delete("/<path:policy_id>")
def delete(policy_id: str) -> Response:
    call = begin("grant")
    call.write(partial(commands.delete_policy, call.owner, _unlisted(policy_id)))
    return no_content()


def _put(call: Call, policy_id: str) -> Response:
    document = call.document()
    # What a read gave can be put back as it is.
    if isinstance(document, dict) and document.pop("id", policy_id) != policy_id:
        raise InvalidPolicy("id", "it is not the id in the path", "PUT to that id, or leave it out")
    normal = normalize(document, call.owner.org, call.settings)
    policy, is_new = call.write(partial(commands.put_policy, call.owner, policy_id, normal))
    return answer(_show(policy), 201 if is_new else 200, f"/v1/policies/{policy.id}")


def _unlisted(policy_id: str) -> str:
    if policy_id.startswith(LISTED_PREFIX):
        raise Forbidden(
            "this policy is from the broker's settings", "ask its operator to change it"
        )
    return policy_id


def _show(policy: StoredPolicy) -> orjson.Fragment:
    return orjson.Fragment(f'{{"id":"{policy.id}",{policy.document[1:]}')
