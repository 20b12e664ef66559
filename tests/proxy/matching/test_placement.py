from collections import Counter

import pytest

from pubsub_proxy.matching.placement import arrange, holder, partition_of, place, row_count
from pubsub_schemas.identity import Owner


def test_subscriptions_spread_over_the_matchers():
    partitions = (partition_of(Owner("acme", "x"), str(i), 256) for i in range(3000))
    counts = Counter(holder(partition, "abc") for partition in partitions)
    assert min(counts[name] for name in "abc") > 750


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_new_matcher_takes_partitions_and_no_others_move(replicas):
    grid = arrange([], "abc", replicas)
    before, after = place(256, grid), place(256, arrange(grid, "abcd", replicas))
    assert sum(share.bit_count() for share in after.values()) == 256 * replicas
    assert after["d"].bit_count() > 40 * replicas
    assert [after[name] & ~before[name] for name in "abc"] == [0, 0, 0]


def test_a_matcher_that_leaves_changes_no_other_row():
    assert sorted(arrange([["a", "d"], ["b", "e"], ["c", "f"]], "acdef", 3)) == [
        ["a", "d"],
        ["c", "f"],
        ["e"],
    ]


def test_rows_are_evened_out_when_their_number_changes():
    for rows in range(1, 10):
        grid = arrange([list("abcd"), list("efg")], "abcdefg", rows)
        assert sorted(name for row in grid for name in row) == list("abcdefg")
        assert len(grid) == min(rows, 7)
        assert max(map(len, grid)) - min(map(len, grid)) <= 1


def test_all_matchers_hold_everything_until_it_no_longer_fits():
    assert [row_count(8, load, rows_now=8) for load in (0, 1, 1.1, 2.5, 20)] == [8, 8, 4, 2, 1]


def test_a_load_near_the_limit_does_not_move_partitions_back_and_forth():
    assert [row_count(8, load, rows_now=4) for load in (0.99, 0.71, 0.69)] == [4, 4, 8]
