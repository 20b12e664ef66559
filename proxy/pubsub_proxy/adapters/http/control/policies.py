"""/v1/policies: an org's rules on who may see which of its events."""

from __future__ import annotations

from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import PAGING, ControlCall, begin, no_content
from pubsub_proxy.adapters.http.control.resources import WITH_ETAG, Resources, take_id
from pubsub_proxy.service.ids import new_id
from pubsub_proxy.service.policies import Grantor, check_editable
from pubsub_proxy.service.values import StoredPolicy, policy_etag
from pubsub_schemas.documents import take_answer_fields
from pubsub_schemas.errors import InvalidPolicy
from pubsub_schemas.requests import check_id

routes = Blueprint("policies", __name__, url_prefix="/v1/policies")


@routes.post("")
def create() -> Response:
    call, grantor = begin(Grantor, WITH_ETAG)
    return _put(call, grantor, new_id())


@routes.put("/<path:policy_id>")
def put(policy_id: str) -> Response:
    call, grantor = begin(Grantor, WITH_ETAG)
    # In this order, a policy from the settings is refused as such, and not for its id's colon.
    return _put(call, grantor, check_id(check_editable(policy_id), "id"))


@routes.get("")
def list_own() -> Response:
    call, grantor = begin(Grantor, (*PAGING, *WITH_ETAG, "org"))
    show, org = _policies(call).document, call.query.one("org")
    if org is None:
        return call.page(grantor.policies, show)
    return call.answer_page(grantor.policies_for(org, *call.paging(), call.worker), show)


@routes.get("/<path:policy_id>")
def get(policy_id: str) -> Response:
    call, grantor = begin(Grantor, WITH_ETAG)
    return _policies(call).answer_get(call.wait(grantor.get(policy_id)))


@routes.delete("/<path:policy_id>")
def delete(policy_id: str) -> Response:
    call, grantor = begin(Grantor)
    call.wait(grantor.delete(policy_id, _policies(call).preconditions()))
    return no_content()


def _put(call: ControlCall, grantor: Grantor, policy_id: str) -> Response:
    policies, document = _policies(call), call.document()
    take_id(document, policy_id, InvalidPolicy)
    preconditions = policies.preconditions(take_answer_fields(document))
    stored, is_new, warnings = grantor.put(policy_id, document, preconditions, call.worker)
    return policies.answer_put(stored, is_new, f"/v1/policies/{policy_id}", warnings)


def _policies(call: ControlCall) -> Resources[StoredPolicy]:
    return Resources(call, "policy", policy_etag, _show)


def _show(policy: StoredPolicy) -> bytes:
    return f'{{"id":"{policy.id}",{policy.document[1:]}'.encode()
