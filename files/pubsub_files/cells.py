"""The rule for a table's cells: a number only where nothing is lost.

Each function takes a cell that has been stripped of the spaces around it.
"""

import re
from decimal import Decimal
from typing import Self

from pubsub_schemas.values import Number, parse_number

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "\\N"})
BOOLEANS = {
    spell(word): word == "true"
    for word in ("true", "false")
    for spell in (str.lower, str.title, str.upper)
}

# Past this, a subscriber that reads numbers as float64 would take two codes for one.
_INTEGER_MAX = 2**53
_FLOAT_DIGITS = 15
_PLAIN = {
    mark: re.compile(rf"-?(?:0|[1-9][0-9]{{0,8}})(\{mark}[0-9]{{1,6}})?").fullmatch for mark in ".,"
}
_SPELLED = {
    mark: re.compile(
        rf"(?P<sign>[-+−]?)(?=\{mark}?[0-9])"
        rf"(?P<whole>[1-9][0-9]{{0,2}}(?P<group>[{other}'’\u00a0\u202f])[0-9]{{3}}"
        r"(?:(?P=group)[0-9]{3})*|[0-9]*)"
        rf"(?:\{mark}(?P<fraction>[0-9]+))?(?P<exponent>[eE][-+]?[0-9]{{1,4}})?"
    ).fullmatch
    for mark, other in (".,", ",.")
}
# A leading zero, a telephone number, or an IPv4 address.
_CODE = re.compile(r"[-+−]?0[0-9].*|\+[0-9]{7,}|[0-9]{1,3}(?:\.[0-9]{3}){3}").fullmatch


class StoredNumber(str):
    """A cell that a workbook stores as a number, so its value depends on no decimal mark."""

    value: Number

    def __new__(cls, value: Number) -> Self:
        cell = super().__new__(cls, value)
        cell.value = value
        return cell


def number(cell: str, decimal: str) -> Number | None:
    """The number that the cell spells, even if something of the cell is lost."""
    if isinstance(cell, StoredNumber):
        return cell.value
    spelled = _as_json(cell, decimal)
    return None if spelled is None else parse_number(spelled)


def exact_number(cell: str, decimal: str) -> Number | None:
    """The number that the cell spells, or None if there is none or something would be lost."""
    if isinstance(cell, StoredNumber):
        return cell.value
    if plain := _PLAIN[decimal](cell):
        return float(cell.replace(",", ".")) if plain[1] else int(cell)
    spelled = _as_json(cell, decimal)
    value = None if spelled is None or _CODE(cell) else parse_number(spelled)
    if spelled is None or value is None:
        return None
    if isinstance(value, int):
        return value if abs(value) <= _INTEGER_MAX else None
    return value if _gives_back(value, Decimal(spelled)) else None


def is_code(cell: str) -> bool:
    """Whether these are digits that must stay text, as `007` and an 18-digit serial must."""
    digits = cell.removeprefix("+")
    return digits.isascii() and digits.isdigit() and exact_number(cell, ".") is None


def decimal_marks(cell: str) -> str:
    """The marks with which the cell could be a number: both for `1,234`, and neither for `12`."""
    if ("." not in cell and "," not in cell) or isinstance(cell, StoredNumber) or _CODE(cell):
        return ""
    return "".join(mark for mark, spelled in _SPELLED.items() if spelled(cell))


def _as_json(cell: str, decimal: str) -> str | None:
    found = _SPELLED[decimal](cell)
    if found is None:
        return None
    sign = "" if found["sign"] in ("", "+") else "-"
    whole = found["whole"].replace(found["group"] or " ", "").lstrip("0") or "0"
    fraction = f".{found['fraction']}" if found["fraction"] else ""
    return sign + whole + fraction + (found["exponent"] or "")


def _gives_back(value: float, written: Decimal) -> bool:
    """Whether the float, printed in full or to as many digits, is what was written."""
    if Decimal(repr(value)) == written:
        return True
    digits = len(written.as_tuple().digits)
    return digits > _FLOAT_DIGITS and Decimal(f"{value:.{digits - 1}e}") == written
