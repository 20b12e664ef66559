"""/v1/usage: what an org uses of the broker or, for the operator, what each org does."""

from __future__ import annotations

from flask import Blueprint, Response

from pubsub_proxy.adapters.http.control.call import PAGING, answer, begin, current_call
from pubsub_proxy.service.usage.of_all import BrokerUsage
from pubsub_proxy.service.usage.of_org import OrgUsage

routes = Blueprint("usage", __name__, url_prefix="/v1")


@routes.get("/usage")
def usage() -> Response:
    """The caller's role decides which it gets. One that has both gets its own org's by default."""
    roles = current_call().caller.identity.roles
    is_only_operator = BrokerUsage.ROLE in roles and OrgUsage.ROLE not in roles
    report: BrokerUsage | OrgUsage
    call, report = begin(BrokerUsage if is_only_operator else OrgUsage, (*PAGING, "all"))
    if call.flag("all"):
        report = call.caller.acting_as(BrokerUsage)
    return answer(report.page(*call.paging(), call.worker))
