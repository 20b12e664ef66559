"""What a user can state about a file. Whatever is not stated is detected."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Literal

from pubsub_files.dates import DateFormat
from pubsub_schemas.paths import Path

Format = Literal["json", "csv", "tsv", "xlsx", "parquet"]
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
    date_formats: Mapping[str, DateFormat] = field(default_factory=dict)
    sheet: str | None = None
    each: Path | None = None
    """Where in each JSON document its events are."""

    def stated_type(self, column: str) -> ColumnType | None:
        """A column of dates is read as text, and then rewritten."""
        return "text" if column in self.date_formats else self.types.get(column)

    def stated(self) -> list[str]:
        """The names of the fields that are not at their defaults."""
        return [each.name for each in fields(self) if getattr(self, each.name)]
