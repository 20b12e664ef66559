"""/v1/log: the store's ciphertext, for backups of a log that only this process can open."""

from __future__ import annotations

import asyncio
import base64

from flask import Blueprint, Response, current_app

from pubsub_proxy.adapters.http.control.call import answer, begin
from pubsub_proxy.log.chain import READ_BYTES
from pubsub_proxy.log.sealing import digest_of
from pubsub_proxy.log.store import Gone, Source
from pubsub_schemas.errors import Conflict, Invalid, NotFound

routes = Blueprint("log", __name__, url_prefix="/v1")

_HOLD_S = 30
_DIGITS_MAX = 18


class _HeldCheckpoint:
    """A store gives a checkpoint only whole, so one is kept in memory from page to page."""

    def __init__(self) -> None:
        self._id = ""
        self._parts: list[bytes] = []
        self._lock = asyncio.Lock()
        self._expiry: asyncio.TimerHandle | None = None

    async def page(self, store: Source, after: str | None) -> tuple[list[bytes], str | None]:
        """Some parts, and the `after` of the next page."""
        wanted, _, count = (after or "").partition(".")
        start = end = 0 if after is None else _number(count, "after")
        async with self._lock:
            if after is None or wanted != self._id:
                self._hold(await store.load_checkpoint())
        if after is not None and wanted != self._id:
            problem = "a newer checkpoint has replaced this one"
            raise Conflict(problem, "start again without `after`", code="checkpoint_replaced")
        parts, size = self._parts, 0
        while end < len(parts) and size < READ_BYTES:
            size, end = size + len(parts[end]), end + 1
        if end < len(parts):
            return parts[start:end], f"{self._id}.{end}"
        self._hold([])
        return parts[start:], None

    def _hold(self, parts: list[bytes]) -> None:
        if self._expiry is not None:
            self._expiry.cancel()
        self._id, self._parts = digest_of(parts[0]).hex() if parts else "", parts
        if parts:
            self._expiry = asyncio.get_running_loop().call_later(_HOLD_S, self._hold, [])


routes.record(lambda setup: setup.app.extensions.update(checkpoint=_HeldCheckpoint()))


@routes.get("/log")
def show() -> Response:
    call = begin("operator")
    log = call.broker.log
    return answer({"id": log.keys.log_id.hex(), "last": call.wait(log.store.last())})


@routes.get("/log/records")
def read_records() -> Response:
    call = begin("operator", parameters=["first"])
    first = _number(call.query.one("first") or "", "first")
    try:
        blobs = call.wait(call.broker.log.store.read(first, READ_BYTES))
    except Gone:
        fix = "ask for one that is written and not yet trimmed"
        raise NotFound("the log has no such record", fix, code="no_record") from None
    return answer({"items": _encoded(blobs)})


@routes.get("/log/checkpoint")
def read_checkpoint() -> Response:
    call = begin("operator", parameters=["after"])
    held: _HeldCheckpoint = current_app.extensions["checkpoint"]
    parts, after = call.wait(held.page(call.broker.log.store, call.query.one("after")))
    return answer({"items": _encoded(parts), "next": after})


def _number(text: str, field: str) -> int:
    if not (text.isdecimal() and len(text) <= _DIGITS_MAX and int(text) > 0):
        fix = "give a record's number" if field == "first" else "give the last page's `next`"
        raise Invalid(field, "this is missing or malformed", fix)
    return int(text)


def _encoded(blobs: list[bytes]) -> list[str]:
    return [base64.b64encode(blob).decode() for blob in blobs]
