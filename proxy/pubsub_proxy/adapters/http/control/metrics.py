"""/metrics, for Prometheus."""

from __future__ import annotations

from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import begin

routes = Blueprint("metrics", __name__)

_HEADERS = {"Cache-Control": "no-store", "Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


@routes.get("/metrics")
def scrape() -> Response:
    call = begin("operator")
    return Response(call.wait(call.scrape()), headers=_HEADERS)
