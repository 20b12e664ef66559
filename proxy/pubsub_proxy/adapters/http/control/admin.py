"""/v1/blocks and /v1/audit: what an org's admins see and do."""

from __future__ import annotations

from functools import partial
from typing import Any

import orjson
from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import PAGING, answer, begin, no_content
from pubsub_proxy.state import commands
from pubsub_proxy.state.model import AuditEntry, Block
from pubsub_schemas.identity import check_name
from pubsub_schemas.times import format_time

routes = Blueprint("admin", __name__, url_prefix="/v1")


@routes.put("/blocks/<path:name>")
def block(name: str) -> Response:
    call = begin("admin")
    made, is_new = call.write(partial(commands.block, call.owner, check_name(name, "name")))
    return answer(_show_block(made), 201 if is_new else 200)


@routes.delete("/blocks/<path:name>")
def unblock(name: str) -> Response:
    call = begin("admin")
    call.write(partial(commands.unblock, call.owner, name))
    return no_content()


@routes.get("/blocks")
def list_blocks() -> Response:
    call = begin("admin", parameters=PAGING)
    org = call.owner.org
    return call.page(lambda s: (b for b in s.blocks(org).values() if not b.lifted), _show_block)


@routes.get("/audit")
def audit() -> Response:
    call = begin("admin", parameters=PAGING)
    return call.page(lambda state: state.audit(call.owner.org), _show_entry)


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
