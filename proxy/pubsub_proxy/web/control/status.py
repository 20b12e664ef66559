"""What the broker says about itself, and about its caller."""

from __future__ import annotations

from flask import Blueprint, Response

from pubsub_proxy.web.control.call import answer, begin
from pubsub_schemas.errors import Unavailable

routes = Blueprint("status", __name__)


@routes.get("/readyz")
def readiness() -> Response:
    call = begin(None, or_anonymous=True)
    if not call.read(lambda _: call.broker.pool.ready):
        raise Unavailable("a matcher is out of reach", "events are kept, and flow once it is back")
    return answer({"status": "ready"})


@routes.get("/v1/whoami")
def whoami() -> Response:
    who = begin(None).credential.identity
    groups, roles = sorted(who.groups), sorted(who.roles)
    return answer({"org": who.org, "name": who.name, "groups": groups, "roles": roles})
