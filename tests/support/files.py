"""Writes workbooks and Parquet files, and reads any file as `publish` does."""

import io
from datetime import date, datetime, time, timedelta

import pyarrow.parquet
import xlsxwriter

from pubsub_files.events import read_events
from pubsub_files.options import Options

_NUMBER_FORMATS = {
    date: "dd.mm.yyyy",
    datetime: "m/d/yy h:mm",
    time: "hh:mm",
    timedelta: "[h]:mm",
}


def read(data, **options):
    """The events, and the warnings."""
    source = io.BufferedReader(io.BytesIO(data if isinstance(data, bytes) else data.encode()))
    doubts = []
    events = [event for event, _ in read_events(source, Options(**options), doubts.append)]
    return events, [str(doubt) for doubt in doubts]


def workbook(*, edit=lambda book: None, settings=None, **sheets):
    """Each keyword names a sheet, and gives its rows. `edit` gets the book before it is saved."""
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"in_memory": True, **(settings or {})}) as book:
        formats = {kind: book.add_format({"num_format": f}) for kind, f in _NUMBER_FORMATS.items()}
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row, values in enumerate(rows):
                for column, value in enumerate(values):
                    sheet.write(row, column, value, formats.get(type(value)))
        edit(book)
    return out.getvalue()


def parquet(columns, **settings):
    pyarrow.parquet.write_table(pyarrow.table(columns), out := io.BytesIO(), **settings)
    return out.getvalue()
