"""/v1/cluster: the operator's control of matchers, blocked orgs, and the log's time and level."""

from __future__ import annotations

from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import PAGING, answer, begin, no_content
from pubsub_proxy.base.addresses import Address
from pubsub_proxy.service.cluster import MatcherOperator
from pubsub_proxy.service.operations import Operator
from pubsub_proxy.service.org_blocks import OrgBlocker
from pubsub_proxy.service.values import OrgBlock
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import Invalid
from pubsub_schemas.times import format_time, parse_time

routes = Blueprint("cluster", __name__, url_prefix="/v1")


@routes.get("/cluster")
def show() -> Response:
    call, operator = begin(MatcherOperator)
    return answer(call.wait(operator.describe()))


@routes.post("/cluster/matchers")
def add() -> Response:
    call, operator = begin(MatcherOperator)
    address: Address | None
    match call.document() if call.body else {}:
        case {"address": str(text), **rest} if not rest:
            address = Address.parse(text, "address", Invalid)
        case {**rest} if not rest:
            address = None
        case _:
            raise Invalid("body", "this is not a matcher", 'send {"address": "HOST:PORT"} or {}')
    return answer(call.wait(operator.add(address)), 201)


@routes.post("/cluster/matchers/<name>/drain")
def drain(name: str) -> Response:
    call, operator = begin(MatcherOperator)
    return answer(call.wait(operator.drain(name)))


@routes.delete("/cluster/matchers/<name>")
def remove(name: str) -> Response:
    call, operator = begin(MatcherOperator)
    call.wait(operator.remove(name))
    return no_content()


@routes.put("/cluster/blocks/<path:org>")
def block_org(org: str) -> Response:
    call, operator = begin(OrgBlocker)
    made, is_new = call.wait(operator.block(org))
    return answer(_show_block(made), 201 if is_new else 200)


@routes.delete("/cluster/blocks/<path:org>")
def unblock_org(org: str) -> Response:
    call, operator = begin(OrgBlocker)
    call.wait(operator.unblock(org))
    return no_content()


@routes.get("/cluster/blocks")
def list_org_blocks() -> Response:
    call, operator = begin(OrgBlocker, PAGING)
    return call.page(operator.blocks, _show_block)


@routes.post("/cluster/time:rewind")
def rewind_time() -> Response:
    call, operator = begin(Operator)
    now_ns = parse_time(check_object(call.document(), "", ["now"], [])["now"])
    if now_ns is None:
        raise Invalid("now", "this is not a time", "give the present time, by your own clock")
    before_ns, after_ns = call.wait(operator.rewind_time(now_ns))
    return answer({"before": format_time(before_ns), "after": format_time(after_ns)})


@routes.post("/cluster/level:raise")
def raise_level() -> Response:
    call, operator = begin(Operator)
    level = check_object(call.document(), "", ["level"], [])["level"]
    if type(level) is not int or level < 1:
        raise Invalid("level", "this is not a level", "give `max_level` from GET /v1/cluster")
    before, after = call.wait(operator.raise_level(level))
    return answer({"before": before, "after": after})


def _show_block(shown: OrgBlock) -> dict[str, str]:
    return {"org": shown.id, "time": format_time(shown.time_ns), "by": shown.by}
