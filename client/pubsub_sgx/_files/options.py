"""What a user can state about a file. Whatever is not stated is detected."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Format = Literal["json", "csv", "tsv"]
ColumnType = Literal["text", "number"]


@dataclass(frozen=True)
class Options:
    format: Format | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    columns: tuple[str, ...] = ()
    """The names for a table that has no header, or in place of those on `header_line`."""
    types: Mapping[str, ColumnType] = field(default_factory=dict)
