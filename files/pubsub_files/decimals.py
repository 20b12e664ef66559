"""Finds whether a table's numbers have a decimal point or a decimal comma."""

from pubsub_files import cells
from pubsub_files.errors import InvalidFile


def detect_decimal(columns: list[dict[str, int]], delimiter: str) -> str | None:
    """The table's decimal mark, from cells such as `12,5`. One such as `1,234` is ambiguous."""
    first: dict[str, tuple[int, str]] = {}
    for line, cell in sorted((line, cell) for found in columns for cell, line in found.items()):
        first.setdefault(cells.decimal_marks(cell), (line, cell))
    if "." in first and "," in first and delimiter != ",":
        (line, cell), (other_line, other) = sorted([first["."], first[","]], reverse=True)
        problem = f"{cell} has another decimal mark than {other} on line {other_line}"
        raise InvalidFile(f"line {line}", problem, "state the decimal mark", "decimal")
    decimal = next((mark for mark in ".," if mark in first), None)
    if ".," in first and decimal is None:
        return settle_decimal(first[".,"][1], first[".,"][0], delimiter)
    if ".," in first and decimal not in (None, _usual_decimal(delimiter)):
        for found in columns:
            _check_thousands(found, str(decimal))
    return decimal


def settle_decimal(cell: str, line: int, delimiter: str) -> str | None:
    """The decimal mark that one cell shows, where nothing else does."""
    marks = cells.decimal_marks(cell)
    if len(marks) < 2:
        return marks or None
    if "." in cell and _usual_decimal(delimiter) == ".":
        return "."
    raise _ambiguous(cell, line)


def _usual_decimal(delimiter: str) -> str:
    return "," if delimiter == ";" else "."


def _check_thousands(column: dict[str, int], decimal: str) -> None:
    """Refuse an ambiguous cell, unless its own column confirms the table's decimal mark.

    This is for a mark that is unusual with the delimiter. It may have come from a time such as
    `12.30` in another column, which must not turn a price of `1,459` into 1459.
    """
    marks = {cell: cells.decimal_marks(cell) for cell in column}
    doubtful = [cell for cell in column if len(marks[cell]) > 1 and decimal not in cell]
    if doubtful and decimal not in marks.values():
        cell = min(doubtful, key=column.__getitem__)
        raise _ambiguous(cell, column[cell])


def _ambiguous(cell: str, line: int) -> InvalidFile:
    problem = f"{cell} could have a decimal mark or a thousands separator"
    return InvalidFile(f"line {line}", problem, "state the decimal mark", "decimal")
