"""The evidence by which a client tells that it speaks to an enclave."""

from __future__ import annotations

from flask import Blueprint, Response

from pubsub_proxy.web.control.call import answer

routes = Blueprint("attestation", __name__)


@routes.get("/v1/attestation")
def attestation() -> Response:
    return answer({"enclave": False})
