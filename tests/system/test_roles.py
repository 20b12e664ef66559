"""Walks all of the application's routes, so that none can be added without a role."""

import re

from pubsub_proxy.adapters.http import control
from pubsub_schemas.identity import ROLES
from support.broker import problem

ROLE_OF = {
    **dict.fromkeys(["subscriptions", "consumers", "tickets", "stream", "grants"], "subscribe"),
    **dict.fromkeys(["blocks", "audit", "erasures", "id-windows"], "admin"),
    **dict.fromkeys(["cluster", "log", "metrics"], "operator"),
    **dict.fromkeys(["events:search", "events:latest"], "subscribe"),
    **dict.fromkeys(["invitations", "credentials"], "admin"),
    "webhooks": "subscribe",
    "events": "publish",
    "usage": "admin or operator",
    **dict.fromkeys(["policies", "partners", "indexes"], "grant"),
}
# Whole routes, not prefixes, so that a new route beneath one of them is not exempt too.
NEEDS_NO_PARTICULAR_ROLE = {
    *("/v1/whoami", "/v1/explain", "/v1/attestation", "/healthz", "/readyz"),
    *("/", "/console", "/console/", "/console/<path:name>", "/openapi.json", "/asyncapi.json"),
}


def test_every_route_refuses_all_other_roles(orgs):
    lacking = {role: orgs("a", "acme", roles=ROLES - {role}, token=True) for role in ROLES}
    lacking["admin or operator"] = orgs("a", "acme", roles=ROLES - {"admin", "operator"})
    for route in control.create_app().url_map.iter_rules():
        subject = re.match(r"(?:/v1)?/(events:\w+|[\w-]*)", route.rule)[1]
        is_enrolment = route.endpoint == "credentials"  # The POST alone, which test_enrolment has.
        if route.rule not in NEEDS_NO_PARTICULAR_ROLE and not is_enrolment:
            caller, path = lacking[ROLE_OF[subject]], re.sub("<.*?>", "x", route.rule)
            for method in route.methods - {"HEAD", "OPTIONS"}:
                problem(caller.http.request(method, path), 403, "missing_role")
