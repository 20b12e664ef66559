"""/v1/subscriptions, /v1/consumers and /v1/tickets: what a subscriber sets up for its streams."""

from __future__ import annotations

from functools import partial

import orjson
from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import PAGING, ControlCall, answer, begin, no_content
from pubsub_proxy.adapters.http.control.resources import WITH_ETAG, Resources, take_id
from pubsub_proxy.service.subscriptions import Subscriber, SubscriptionHolder
from pubsub_proxy.service.values import Subscription, subscription_etag
from pubsub_schemas.filter_warnings import warnings_field
from pubsub_schemas.requests import check_id, parse_subscription, parse_subscription_batch

routes = Blueprint("subscriptions", __name__, url_prefix="/v1")


@routes.post("/subscriptions")
def create() -> Response:
    call, holder = begin(SubscriptionHolder, WITH_ETAG)
    subscriptions = _subscriptions(call, holder)
    request = parse_subscription(call.document(), call.limits, call.worker)
    stored = holder.create(request, subscriptions.preconditions(request.etag), call.worker)
    return subscriptions.answer_put(stored, True, _location(stored), request.warnings)


@routes.put("/subscriptions/<path:subscription_id>")
def put(subscription_id: str) -> Response:
    call, subscriber = begin(Subscriber, WITH_ETAG)
    check_id(subscription_id, "id")
    subscriptions, document = _subscriptions(call, subscriber), call.document()
    take_id(document, subscription_id)
    request = parse_subscription(document, call.limits, call.worker)._replace(id=subscription_id)
    stored, is_new = subscriber.put(request, subscriptions.preconditions(request.etag), call.worker)
    return subscriptions.answer_put(stored, is_new, _location(stored), request.warnings)


@routes.post("/subscriptions:batch")
def put_batch() -> Response:
    call, subscriber = begin(Subscriber)
    subscriptions = _subscriptions(call, subscriber)
    requests = parse_subscription_batch(call.document(), call.limits, call.worker)
    preconditions = (
        subscriptions.preconditions(request.etag, f"subscriptions[{i}]")
        for i, request in enumerate(requests)
    )
    ids = subscriber.put_batch(requests, preconditions, call.worker)
    warnings = (warning for request in requests for warning in request.warnings)
    return answer({"ids": ids, **warnings_field(warnings)}, 201)


@routes.get("/subscriptions")
def list_own() -> Response:
    call, subscriber = begin(Subscriber, PAGING + WITH_ETAG)
    return call.page(subscriber.subscriptions, _subscriptions(call, subscriber).document)


@routes.get("/subscriptions/<path:subscription_id>")
def get(subscription_id: str) -> Response:
    call, holder = begin(SubscriptionHolder, WITH_ETAG)
    return _subscriptions(call, holder).answer_get(call.wait(holder.get(subscription_id)))


@routes.delete("/subscriptions/<path:subscription_id>")
def delete(subscription_id: str) -> Response:
    call, holder = begin(SubscriptionHolder)
    call.wait(holder.delete(subscription_id, _subscriptions(call, holder).preconditions()))
    return no_content()


@routes.get("/consumers")
def list_consumers() -> Response:
    call, subscriber = begin(Subscriber, PAGING)
    return call.page(
        subscriber.consumers,
        lambda consumer: {"id": consumer.id, "cursor": call.wait(subscriber.cursor_of(consumer))},
    )


@routes.delete("/consumers/<path:consumer>")
def delete_consumer(consumer: str) -> Response:
    call, subscriber = begin(Subscriber)
    call.wait(subscriber.delete_consumer(consumer))
    return no_content()


@routes.post("/tickets")
def create_ticket() -> Response:
    _, subscriber = begin(Subscriber)
    return answer({"ticket": subscriber.issue_ticket()})


def _subscriptions(call: ControlCall, holder: SubscriptionHolder) -> Resources[Subscription]:
    return Resources(call, "subscription", subscription_etag, partial(_show, holder))


def _location(subscription: Subscription) -> str:
    return f"/v1/subscriptions/{subscription.id}"


def _show(holder: SubscriptionHolder, subscription: Subscription) -> bytes:
    partition, matcher = holder.placement(subscription.id)
    shown = {
        "id": subscription.id,
        "filter": orjson.Fragment(subscription.filter),
        "ttl_s": subscription.ttl_s,
        "stream": f"/v1/stream?subscription={subscription.id}",
        "partition": partition,
        "matcher": matcher,
    }
    return orjson.dumps(shown)
