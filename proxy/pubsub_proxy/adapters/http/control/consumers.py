"""/v1/consumers: the positions that the broker keeps for the caller."""

from __future__ import annotations

from functools import partial
from typing import Any

from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import PAGING, Call, begin, no_content
from pubsub_proxy.state import commands
from pubsub_proxy.state.model import Consumer

routes = Blueprint("consumers", __name__, url_prefix="/v1")


@routes.get("/consumers")
def list_own() -> Response:
    call = begin("subscribe", parameters=PAGING)
    return call.page(lambda state: state.consumers(call.owner).values(), partial(_show, call))


@routes.delete("/consumers/<path:consumer>")
def delete(consumer: str) -> Response:
    call = begin("subscribe")
    call.write(partial(commands.delete_consumer, call.owner, consumer))
    return no_content()


def _show(call: Call, consumer: Consumer) -> dict[str, Any]:
    return {"id": consumer.id, "cursor": call.wait(call.broker.log.cursor_at(consumer.position))}
