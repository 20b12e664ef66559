"""/v1/grants: what publishers say that they grant the caller."""

from __future__ import annotations

import orjson
from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import PAGING, begin
from pubsub_proxy.service.grants import Grantee

routes = Blueprint("grants", __name__)


@routes.get("/v1/grants")
def list_grants() -> Response:
    call, grantee = begin(Grantee, PAGING)
    page = grantee.grants(*call.paging(), call.worker)
    return call.answer_page(page, lambda grant: orjson.Fragment(grant.document))
