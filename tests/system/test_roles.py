"""No route can be added without a role: this goes through all that the application has."""

import re

from pubsub_proxy.adapters.http import control
from pubsub_schemas.identity import ROLES
from support.broker import problem

ROLE_OF = {
    **dict.fromkeys(["subscriptions", "consumers", "tickets", "stream"], "subscribe"),
    **dict.fromkeys(["blocks", "audit"], "admin"),
    **dict.fromkeys(["cluster", "log", "metrics"], "operator"),
    "events": "publish",
    "policies": "grant",
}
WITHOUT_ONE = {"whoami", "explain", "attestation", "healthz", "readyz", "console", ""}
DOCUMENTS = {"openapi", "asyncapi"}


def test_every_route_refuses_all_other_roles(orgs):
    lacking = {role: orgs("a", "acme", roles=ROLES - {role}, token=True) for role in ROLES}
    for route in control.create_app().url_map.iter_rules():
        subject = re.match(r"(?:/v1)?/(\w*)", route.rule)[1]
        if subject not in WITHOUT_ONE | DOCUMENTS:
            caller, path = lacking[ROLE_OF[subject]], re.sub("<.*?>", "x", route.rule)
            for method in route.methods - {"HEAD", "OPTIONS"}:
                problem(caller.http.request(method, path), 403, "missing_role")
