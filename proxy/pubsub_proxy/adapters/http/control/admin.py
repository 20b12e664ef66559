"""/v1/blocks and /v1/audit: an org's blocked identities, and its audit trail."""

from __future__ import annotations

from functools import partial
from typing import Any

import orjson
from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import PAGING, answer, begin, no_content
from pubsub_proxy.service.admin import Admin
from pubsub_proxy.service.values import AuditEntry, Block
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
    return call.page(partial(admin.audit, call.flag("all")), _show_entry)


def _show_block(shown: Block) -> dict[str, Any]:
    return {"name": shown.id, "time": format_time(shown.time_ns), "by": shown.by}


def _show_entry(entry: AuditEntry) -> dict[str, Any]:
    return {
        "number": int(entry.id),
        "time": format_time(entry.time_ns),
        "by": entry.by,
        "action": entry.action,
        "target": entry.target,
        "policy": None if entry.document is None else orjson.Fragment(entry.document),
    }
