"""/v1/subscriptions and /v1/tickets."""

from __future__ import annotations

import time
from functools import partial

import orjson
from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import PAGING, Call, answer, begin
from pubsub_proxy.adapters.http.control.resources import WITH_ETAG, Resources, take_id
from pubsub_proxy.matching.placement import partition_of
from pubsub_proxy.state import commands
from pubsub_proxy.state.model import Subscription
from pubsub_proxy.state.preconditions import subscription_etag
from pubsub_schemas.filter_warnings import warnings_field
from pubsub_schemas.requests import check_id, parse_subscription, parse_subscription_batch

routes = Blueprint("subscriptions", __name__, url_prefix="/v1")


@routes.post("/subscriptions")
def create() -> Response:
    return _put(begin("subscribe", or_anonymous=True, parameters=WITH_ETAG), None)


@routes.put("/subscriptions/<path:subscription_id>")
def put(subscription_id: str) -> Response:
    return _put(begin("subscribe", parameters=WITH_ETAG), check_id(subscription_id, "id"))


@routes.post("/subscriptions:batch")
def put_batch() -> Response:
    call = begin("subscribe")
    subscriptions = _subscriptions(call)
    requests = parse_subscription_batch(call.document(), call.settings)
    guards = [
        subscriptions.put_guard(request.id, request.etag, f"subscriptions[{i}]")
        for i, request in enumerate(requests)
    ]
    results = call.wait(call.broker.put_subscriptions(call.credential, requests, guards))
    ids = [subscription.id for subscription, _ in results]
    warnings = (warning for request in requests for warning in request.warnings)
    return answer({"ids": ids, **warnings_field(warnings)}, 201)


@routes.get("/subscriptions")
def list_own() -> Response:
    call = begin("subscribe", parameters=PAGING + WITH_ETAG)
    return _subscriptions(call).page(lambda state: state.subscriptions(call.owner).values())


@routes.get("/subscriptions/<path:subscription_id>")
def get(subscription_id: str) -> Response:
    call = begin("subscribe", or_anonymous=True, parameters=WITH_ETAG)
    return _subscriptions(call).get(subscription_id)


@routes.delete("/subscriptions/<path:subscription_id>")
def delete(subscription_id: str) -> Response:
    call = begin("subscribe", or_anonymous=True)
    command = partial(commands.delete_subscription, call.owner, subscription_id)
    return _subscriptions(call).delete(subscription_id, command)


@routes.post("/tickets")
def create_ticket() -> Response:
    call = begin("subscribe")
    return answer({"ticket": call.tickets.issue(call.credential, time.time())})


def _put(call: Call, subscription_id: str | None) -> Response:
    subscriptions, document = _subscriptions(call), call.document()
    if subscription_id is not None:
        take_id(document, subscription_id)
    request = parse_subscription(document, call.settings)._replace(id=subscription_id)
    guard = subscriptions.put_guard(subscription_id, request.etag)
    [(stored, is_new)] = call.wait(
        call.broker.put_subscriptions(call.credential, [request], [guard])
    )
    location = f"/v1/subscriptions/{stored.id}"
    return subscriptions.put_answer(stored, is_new, location, request.warnings)


def _subscriptions(call: Call) -> Resources[Subscription]:
    return Resources(
        call,
        "subscription",
        lambda state, each: state.subscription(call.owner, each),
        subscription_etag,
        partial(_show, call),
    )


def _show(call: Call, subscription: Subscription) -> bytes:
    partition = partition_of(call.owner, subscription.id, call.settings.partitions)
    shown = {
        "id": subscription.id,
        "filter": orjson.Fragment(subscription.filter),
        "ttl_s": subscription.ttl_s,
        "stream": f"/v1/stream?subscription={subscription.id}",
        "partition": partition,
        "matcher": call.broker.pool.holder_of(partition),
    }
    return orjson.dumps(shown)
