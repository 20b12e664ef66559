import math
import sys
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from pubsub_files.dates import parse_date_format
from pubsub_files.errors import InvalidFile
from support.files import parquet, read

NOON = datetime.fromisoformat("2026-01-31 12:00")
NOON_NS = 1_769_860_800 * 10**9
ID = uuid.UUID(int=7)


@pytest.mark.parametrize(
    ("array", "values"),
    [
        (pa.array(["007", "NA", "", None]), ["007", "NA", "", None]),
        (pa.array([True, False]), [True, False]),
        (pa.array([2**64 - 1], pa.uint64()), [2**64 - 1]),
        (pa.array([12.0, 4.5, math.nan, 1e300]), [12, 4.5, None, 1e300]),
        (pa.array([0.1, 51.95, math.nan], pa.float32()), [0.1, 51.95, None]),
        (pa.array([Decimal("19.99"), Decimal(5)], pa.decimal128(38, 18)), [19.99, 5]),
        (pa.array([Decimal(10**20 + 1)]), [10**20 + 1]),
        (pa.array([date(2026, 1, 31), date(1969, 12, 31)]), ["2026-01-31", "1969-12-31"]),
        (pa.array([date(2026, 1, 31)], pa.date64()), ["2026-01-31"]),
        (pa.array([NOON], pa.timestamp("s")), ["2026-01-31T12:00:00"]),
        (pa.array([-1], pa.timestamp("ms")), ["1969-12-31T23:59:59.999"]),
        (
            pa.array([NOON_NS + 1, NOON_NS + 10**8], pa.timestamp("ns", "Europe/Berlin")),
            ["2026-01-31T12:00:00.000000001Z", "2026-01-31T12:00:00.100Z"],
        ),
        (pa.array([time(10, 30)], pa.time32("ms")), ["10:30:00"]),
        (pa.array([timedelta(minutes=1.5)]), [90]),
        (pa.array(["a", None, "a"]).dictionary_encode(), ["a", None, "a"]),
        (pa.array([b"\xff\x00"]), ["/wA="]),
        (pa.array([ID.bytes], pa.uuid()), [str(ID)]),
        (pa.array([None]), [None]),
        (pa.array([[1, None], [], None]), [[1, None], [], None]),
        (pa.array([[4.5, 52.0]], pa.list_(pa.float32(), 2)), [[4.5, 52]]),
        (
            pa.array([[{"at": NOON, "kg": Decimal("1.5")}, {"raw": [b"a"]}], None]),
            [[{"at": "2026-01-31T12:00:00", "kg": 1.5}, {"raw": ["YQ=="]}], None],
        ),
        (
            pa.array([[(1, date(2026, 1, 31))]], pa.map_(pa.int8(), pa.date32())),
            [{"1": "2026-01-31"}],
        ),
    ],
    ids=lambda each: str(getattr(each, "type", "")),
)
def test_each_type_becomes_the_json_that_it_means(array, values):
    expected = [{} if value is None else {"v": value} for value in values]
    assert repr(read(parquet({"v": array}))) == repr((expected, []))


def test_a_far_date_in_sparks_96_bits():
    data = parquet({"v": [NOON.replace(year=9999)]}, use_deprecated_int96_timestamps=True)
    assert read(data)[0] == [{"v": "9999-01-31T12:00:00"}]


@pytest.mark.parametrize(
    ("stored", "event", "warning"),
    [
        (math.inf, {}, "JSON has no infinity"),
        (Decimal("0.12345678901234567891"), {"v": "0.12345678901234567891"}, "sent as text"),
    ],
)
def test_what_json_cannot_hold_gets_one_warning(stored, event, warning):
    events, (warned,) = read(parquet({"v": [stored] * 2}))
    assert events == [event] * 2
    assert warned.startswith('row 1, column "v"')
    assert warning in warned


def test_stated_types_and_date_formats():
    data = parquet({"id": [7.0], "n": ["007"], "raw": ["ö".encode()], "day": ["31.01.2026"]})
    types = {"id": "text", "n": "number", "raw": "text"}
    events, _ = read(data, types=types, date_formats={"day": parse_date_format("%d.%m.%Y")})
    assert events == [{"id": "7", "n": 7, "raw": "ö", "day": "2026-01-31"}]


def test_rows_come_in_order_across_row_groups():
    events, _ = read(parquet({"n": range(3000)}, row_group_size=700))
    assert events == [{"n": n} for n in range(3000)]


def with_flipped_bit():
    data = parquet({"v": ["intact"]}, compression="none", write_page_checksum=True)
    return data.replace(b"intact", b"intacu", 1)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (parquet({"v": [1]})[:-9], {}, "the file: this Parquet file is damaged or cut short"),
        (with_flipped_bit(), {}, "damaged"),
        (parquet({"v": pa.array([0, 2**62], pa.timestamp("ms"))}), {}, "row 2, .* years 1 to"),
        (parquet({"v": ["1", "x"]}), {"types": {"v": "number"}}, "row 2, .* not a number"),
        (parquet({"v": [[1]]}), {"types": {"v": "text"}}, "lists or objects"),
        (parquet({"temp": [1]}), {"types": {"Temp": "text"}}, 'did you mean "temp"'),
        (parquet({"v": [1]}), {"header_line": 2}, "this is Parquet; leave out"),
        (parquet(pa.table([[1], [2]], names=["a", "a"])), {}, '2 columns are named "a"'),
        (
            parquet({"v": pa.array([[(1, 1), (1, 2)]], pa.map_(pa.int8(), pa.int8()))}),
            {},
            "repeated",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_be_read_is_refused_with_the_cause(data, options, message):
    with pytest.raises(InvalidFile, match=message):
        read(data, **options)


def test_a_missing_extra_is_named(monkeypatch):
    data = parquet({"v": [1]})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InvalidFile, match=r"pip install 'pubsub-sgx\[parquet\]'"):
        read(data)
