"""The evidence by which a client tells that it speaks to an enclave."""

from __future__ import annotations

from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import answer, begin

routes = Blueprint("attestation", __name__)


@routes.get("/v1/attestation")
def attestation() -> Response:
    trust = begin(None, or_anonymous=True).trust
    return answer(trust.vault.evidence(trust.server_certificate))
