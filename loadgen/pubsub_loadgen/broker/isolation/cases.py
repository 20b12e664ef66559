"""The named scenarios: known ways in which one org can harm others within the default limits."""

from __future__ import annotations

from pubsub_loadgen.broker.isolation import receivers
from pubsub_loadgen.broker.isolation.scenario import Scenario
from pubsub_loadgen.broker.isolation.shapes.mqtt import MQTT
from pubsub_loadgen.broker.isolation.shapes.requests import REQUESTS
from pubsub_loadgen.broker.isolation.shapes.shape import LIMITS
from pubsub_loadgen.broker.isolation.steps import (
    Call,
    Grant,
    Hold,
    Index,
    Open,
    Page,
    Publish,
    Reindex,
    Repeat,
    RewritePolicy,
    Subscribe,
    Visit,
    Webhooks,
)

NEWCOMER = Visit("newcomer/app")  # An org that needs a new connection.

_SHOP, _COLLEAGUE, _PARTNERS = "shop/app", "shop/colleague", "partner-{}/app"


def cases(scale: float = 1) -> dict[str, Scenario]:
    """Each case at `scale` times its usual size. Where one request is at a limit, more are sent."""

    def times(count: int) -> int:
        return max(1, round(count * scale))

    def up_to(count: int, limit: int) -> int:
        return min(times(count), limit)

    subscriptions_max = LIMITS.max_subscriptions - 1  # A reader needs one more.
    connections = max(times(1000), 200)
    trickle = Repeat(Publish("position", 1), pause_s=0.1)
    scenarios = [
        # Filters that are granted nothing, and together exceed what a matcher's link may buffer.
        Scenario("huge_filters", setup=(Subscribe("in_uuids", times(510), 7000),), load=(Open(),)),
        # Ungranted events, whose lists meet every one of another org's ranges.
        Scenario(
            "list_events",
            victims=(Subscribe("ranges", 10_000, who=_SHOP), Open(who=_SHOP)),
            load=(Publish("spans", times(1000), 2),),
        ),
        # Unasked-for events that make the receiver's ordinary filters costly.
        Scenario(
            "costly_gift",
            victims=(
                Subscribe("contains_goods", 300, who=_SHOP),
                Open(who=_SHOP),
                Open(who=_COLLEAGUE),
            ),
            load=(Publish("repeated_goods", 1, up_to(130_000, 130_000), "org:shop"),) * times(1),
        ),
        Scenario(
            "many_views",
            victims=(Open(up_to(200, 200), _PARTNERS),),
            setup=(Grant("own_view", "org:partner-{}", up_to(200, 200)),),
            load=(Publish("fields", up_to(5000, 5000), 12),) * times(1),
        ),
        # Each stream that opens or closes loads or unloads all of its owner's filters.
        Scenario(
            "stream_churn",
            setup=(Subscribe("in_ids", times(100), 10_000),),
            load=(Repeat(Visit(), pause_s=0.5),),
        ),
        Scenario(
            "many_policies",
            victims=(Open(who=_SHOP),),
            setup=(Grant("one_field", "org:shop", times(3000)),),
            load=(Publish("fields", 1, 3),),
        ),
        # Each sharded reader has two streams, so this is 20 values of `by=`.
        Scenario(
            "many_shardings",
            setup=(Subscribe("ranges", 10_000),),
            load=(Open(times(20), sharded=True), trickle),
        ),
        # Requests that are refused only at their very end.
        Scenario(
            "late_junk", load=(Call("junk_after_events", up_to(1_300_000, 1_300_000)),) * times(1)
        ),
        Scenario(
            "over_quota",
            load=(Call("empty_filters", up_to(260_000, REQUESTS["empty_filters"].size_max)),)
            * times(1),
        ),
        Scenario(
            "long_list",
            setup=(Subscribe("eq", up_to(225_000, subscriptions_max), 11),),
            load=(Repeat(Page("subscriptions"), times(1)),),
        ),
        # The limit is lowered, since the default would take 5 GiB and minutes of handshakes.
        Scenario(
            "all_connections",
            victims=(NEWCOMER,),
            setup=tuple(Open(250, f"costly/app-{i}") for i in range(connections // 250 + 1)),
            load=(Repeat(NEWCOMER, pause_s=0.2),),
            flags=("--max-connections", str(connections)),
        ),
        Scenario(
            "batch_flood",
            setup=(Subscribe("ranges", 1000), Open()),
            load=(Repeat(Publish("position", 5000), times(16)),),
        ),
        Scenario(
            "request_flood",
            setup=(Subscribe("ranges", 1000), Open()),
            load=(Repeat(Publish("position", 1), times(256)),),
        ),
        Scenario(
            "mqtt_flood",
            setup=(Subscribe("ranges", 1000), Open()),
            load=(
                Repeat(Publish("position", 5000, in_flight=1000), times(8)),
                *(Hold(name, times(2), up_to(s.size_max, s.size_max)) for name, s in MQTT.items()),
            ),
        ),
        # The org's own filters each scan all of its own largest events.
        Scenario(
            "slow_filters",
            setup=(Subscribe("contains", times(300), 3), Open()),
            load=(Repeat(Publish("text", 1, 520_000), pause_s=0.05),),
        ),
        # More queries than may run at once, each of which reads the whole log or fills a page.
        Scenario(
            "query_flood",
            setup=(Publish("position", 20_000),) * times(5),
            load=(
                Repeat(Call("latest_of_every_event", 1000), times(4)),
                Repeat(Call("search", 10_000), times(4)),
                Repeat(Call("search_page", 1000), times(4)),
            ),
        ),
        # One index gets the most postings that an event can give, and the most lookups that a query
        # can make. Another is built from the whole log, over and over.
        Scenario(
            "index_churn",
            setup=(
                *(Publish("position", 20_000), Publish("tags", 100, 1000)) * times(2),
                Index("tags"),
            ),
            load=(
                Repeat(Reindex("id")),
                Repeat(Publish("tags", 20, 1000), times(1), pause_s=0.05),
                Repeat(Call("search_by_tags", LIMITS.max_in_values), times(2)),
                Repeat(Call("latest_by_tags", LIMITS.max_in_values), times(2)),
            ),
        ),
        # The webhooks are put during the load, so their first tries, which come at once, count too.
        *(
            Scenario(
                f"{kind}_webhooks",
                setup=(Publish("position", up_to(20_000, 20_000)),),
                load=(Webhooks(kind, up_to(1000, 1000)), trickle),
                flags=receivers.FLAGS,
            )
            for kind in (receivers.REFUSING, receivers.HANGING, receivers.FAILING)
        ),
        # Events that are granted to everyone, so that the quiet org's stream must wait for them.
        Scenario(
            "public_flood",
            setup=(Grant("whole", "*"), Subscribe("ranges", 1000), Open()),
            load=(Repeat(Publish("position", times(1000)), times(16)),),
        ),
        Scenario(
            "public_views",
            setup=(Grant("many_wheres", "*", times(3), 1000),),
            load=(Repeat(Publish("items", times(1), 3000), pause_s=0.05),),
        ),
        # A request takes its place in the order as a whole, and these fill the limit of 4 MiB.
        Scenario(
            "largest_requests",
            setup=(Grant("whole", "*"),),
            load=(Repeat(Publish("position", up_to(100_000, 100_000)), times(1), pause_s=0.2),),
        ),
        # Each rewrite voids what was matched for the quiet org's stream and not yet sent.
        Scenario(
            "policy_rewrites",
            setup=(Grant("if_contains", "org:quiet", 50, 3),),
            load=(
                Repeat(Publish("for_quiet_org", 1, 200), pause_s=0.01),
                Repeat(RewritePolicy("org:quiet"), times(1), pause_s=0.02),
            ),
            cluster=True,
        ),
        # The same, with one event that takes longer to match than the next rewrite takes.
        Scenario(
            "policy_churn",
            setup=(Grant("if_contains", "org:quiet", 50, 3),),
            load=(
                Publish("for_quiet_org", 1, 500_000),
                Repeat(RewritePolicy("org:quiet"), times(1), pause_s=0.02),
            ),
            cluster=True,
        ),
    ]
    return {scenario.name: scenario for scenario in scenarios}
