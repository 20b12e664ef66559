import random
import struct

import pytest

from pubsub_files import cells


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("0", 0),
        ("-12", -12),
        ("+5", 5),
        ("−4.5", -4.5),
        ("31.0", 31.0),
        (".5", 0.5),
        ("1.2E+03", 1200.0),
        ("1,234.5", 1234.5),
        ("12'345", 12345),
        ("1\u00a0234\u00a0567", 1234567),
        ("9007199254740992", 2**53),
        ("10.357019999999999", 10.357019999999999),
        ("0.10000000000000001", 0.1),
        ("1.500000000000000000000", 1.5),
    ],
)
def test_numbers(cell, number):
    swapped = cell.translate(str.maketrans(".,", ",."))
    for found in (cells.exact_number(cell, "."), cells.exact_number(swapped, ",")):
        assert (found, type(found)) == (number, type(number))


@pytest.mark.parametrize(
    "cell",
    [
        *["007", "-01", "00.5", "+31612345678", "9007199254740993", "123456789012345678"],
        *["0.1234567890123456789012", "1e999", "1e-999", "9" * 5000, "192.168.100.200"],
        *["inf", "1_000", "0x1F", "１２", "٣", "12,34,5", "1 234", "5.", "-", ".", "e5", "12 kg"],
    ],
    ids=lambda cell: cell[:30],
)
@pytest.mark.parametrize("decimal", ".,")
def test_what_would_lose_something_is_no_number(cell, decimal):
    assert cells.exact_number(cell, decimal) is None


def test_a_stated_number_may_lose_its_zeros_but_not_an_integers_digits():
    assert [cells.number(cell, ".") for cell in ("007", "123456789012345678", "1e999")] == [
        7,
        123456789012345678,
        None,
    ]


def test_every_float_comes_back_however_a_program_printed_it():
    rng = random.Random(1)
    for _ in range(2000):
        (value,) = struct.unpack("d", struct.pack("Q", rng.getrandbits(62)))
        for cell in (repr(value), f"{value:.17g}", f"{value:.18e}"):
            assert cells.exact_number(cell, ".") == value
