import dataclasses
import datetime
import decimal
import enum
import json
import types

import pytest

from pubsub_sgx import InputError
from pubsub_sgx._core import codec

NAN = float("nan")
INTEGERS = [2**63, 2**64 - 1, 2**64, -(2**63), -(2**63) - 1, 10**40 + 1, -(10**300) - 1]


class Reading(float):
    pass


class Level(enum.Enum):
    HIGH = 2**70
    UNKNOWN = NAN


@dataclasses.dataclass
class Box:
    weight: float


@pytest.mark.parametrize("number", INTEGERS, ids=lambda number: str(number)[:24])
def test_integers_are_exact_both_ways(number):
    text = b'{"n":[%d,1.5,null]}' % number
    assert codec.encode({"n": [number, 1.5, None]}) == text
    decoded = codec.decode(text)["n"][0]
    assert (type(decoded), decoded) == (int, number)


@pytest.mark.parametrize("extra", [1, None, 2**70], ids=["fast", "checked", "exact"])
def test_every_path_writes_a_value_alike(extra):
    day = datetime.datetime(2026, 3, 1, tzinfo=datetime.UTC)
    text = codec.encode({"at": day, "pair": (True, "null"), "extra": extra})
    assert json.loads(text) == {"at": day.isoformat(), "pair": [True, "null"], "extra": extra}


def test_other_mappings_and_number_types_are_written():
    event = types.MappingProxyType({"a": Reading(0.5), "b": Level.HIGH})
    assert codec.encode_event(event) == b'{"a":0.5,"b":%d}' % 2**70


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (NAN, "NaN"),
        ([None, {"deep": float("-inf")}], "NaN"),
        ((2**70, NAN), "NaN"),
        (Reading("inf"), "NaN"),
        (Level.UNKNOWN, "NaN"),
        (Box(NAN), "no Box"),
        (decimal.Decimal(1), "no Decimal"),
        (b"secret", "no bytes"),
        ({1: "secret"}, "key"),
        ("secret\ud800", "Unicode"),
        ([10**5000], "float64"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_json_cannot_hold_is_refused_without_being_kept(value, problem):
    with pytest.raises(InputError, match=problem) as refused:
        codec.encode_event({"secret": value})
    assert "secret" not in repr(refused.value)
    assert refused.value.__context__ is None


def test_a_value_that_contains_itself_is_refused():
    loop = {}
    loop["self"] = loop
    with pytest.raises(InputError, match="contains itself"):
        codec.encode(loop)
