"""/v1/log: the log's sealed records and checkpoint, for backups over the network."""

from __future__ import annotations

import base64

from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import answer, begin
from pubsub_proxy.service.operations import Operator
from pubsub_schemas.errors import Invalid

routes = Blueprint("log", __name__, url_prefix="/v1")

_DIGITS_MAX = 18


@routes.get("/log")
def show() -> Response:
    call, operator = begin(Operator)
    log_id, last = call.wait(operator.log_head())
    return answer({"id": log_id.hex(), "last": last})


@routes.get("/log/records")
def read_records() -> Response:
    call, operator = begin(Operator, ["first"])
    first = _number(call.query.one("first") or "", "first", "give a record's number")
    return answer({"items": _encoded(call.wait(operator.records(first)))})


@routes.get("/log/checkpoint")
def read_checkpoint() -> Response:
    call, operator = begin(Operator, ["after"])
    start = None
    if (after := call.query.one("after")) is not None:
        checkpoint_id, _, index = after.partition(".")
        start = checkpoint_id, _number(index, "after", "give the last page's `next`")
    parts, rest = call.wait(operator.checkpoint(start))
    return answer({"items": _encoded(parts), "next": rest and f"{rest[0]}.{rest[1]}"})


def _number(text: str, field: str, fix: str) -> int:
    if not (text.isdecimal() and len(text) <= _DIGITS_MAX and int(text) > 0):
        raise Invalid(field, "this is missing or malformed", fix)
    return int(text)


def _encoded(blobs: list[bytes]) -> list[str]:
    return [base64.b64encode(blob).decode() for blob in blobs]
