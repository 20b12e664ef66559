"""Makes an event of each row of a Parquet file, a batch of rows at a time.

Importing this needs pyarrow.
"""

import base64
import math
import uuid
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import IO, Any, NamedTuple

import pyarrow
import pyarrow.parquet

from pubsub_files import cells
from pubsub_files.binary import plain_number, seekable
from pubsub_files.errors import InvalidFile, Warn
from pubsub_files.layout import check_names
from pubsub_files.options import ColumnType, Options

# The class of a type is known only at run time.
pa: Any = pyarrow

_BATCH_ROWS = 1024
_BUFFER_BYTES = 1 << 20
_UNIT_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001 (a column says for itself whether it is in UTC)


class _Reading(NamedTuple):
    """How the values of one Arrow type become JSON values."""

    cast: Any
    """The type to cast them to first. Python's `datetime`, for one, would lose nanoseconds."""
    convert: Callable[[Any], Any] = lambda value: value
    """Gives None for a value that is left out, and raises ValueError for one that is at fault."""

    def of(self, value: Any) -> Any:
        return None if value is None else self.convert(value)


def parquet_events(
    source: IO[bytes], options: Options, warn: Warn
) -> Iterator[tuple[dict[str, Any], int]]:
    """Each event, with the number of its row. Raises InvalidFile."""
    count = 0
    with seekable(source) as file:
        try:
            table = pa.parquet.ParquetFile(
                file,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                # Spark's 96-bit times would wrap round in nanoseconds, as its year 9999 does.
                coerce_int96_timestamp_unit="us",
            )
            check_names(table.schema_arrow.names, "the column names", options)
            columns = [_Column(f, options.stated_type(f.name), warn) for f in table.schema_arrow]
            for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
                lists = [c.values(array) for c, array in zip(columns, batch.columns, strict=True)]
                for values in zip(*lists, strict=True):
                    count += 1
                    pairs = ((c.name, c.read(v, count)) for c, v in zip(columns, values))  # noqa: B905
                    yield {name: value for name, value in pairs if value is not None}, count
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            place = f"after row {count}" if count else "the file"
            problem = f"this Parquet file is damaged or cut short ({str(error).strip()!r})"
            raise InvalidFile(place, problem, "copy or export it again") from None


class _Column:
    def __init__(self, field: Any, stated: ColumnType | None, warn: Warn) -> None:
        self.name: str = field.name
        self._stated = stated
        self._warn = warn
        self._has_warned = False
        self._row = 0
        self._reading = self._reading_of(field.type)
        if stated is not None and pa.types.is_nested(field.type):
            problem, fix = "it holds lists or objects", "state no type or date format for it"
            raise InvalidFile(f'column "{self.name}"', problem, fix)

    def values(self, array: Any) -> list[Any]:
        return list(array.cast(self._reading.cast).to_pylist())

    def read(self, stored: Any, row: int) -> Any:
        """None if the event is to have no such field."""
        self._row = row
        try:
            value = self._reading.of(stored)
        except OverflowError:
            problem, fix = "this date is not in the years 1 to 9999", "correct it, or make it null"
            raise InvalidFile(self._place(), problem, fix) from None
        except ValueError as error:
            raise InvalidFile(self._place(), str(error), "correct it, or make it null") from None
        if value is None or self._stated is None:
            return value
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if self._stated == "text":
            return text
        number = cells.number(text.strip(), ".")
        if number is None and text.strip() not in cells.MISSING:
            raise InvalidFile(self._place(), "this is not a number", "correct it, or make it null")
        return number

    def _place(self) -> str:
        return f'row {self._row}, column "{self.name}"'

    def _warn_once(self, problem: str, fix: str, option: str | None = None) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(InvalidFile(self._place(), problem, fix, option))

    def _reading_of(self, kind: Any) -> _Reading:
        types = pa.types
        if isinstance(kind, pa.BaseExtensionType):
            if kind.extension_name == "arrow.uuid":
                return _Reading(kind.storage_type, lambda data: str(uuid.UUID(bytes=data)))
            return self._reading_of(kind.storage_type)
        if types.is_dictionary(kind):
            return self._reading_of(kind.value_type)
        if types.is_nested(kind):
            return self._nested_reading(kind)
        if types.is_temporal(kind):
            return _temporal_reading(kind)
        if types.is_floating(kind):
            # Widened to 64 bits, a float32's 0.1 would be 0.10000000149. Its text is 0.1.
            return _Reading(pa.string() if kind == pa.float32() else pa.float64(), self._float)
        if types.is_decimal(kind):
            return _Reading(kind, self._decimal if kind.scale > 0 else int)
        if "binary" in str(kind):  # Arrow has four such types, and no test for them all.
            return _Reading(kind, _utf_8 if self._stated else _base64)
        return _Reading(kind)

    def _nested_reading(self, kind: Any) -> _Reading:
        if pa.types.is_struct(kind):
            members = {field.name: self._reading_of(field.type) for field in kind}
            cast = pa.struct([(name, member.cast) for name, member in members.items()])
            return _Reading(
                cast, lambda found: _object((n, members[n].of(found[n])) for n in found)
            )
        if pa.types.is_map(kind):
            key, item = self._reading_of(kind.key_type), self._reading_of(kind.item_type)
            cast = pa.map_(key.cast, item.cast)
            return _Reading(cast, lambda pairs: _object((key.of(k), item.of(v)) for k, v in pairs))
        element = self._reading_of(kind.value_type)
        return _Reading(pa.large_list(element.cast), lambda items: list(map(element.of, items)))

    def _float(self, stored: float | str) -> int | float | None:
        value = float(stored)
        if math.isinf(value):
            self._warn_once("JSON has no infinity, so this is left out", "store a finite number")
        return plain_number(value) if math.isfinite(value) else None

    def _decimal(self, value: Decimal) -> int | float | str:
        text = format(value, "f")
        if self._stated is not None:
            return text
        number = float(value)
        if Decimal(repr(number)) == value:
            return plain_number(number)
        problem = "this has more digits than float64 holds, so it is sent as text"
        self._warn_once(problem, "to round it, state that the column is a number", "types")
        return text


def _object(members: Iterator[tuple[Any, Any]]) -> dict[str, Any]:
    """An object without its null members, since Parquet stores a missing member as a null."""
    pairs = [(str(name), value) for name, value in members if value is not None]
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key of this map is repeated")
    return found


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _utf_8(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise ValueError("this is not valid UTF-8") from None


def _temporal_reading(kind: Any) -> _Reading:
    if pa.types.is_date(kind):  # Parquet stores every date as a count of days.
        return _Reading(pa.int32(), lambda days: str(date(1970, 1, 1) + timedelta(days)))
    ticks, digits = pa.int32() if kind.bit_width == 32 else pa.int64(), _UNIT_DIGITS[kind.unit]
    if pa.types.is_duration(kind):
        return _Reading(ticks, lambda count: plain_number(count / 10**digits))
    if pa.types.is_time(kind):
        return _Reading(ticks, lambda count: _timestamp(digits, "", count).partition("T")[2])
    return _Reading(ticks, partial(_timestamp, digits, "Z" if kind.tz else ""))


def _timestamp(digits: int, zone: str, count: int) -> str:
    """ISO 8601 for `count` units of 10**-digits s since 1970, with 0, 3, 6 or 9 decimals."""
    seconds, rest = divmod(count, 10**digits)
    fraction = f".{rest:0{digits}}" if rest else ""
    while fraction.endswith("000"):
        fraction = fraction[:-3]
    return f"{(_EPOCH + timedelta(seconds=seconds)).isoformat()}{fraction}{zone}"
