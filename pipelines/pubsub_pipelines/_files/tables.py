"""Reads CSV and TSV into batches: with Arrow while each line is a simple row of data.

From the first block that is not so plain, the general `TableReader` reads the rest.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import pyarrow.csv

from pubsub_files import cells, layout
from pubsub_files.errors import Warn
from pubsub_files.tables import TableReader
from pubsub_files.text import split_lines
from pubsub_pipelines._columns.batch import Batch, Name
from pubsub_pipelines._columns.column import Column, literal, pa, pc
from pubsub_pipelines._columns.conversions import FastPath, convert_texts
from pubsub_pipelines._files.blocks import blocks, has, in_batches

_HEAD_ROWS = 100
_LONE_CR = r"\r[^\n]"  # A CR ends a line too, which a count of line feeds would miss.
_PATTERN_CHARS_MAX = 100_000  # Well within what RE2 compiles.
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))  # What `str.strip` removes.


class _NotPlain(Exception):
    """The block has something that only the general reader handles."""


def read_rows(
    chunks: Iterator[str], table: layout.Layout, wanted: Collection[Name] | None, warn: Warn
) -> Iterator[Batch]:
    general = TableReader(table, warn)

    def by_general_reader(texts: Iterable[str], skipped: int = 0) -> Iterator[Batch]:
        return in_batches(
            event for event, _ in general.events(split_lines(texts, skipped), skipped)
        )

    reader, unread = _BlockReader(table, wanted), blocks(chunks)
    first, count = next(unread, ""), table.first_line + _HEAD_ROWS
    *head, others = first.split("\n", count)
    rows = "\n".join(head[table.first_line - 1 :]) + "\n"
    if len(head) < count or has(first, _LONE_CR) or not reader.is_plain(_without_crlf(rows)):
        yield from by_general_reader(chain([first], unread))
        return
    # The general reader always takes the first rows, since only it gives warnings.
    yield from by_general_reader([first.removesuffix(others)])
    for block in filter(None, chain([others], unread)):
        try:
            batch = reader.read(_without_crlf(block))
        except (_NotPlain, pa.ArrowInvalid):
            yield from by_general_reader(chain([block], unread), count)
            return
        count += block.count("\n")
        if len(batch):
            yield batch


def _without_crlf(block: str) -> str:
    """This changes no value in a plain block, where no cell has a line break."""
    return block.replace("\r\n", "\n") if "\r" in block else block


class _BlockReader:
    def __init__(self, table: layout.Layout, wanted: Collection[Name] | None) -> None:
        self._table = table
        self._columns = [c for c in table.columns if wanted is None or c.name in wanted or c.stated]
        self._columns = self._columns or list(table.columns[:1])  # Rows must still be counted.
        mark, pad = literal(table.delimiter), literal(_SPACES.replace("\n", "") + '"')
        names = map(literal, table.header.cells if table.header else ())
        # Matches lines that are not data: an empty row, a row of totals, or a repeated header.
        firsts = "|".join(["[a-z -]*totals?:?", "sum:?", *names])
        starts = rf"[{pad}]*(?:{firsts})[{pad}]*(?:{mark}|$)"
        self._no_data = rf"(?im)^(?:[{pad}{mark}]+$|{starts})"
        cell = rf'(?:"(?:[^"\n]|"")*"|[^"\n{mark}]*)'
        self._simply_quoted = rf"\A(?:{cell}[{mark}\n])*{cell}\z"
        self._fast_paths: list[FastPath] = [
            (r"-?(0|[1-9]\d{0,14})", lambda texts: texts.cast(pa.int64()))
        ]
        if table.decimal:
            fraction = rf"-?(0|[1-9]\d{{0,8}})[{table.decimal}]\d{{1,6}}"
            self._fast_paths.append((fraction, self._as_floats))

    def is_plain(self, block: str) -> bool:
        has_quotes = self._table.quoted and '"' in block
        return (
            len(self._table.columns) == self._table.width
            and len(self._no_data) <= _PATTERN_CHARS_MAX
            and self._table.delimiter.isascii()
            and self._table.delimiter != " "  # Arrow does not merge runs of spaces.
            and block.endswith("\n")
            and "\ufeff" not in block
            and "\r" not in block
            and not has(block, self._no_data)
            and (not has_quotes or has(block, self._simply_quoted))
        )

    def read(self, block: str) -> Batch:
        """Raises _NotPlain or ArrowInvalid."""
        if not self.is_plain(block):
            raise _NotPlain
        data, csv = block.encode(), pa.csv
        every, names = [c.name for c in self._table.columns], [c.name for c in self._columns]
        found = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=every),
            csv.ParseOptions(
                delimiter=self._table.delimiter, quote_char=self._table.quoted and '"'
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), include_columns=names
            ),
        )
        columns = {c.name: self._typed(found[c.name].combine_chunks(), c) for c in self._columns}
        return Batch.untimed(found.num_rows, columns)

    def _typed(self, texts: Any, column: layout.Column) -> Column:
        texts = pc.utf8_trim(texts, _SPACES)
        is_text = column.kind == "text"
        missing = pa.array([""] if is_text and column.stated else list(cells.MISSING))
        filled = Column(pc.if_else(pc.is_in(texts, missing), None, texts))
        return (
            filled
            if is_text
            else convert_texts(filled, self._fast_paths, partial(self._value, column))
        )

    def _as_floats(self, texts: Any) -> Any:
        with_points = pc.replace_substring(texts, ",", ".") if self._table.decimal == "," else texts
        return with_points.cast(pa.float64())

    def _value(self, column: layout.Column, cell: str) -> Any:
        """A cell's value. Raises _NotPlain if the general reader might warn of it or refuse it."""
        if self._table.decimal is None and cells.decimal_marks(cell):
            raise _NotPlain
        value: Any = cells.exact_number(cell, self._table.decimal or ".")
        if value is None and column.kind != "number":
            is_word = column.kind == "any" and not cells.is_code(cell)
            value = cells.BOOLEANS.get(cell, cell if is_word else None)
        if value is None:
            raise _NotPlain
        return value
