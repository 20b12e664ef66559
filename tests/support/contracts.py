"""A publisher with policies that start and end, and a partner for each, for tests of clocks."""

import time

from pubsub_schemas.times import SECOND_NS, format_time
from support.clock import DAY_S, YEAR_S

ROLES = "publish", "subscribe", "grant", "admin", "operator"


def in_days(days):
    return format_time(time.time_ns() + round(days * DAY_S) * SECOND_NS)


def lasting_caller(broker, name, org):
    """Its token outlasts any jump of the clock."""
    return broker.caller(name, org, roles=ROLES, token=True, valid_for_s=2 * YEAR_S)


class Contracts:
    """`future`'s contract starts in 30 days, and `present`'s ends then."""

    def __init__(self, broker):
        self.desk, self.future, self.present, self.newcomer = (
            lasting_caller(broker, "app", org) for org in ("acme", "future", "present", "newcomer")
        )
        self.desk.grant("future", group="org:future", since=in_days(30))
        self.desk.grant("present", group="org:present", until=in_days(30))
        for partner in (self.future, self.present, self.newcomer):
            partner.subscribe()

    def replayed_to(self, partner):
        stream = partner.stream()
        events = stream.until(partner.publish({})["cursor"])
        stream.close()
        return [event["data"]["n"] for event in events if event["publisher"] == "acme"]
