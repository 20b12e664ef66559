import pytest

from pubsub_files.dates import parse_date_format
from pubsub_files.errors import InvalidFile
from support.files import read


@pytest.mark.parametrize(
    ("pattern", "cell", "expected"),
    [
        ("%d.%m.%Y", "1.2.2026", "2026-02-01"),
        ("%m/%d/%y", "01/02/26", "2026-01-02"),
        ("%d-%b-%Y", "31-JAN-2026", "2026-01-31"),
        ("serial", "46053", "2026-01-31"),
        ("serial", "46053,0069444444", "2026-01-31T00:10:00"),
        ("%Y%m%d", "20260131", "2026-01-31"),
        ("%d.%m.%Y %H:%M", "31.01.2026 00:00", "2026-01-31T00:00:00"),
        ("%m/%d/%Y %I:%M %p", "1/31/2026 1:05 PM", "2026-01-31T13:05:00"),
        (
            "%d.%m.%Y %H:%M:%S,%f %z",
            "31.01.2026 10:30:00,5 +0100",
            "2026-01-31T10:30:00.500000+01:00",
        ),
    ],
)
def test_a_column_is_rewritten_in_iso_8601(pattern, cell, expected):
    table = f"kg;at\n1,5;{cell}\n2;\n3;NA\n"
    events = [{"kg": 1.5, "at": expected}, {"kg": 2}, {"kg": 3}]
    assert read(table, date_formats={"at": parse_date_format(pattern)}) == (events, [])


@pytest.mark.parametrize(
    "pattern",
    [
        "DD.MM.YYYY",
        "",
        "%d.%M.%Y",
        "%d.%m.",
        "%d.%m.%Y %H:%m",
        "%d.%m.%Y %I:%M",
        "%x %Z",
        "%Y%m%d%Q",
    ],
)
def test_a_format_that_would_misread_is_refused(pattern):
    with pytest.raises(ValueError, match="%"):
        parse_date_format(pattern)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a,at\n1,31.01.2026\n2,01.31.2026\n", 'line 3, column "at": .* like 31.01.2026'),
        ("n,At\n1,31.01.2026\n", 'did you mean "At"'),
        ('{"at": "31.01.2026"}', "this is JSON, which has no columns"),
    ],
)
def test_what_does_not_fit_the_format_stops_the_file(data, message):
    with pytest.raises(InvalidFile, match=message) as refusal:
        read(data, date_formats={"at": parse_date_format("%d.%m.%Y")})
    assert refusal.value.option == "date_formats"
