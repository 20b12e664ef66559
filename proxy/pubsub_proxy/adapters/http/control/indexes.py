"""/v1/indexes: the paths by whose values an org has its events indexed."""

from __future__ import annotations

from operator import attrgetter

import orjson
from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import PAGING, ControlCall, begin, no_content
from pubsub_proxy.adapters.http.control.resources import WITH_ETAG, Resources, take_id
from pubsub_proxy.service.indexes import IndexKeeper, IndexStatus
from pubsub_schemas.documents import take_answer_fields
from pubsub_schemas.filter_warnings import path_warnings

routes = Blueprint("indexes", __name__, url_prefix="/v1/indexes")


@routes.put("/<name>")
def put(name: str) -> Response:
    call, keeper = begin(IndexKeeper, WITH_ETAG)
    indexes, document = _indexes(call), call.document()
    take_id(document, name, name="name")
    preconditions = indexes.preconditions(take_answer_fields(document))
    index, is_new = call.wait(keeper.put(name, document, preconditions))
    warnings = path_warnings(index.path, "path")
    return indexes.answer_put(index, is_new, f"/v1/indexes/{name}", warnings)


@routes.get("")
def list_own() -> Response:
    call, keeper = begin(IndexKeeper, PAGING + WITH_ETAG)
    return call.page(keeper.indexes, _indexes(call).document)


@routes.get("/<name>")
def get(name: str) -> Response:
    call, keeper = begin(IndexKeeper, WITH_ETAG)
    return _indexes(call).answer_get(call.wait(keeper.get(name)))


@routes.delete("/<name>")
def delete(name: str) -> Response:
    call, keeper = begin(IndexKeeper)
    call.wait(keeper.delete(name, _indexes(call).preconditions()))
    return no_content()


def _indexes(call: ControlCall) -> Resources[IndexStatus]:
    return Resources(call, "index", attrgetter("etag"), _show)


def _show(index: IndexStatus) -> bytes:
    return orjson.dumps({"name": index.id, "path": index.path, "ready": index.ready})
