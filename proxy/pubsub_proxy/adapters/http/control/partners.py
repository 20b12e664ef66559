"""/v1/partners: an org's register of the orgs that it deals with."""

from __future__ import annotations

from urllib.parse import quote

from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import PAGING, ControlCall, begin, no_content
from pubsub_proxy.adapters.http.control.resources import WITH_ETAG, Resources, take_id
from pubsub_proxy.service.partners import Registrar
from pubsub_proxy.service.values import StoredPartner, partner_etag
from pubsub_schemas import strict_json
from pubsub_schemas.documents import take_answer_fields
from pubsub_schemas.errors import InvalidPartner

routes = Blueprint("partners", __name__, url_prefix="/v1/partners")


@routes.put("/<path:org>")
def put(org: str) -> Response:
    call, registrar = begin(Registrar, WITH_ETAG)
    partners, document = _partners(call), call.document()
    take_id(document, org, InvalidPartner, "org")
    preconditions = partners.preconditions(take_answer_fields(document))
    stored, is_new = registrar.put(org, document, preconditions, call.worker)
    return partners.answer_put(stored, is_new, f"/v1/partners/{quote(org, safe='')}", ())


@routes.get("")
def list_own() -> Response:
    call, registrar = begin(Registrar, PAGING + WITH_ETAG)
    return call.page(registrar.partners, _partners(call).document)


@routes.get("/<path:org>")
def get(org: str) -> Response:
    call, registrar = begin(Registrar, WITH_ETAG)
    return _partners(call).answer_get(call.wait(registrar.get(org)))


@routes.delete("/<path:org>")
def delete(org: str) -> Response:
    call, registrar = begin(Registrar)
    call.wait(registrar.delete(org, _partners(call).preconditions()))
    return no_content()


def _partners(call: ControlCall) -> Resources[StoredPartner]:
    return Resources(call, "partner", partner_etag, _show)


def _show(partner: StoredPartner) -> bytes:
    return strict_json.dumps({"org": partner.id, **partner.as_written()}).encode()
