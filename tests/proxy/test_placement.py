from collections import Counter

from pubsub_proxy.routing.placement import Placement
from pubsub_schemas.identity import Owner


def test_subscriptions_spread_over_the_matchers():
    placement = Placement(256, ["a", "b", "c"])
    counts = Counter(placement.matcher(Owner("acme", "x"), str(i)) for i in range(3000))
    assert min(counts[name] for name in "abc") > 750


def test_a_new_matcher_takes_partitions_and_no_others_move():
    pairs = zip(Placement(256, "abc").holders, Placement(256, "abcd").holders, strict=True)
    assert {new for old, new in pairs if old != new} == {"d"}
