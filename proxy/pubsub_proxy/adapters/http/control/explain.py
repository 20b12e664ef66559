"""/v1/explain: why a filter matches an event or does not."""

from __future__ import annotations

import orjson
from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import answer, begin
from pubsub_proxy.service.explain import Explainer

routes = Blueprint("explain", __name__)


@routes.post("/v1/explain")
def explain() -> Response:
    call, explainer = begin(Explainer)
    return answer(orjson.Fragment(explainer.explain(call.body, call.worker)))
