"""/v1/subscriptions and /v1/tickets."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

import orjson
from flask import Blueprint, Response

from pubsub_proxy.routing.placement import partition_of
from pubsub_proxy.state import commands
from pubsub_proxy.state.model import Subscription
from pubsub_proxy.web.control.call import PAGING, Call, answer, begin, no_content
from pubsub_schemas.requests import check_id, parse_subscription, parse_subscription_batch

routes = Blueprint("subscriptions", __name__, url_prefix="/v1")


@routes.post("/subscriptions")
def create() -> Response:
    return _put(begin("subscribe", or_anonymous=True), None)


@routes.put("/subscriptions/<path:subscription_id>")
def put(subscription_id: str) -> Response:
    return _put(begin("subscribe"), check_id(subscription_id, "id"))


@routes.post("/subscriptions:batch")
def put_batch() -> Response:
    call = begin("subscribe")
    requests = parse_subscription_batch(call.document(), call.settings)
    results = call.wait(call.broker.put_subscriptions(call.credential, requests))
    return answer({"ids": [subscription.id for subscription, _ in results]}, 201)


@routes.get("/subscriptions")
def list_own() -> Response:
    call = begin("subscribe", parameters=PAGING)
    return call.page(lambda state: state.subscriptions(call.owner).values(), partial(_show, call))


@routes.get("/subscriptions/<path:subscription_id>")
def get(subscription_id: str) -> Response:
    call = begin("subscribe", or_anonymous=True)
    subscription = call.read(lambda state: state.subscription(call.owner, subscription_id))
    return answer(_show(call, subscription))


@routes.delete("/subscriptions/<path:subscription_id>")
def delete(subscription_id: str) -> Response:
    call = begin("subscribe", or_anonymous=True)
    call.write(partial(commands.delete_subscription, call.owner, subscription_id))
    return no_content()


@routes.post("/tickets")
def create_ticket() -> Response:
    call = begin("subscribe")
    return answer({"ticket": call.tickets.issue(call.credential, time.time())})


def _put(call: Call, subscription_id: str | None) -> Response:
    request = parse_subscription(call.document(), call.settings)._replace(id=subscription_id)
    [(subscription, is_new)] = call.wait(call.broker.put_subscriptions(call.credential, [request]))
    location = f"/v1/subscriptions/{subscription.id}"
    return answer(_show(call, subscription), 201 if is_new else 200, location)


def _show(call: Call, subscription: Subscription) -> dict[str, Any]:
    partition = partition_of(call.owner, subscription.id, call.settings.partitions)
    return {
        "id": subscription.id,
        "filter": orjson.Fragment(subscription.filter),
        "ttl_s": subscription.ttl_s,
        "stream": f"/v1/stream?subscription={subscription.id}",
        "partition": partition,
        "matcher": call.broker.pool.holder_of(partition),
    }
