from collections import Counter

import pytest

from pubsub_proxy.matching.placement import holders, partition_of, place
from pubsub_schemas.identity import Owner


def test_subscriptions_spread_over_the_matchers():
    partitions = (partition_of(Owner("acme", "x"), str(i), 256) for i in range(3000))
    counts = Counter(holders(partition, "abc", 1)[0] for partition in partitions)
    assert min(counts[name] for name in "abc") > 750


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_new_matcher_takes_partitions_and_no_others_move(replicas):
    before, after = place(256, "abc", replicas), place(256, "abcd", replicas)
    assert sum(share.bit_count() for share in after.values()) == 256 * replicas
    assert after["d"].bit_count() > 40 * replicas
    assert [after[name] & ~before[name] for name in "abc"] == [0, 0, 0]
