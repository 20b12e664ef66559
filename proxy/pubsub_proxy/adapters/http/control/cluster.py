"""/v1/cluster."""

from __future__ import annotations

from functools import partial

from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import answer, begin, no_content
from pubsub_proxy.base.addresses import Address
from pubsub_proxy.service import cluster
from pubsub_proxy.state import log_time
from pubsub_proxy.state.model import MatcherState
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import Invalid
from pubsub_schemas.times import format_time, parse_time

routes = Blueprint("cluster", __name__, url_prefix="/v1")


@routes.get("/cluster")
def show() -> Response:
    call = begin("operator")
    return answer(call.read(lambda _: cluster.describe(call.broker)))


@routes.post("/cluster/matchers")
def add() -> Response:
    call = begin("operator")
    address: Address | None
    match call.document() if call.body else {}:
        case {"address": str(text), **rest} if not rest:
            address = Address.parse(text, "address", Invalid)
        case {**rest} if not rest:
            address = None
        case _:
            raise Invalid("body", "this is not a matcher", 'send {"address": "HOST:PORT"} or {}')
    return answer(call.wait(cluster.add(call.broker, call.credential, address)), 201)


@routes.post("/cluster/matchers/<name>/drain")
def drain(name: str) -> Response:
    call = begin("operator")
    emptying = cluster.empty(call.broker, call.credential, name, MatcherState.DRAINED)
    return answer(call.wait(emptying))


@routes.delete("/cluster/matchers/<name>")
def remove(name: str) -> Response:
    call = begin("operator")
    call.wait(cluster.empty(call.broker, call.credential, name, MatcherState.LEAVING))
    return no_content()


@routes.post("/cluster/time:rewind")
def rewind_time() -> Response:
    call = begin("operator")
    now_ns = parse_time(check_object(call.document(), "", ["now"], [])["now"])
    if now_ns is None:
        raise Invalid("now", "this is not a time", "give the present time, by your own clock")
    before_ns, after_ns = call.write(partial(log_time.rewind, now_ns))
    return answer({"before": format_time(before_ns), "after": format_time(after_ns)})
