"""/v1/invitations and /v1/credentials. `App` serves the POST of the latter, on the event loop."""

from __future__ import annotations

import json
from typing import Any

from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import PAGING, answer, begin, no_content
from pubsub_proxy.service.credentials import CredentialAdmin, ListedCredential
from pubsub_proxy.service.enrolment import Enrolment
from pubsub_proxy.service.invitations import Inviter
from pubsub_schemas.identity import Identity
from pubsub_schemas.times import SECOND_NS, format_time

PATH = "/v1/credentials"

routes = Blueprint("credentials", __name__)


@routes.post("/v1/invitations")
def invite() -> Response:
    call, inviter = begin(Inviter)
    invitation, code = inviter.invite(call.document(), call.worker)
    shown = {"code": code, "credential": invitation.id, **show_identity(invitation.identity)}
    terms = {"valid_for_s": invitation.term_s, "expires": _time(invitation.expires_at_s)}
    return answer(shown | terms, 201)


@routes.get(PATH)
def list_credentials() -> Response:
    call, admin = begin(CredentialAdmin, PAGING)
    return call.answer_page(admin.credentials(*call.paging(), call.worker), _show_listed)


@routes.delete(f"{PATH}/<credential_id>")
def revoke(credential_id: str) -> Response:
    call, admin = begin(CredentialAdmin)
    call.wait(admin.revoke(credential_id))
    return no_content()


def show_identity(who: Identity) -> dict[str, Any]:
    groups, roles = sorted(who.groups), sorted(who.roles)
    return {"org": who.org, "name": who.name, "groups": groups, "roles": roles}


def show_enrolment(enrolment: Enrolment) -> dict[str, Any]:
    return {
        "id": enrolment.id,
        **show_identity(enrolment.identity),
        "expires": _time(enrolment.expires_at_s),
        "certificate": enrolment.certificate,
        "ca": enrolment.server_cas,
    }


def _show_listed(listed: ListedCredential) -> dict[str, Any]:
    issued, revocation = listed
    return {
        "id": issued.id,
        "name": issued.name,
        **json.loads(issued.rights),
        "invited_by": issued.inviter,
        "issued": _time(issued.issued_at_s),
        "renewed": None if issued.renewed_at_s is None else _time(issued.renewed_at_s),
        "expires": _time(issued.expires_at_s),
        "revoked": None if revocation is None else format_time(revocation.time_ns),
    }


def _time(time_s: float) -> str:
    """In whole seconds, as a certificate has its dates."""
    return format_time(int(time_s) * SECOND_NS)
