"""/v1/erasures: hides for good those of an org's events so far that match a filter."""

from __future__ import annotations

from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import answer, begin
from pubsub_proxy.service.erasures import Eraser

routes = Blueprint("erasures", __name__)


@routes.post("/v1/erasures")
def erase() -> Response:
    call, eraser = begin(Eraser)
    return answer(eraser.erase(call.document(), call.worker), 201)
