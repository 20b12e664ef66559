"""/v1/blocks and /v1/audit: an org's blocked identities, and its audit trail and access audit."""

from __future__ import annotations

import json
from typing import Any

import orjson
from flask import Blueprint, Response

from pubsub_policy.audience import group_of
from pubsub_policy.partners import as_written, starts_as_text
from pubsub_proxy.adapters.http.control.call import PAGING, answer, begin, no_content
from pubsub_proxy.service.access_audit.auditor import Auditor
from pubsub_proxy.service.admin import Admin
from pubsub_proxy.service.values import Action, AddressedEvents, AuditEntry, Block
from pubsub_schemas import strict_json
from pubsub_schemas.times import format_time

routes = Blueprint("blocks_and_audit", __name__, url_prefix="/v1")


@routes.put("/blocks/<path:name>")
def block(name: str) -> Response:
    call, admin = begin(Admin)
    made, is_new = call.wait(admin.block(name))
    return answer(_show_block(made), 201 if is_new else 200)


@routes.delete("/blocks/<path:name>")
def unblock(name: str) -> Response:
    call, admin = begin(Admin)
    call.wait(admin.unblock(name))
    return no_content()


@routes.get("/blocks")
def list_blocks() -> Response:
    call, admin = begin(Admin, PAGING)
    return call.page(admin.blocks, _show_block)


@routes.get("/audit")
def audit() -> Response:
    call, admin = begin(Admin, (*PAGING, "all"))
    return call.answer_page(admin.audit(call.flag("all"), *call.paging(), call.worker), _show_entry)


@routes.post("/audit:access")
def audit_access() -> Response:
    call, auditor = begin(Auditor, ["after"])
    page = auditor.access(call.document(), call.query.one("after"), call.worker)
    return answer(orjson.Fragment(strict_json.dumps(page)))  # Integers in `fields` stay exact.


def _show_block(shown: Block) -> dict[str, Any]:
    return {"name": shown.id, "time": format_time(shown.time_ns), "by": shown.by}


def _show_entry(entry: AuditEntry | AddressedEvents) -> dict[str, Any]:
    if isinstance(entry, AddressedEvents):
        return _show_addressed(entry)
    shown: dict[str, Any] = {
        "number": None if entry.action == Action.CREDENTIAL_RENEW else int(entry.id),
        "time": format_time(entry.time_ns),
        "by": entry.by,
        "action": entry.action,
        "target": entry.target,
        "policy": None,
    }
    if entry.document is None:
        return shown
    if entry.action == Action.POLICY_PUT:
        return shown | {"policy": orjson.Fragment(entry.document)}
    if entry.action in (Action.INVITATION_CREATE, Action.CREDENTIAL_ISSUE):
        return shown | {"credential": orjson.Fragment(entry.document)}
    stored = json.loads(entry.document)
    partner = as_written(stored) | {
        "suspended": stored["suspended"],
        "starts": starts_as_text(stored),
    }
    return shown | {"partner": orjson.Fragment(strict_json.dumps(partner))}


def _show_addressed(entry: AddressedEvents) -> dict[str, Any]:
    return {
        "number": None,
        "time": format_time(entry.first_ns),
        "by": entry.by,
        "action": Action.PUBLISH_TO,
        "target": group_of(entry.audience),
        "policy": None,
        "last": format_time(entry.last_ns),
        "requests": entry.requests,
        "events": entry.events,
    }
