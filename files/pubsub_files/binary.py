"""What the readers of workbooks and Parquet share: neither format can be read as a stream."""

import importlib.util
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Literal, cast

from pubsub_files.errors import InvalidFile

BinaryFormat = Literal["xlsx", "parquet"]

ZIP_MAGIC = b"PK\x03\x04"
# The container format of the older .xls, and of any workbook that has a password.
OLE_MAGIC = b"\xd0\xcf\x11\xe0"
# With the byte that follows the magic, since PAR1 alone could be the name of a CSV's first column.
PARQUET_MAGIC = b"PAR1\x15"

_FLOAT_EXACT_MAX = 2**53


def binary_format(source: IO[bytes]) -> BinaryFormat | None:
    """The format that a buffered file's first bytes show, or None for text. It only peeks."""
    start = cast(io.BufferedReader, source).peek(len(PARQUET_MAGIC))
    if start.startswith((ZIP_MAGIC, OLE_MAGIC)):
        return "xlsx"
    return "parquet" if start.startswith(PARQUET_MAGIC) else None


def require_extra(extra: str, module: str, what: str) -> None:
    if importlib.util.find_spec(module) is None:
        problem = f"reading {what} needs another package"
        raise InvalidFile("the file", problem, f"pip install 'pubsub-sgx[{extra}]'")


@contextmanager
def seekable(source: IO[bytes]) -> Iterator[IO[bytes]]:
    """Both formats have their table of contents at the end, so a pipe is saved to a file first."""
    if source.seekable():
        yield source
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(source, copy)
        copy.seek(0)
        yield copy


def plain_number(value: float) -> int | float:
    """A whole float as an int. Excel stores integers as floats, as pandas does beside a gap."""
    return int(value) if value.is_integer() and abs(value) <= _FLOAT_EXACT_MAX else value
