"""/openapi.json and /asyncapi.json: the API's description of itself, for tools."""

from __future__ import annotations

from functools import cache

import orjson
from flask import Blueprint, Response, request

from pubsub_proxy.adapters.http.control.call import answer
from pubsub_proxy.adapters.http.documents.asyncapi import asyncapi
from pubsub_proxy.adapters.http.documents.openapi import openapi

routes = Blueprint("documents", __name__)


@routes.get("/openapi.json")
def show_openapi() -> Response:
    return answer(_serialized_openapi())


@routes.get("/asyncapi.json")
def show_asyncapi() -> Response:
    return answer(asyncapi(request.host))


@cache
def _serialized_openapi() -> orjson.Fragment:
    return orjson.Fragment(orjson.dumps(openapi()))
