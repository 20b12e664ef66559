from collections import Counter

import pytest

from pubsub_schemas.errors import Invalid
from pubsub_schemas.limits import Limits
from pubsub_schemas.shards import Shard, parse_shard, shard_key


@pytest.mark.parametrize(
    ("shard", "by", "expected"),
    [
        (None, None, None),
        ("0/1", "cargo.id", Shard(0, 1, "cargo.id")),
        ("1023/1024", "$sender", Shard(1023, 1024, "$sender")),
    ],
)
def test_a_shard_is_read(shard, by, expected):
    assert parse_shard(shard, by, Limits()) == expected


@pytest.mark.parametrize(
    ("shard", "by", "field"),
    [
        *((text, "id", "shard") for text in [None, "", "1", "2/2", "0/0", "-1/2", "0/1025"]),
        *((text, "id", "shard") for text in ["0/2\n", "٠/٢", "0/2/3", "0/" + "9" * 5000]),
        *(("0/2", text, "by") for text in [None, "", "a..b", "$time", "a" * 1025]),
    ],
    ids=range(16),
)
def test_a_refusal_names_the_parameter(shard, by, field):
    with pytest.raises(Invalid) as refusal:
        parse_shard(shard, by, Limits())
    assert (refusal.value.field, refusal.value.code) == (field, "invalid_request")


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ([], 0),
        ([None], 2469167457),
        ([True], 2040818993),
        ([False], 2580502265),
        ([1], 49),
        (["1"], 88884426),
        ([-2.5], 2385424723),
        ([1000000000000000000000000000001], 908890041),
        ([""], 34),
        (["truck-1"], 39572342),
        (["Köln 🚚"], 2812067253),
        (["b", 2], 1944934768),
        ([{"b": [1, None], "a": {}}], 3048483009),
    ],
)
def test_keys_never_change(values, key):
    assert shard_key(values) == key


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([4], [4.0]),
        ([0], [-0.0]),
        ([10**20], [1e20]),
        ([{"a": 1, "b": [2, {"c": 3, "d": 4}]}], [{"b": [2.0, {"d": 4, "c": 3}], "a": 1}]),
        (["a", "b"], ["b", "a", "b"]),
        (["a"], ["a", "a"]),
    ],
)
def test_equal_values_have_one_key(one, other):
    assert shard_key(one) == shard_key(other)


@pytest.mark.parametrize("total", range(2, 10))
def test_a_few_numbered_ids_go_round_the_shards(total):
    keys = [shard_key([f"truck-{n}"]) for n in range(1, 10)]
    loads = [sum(map(Shard(number, total, "id").holds, keys)) for number in range(total)]
    assert sum(loads) == 9
    assert max(loads) - min(loads) <= 1


@pytest.mark.parametrize(
    "value", [int, lambda n: n * 1000, lambda n: n / 8, "{}-north".format, "MSKU{:07}".format]
)
def test_many_ids_spread_evenly(value):
    keys = [shard_key([value(n)]) for n in range(8000)]
    for total in (2, 3, 4, 7, 10, 16):
        loads = Counter(key % total for key in keys)
        assert all(0.8 < loads[number] * total / 8000 < 1.2 for number in range(total)), total
