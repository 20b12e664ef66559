"""Reads a file into batches, with the very values that `publish` would send.

The general readers in `pubsub_files` define those values, but are slow. So Arrow and orjson parse
the file a block at a time, for as long as each block is "plain": free of anything that they could
read differently. From the first block that is not, the general readers take over. They also read
all of a workbook or a Parquet file.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import IO

from pubsub_files.errors import Warn
from pubsub_files.events import is_binary, read_events, table_layout
from pubsub_files.options import Options
from pubsub_files.text import Text, with_line_feeds
from pubsub_pipelines._columns.batch import Batch, Name
from pubsub_pipelines._files.blocks import in_batches
from pubsub_pipelines._files.json_lines import read_json
from pubsub_pipelines._files.tables import read_rows


def read_batches(
    source: IO[bytes], options: Options, wanted: Collection[Name] | None, warn: Warn
) -> Iterator[Batch]:
    """Fields that are not `wanted` may be left out. Raises InvalidFile."""
    if options.each or options.date_formats or is_binary(source, options):
        return in_batches(event for event, _ in read_events(source, options, warn))
    text = Text(source, options.encoding)
    if layout := table_layout(text, options, warn):
        return read_rows(text.chunks(), layout, wanted, warn)
    return read_json(map(with_line_feeds, text.chunks()))
