"""What the broker says about itself, and about its caller."""

from __future__ import annotations

from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import answer, begin
from pubsub_schemas.errors import Unavailable

routes = Blueprint("status", __name__)


@routes.get("/readyz")
def readiness() -> Response:
    """A proxy that can still store a revocation stays ready, unless the probe is `strict`."""
    call = begin(None, or_anonymous=True, parameters=["strict"])
    is_strict = call.flag("strict")
    call.wait(call.broker.check_log())
    if not call.read(lambda _: call.broker.pool.ready):
        raise Unavailable("a matcher is out of reach", "events are kept, and flow once it is back")
    if not (codes := call.read(lambda _: [each.code for each in call.broker.health.problems()])):
        return answer({"status": "ready"})
    if is_strict:
        raise Unavailable(f"the broker reports {', '.join(codes)}", "the proxy's own log says more")
    return answer({"status": "degraded", "problems": codes})


@routes.get("/v1/whoami")
def whoami() -> Response:
    who = begin(None).credential.identity
    groups, roles = sorted(who.groups), sorted(who.roles)
    return answer({"org": who.org, "name": who.name, "groups": groups, "roles": roles})
