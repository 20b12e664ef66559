"""The control routes, in Flask. They run in threads, and reach the broker through a `Call`."""

from __future__ import annotations

from flask import Flask, Response
from werkzeug import exceptions

from pubsub_proxy.adapters.http.control import (
    admin,
    attestation,
    cluster,
    console,
    consumers,
    documents,
    explain,
    log,
    metrics,
    policies,
    status,
    subscriptions,
)
from pubsub_proxy.net.http.replies import problem
from pubsub_schemas.errors import MethodNotAllowed, NotFound


def create_app() -> Flask:
    app = Flask(__name__, static_folder=None)
    app.url_map.merge_slashes = False  # It would redirect, which drops the body.
    for_tenants = subscriptions, consumers, policies, explain, admin
    for module in (*for_tenants, cluster, log, status, attestation, metrics, documents, console):
        app.register_blueprint(module.routes)
    # `App` serves these. They are listed so that a wrong method gets the right answer.
    app.add_url_rule("/v1/events", "events", methods=["POST"])
    app.add_url_rule("/healthz", "health")
    app.add_url_rule("/v1/stream", view_func=_head_of_stream)
    app.register_error_handler(Exception, _refuse)
    return app


def _head_of_stream() -> Response:
    """Flask gives every GET a HEAD."""
    raise exceptions.MethodNotAllowed(["GET"])


def _refuse(error: Exception) -> Response:
    more = []
    if isinstance(error, exceptions.MethodNotAllowed):
        allowed = ", ".join(sorted(error.valid_methods or ()))
        more = [("Allow", allowed)]
        error = MethodNotAllowed("this route does not take this method", f"use one of {allowed}")
    elif isinstance(error, exceptions.HTTPException):
        error = NotFound("there is no such route", "check the path, which starts with /v1/")
    code, headers, body = problem(error)
    return Response(body, code, [(name.decode(), value.decode()) for name, value in headers] + more)
