"""Turns a file or a pipe into text, a piece at a time."""

import codecs
import gzip
import io
import re
import select
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, cast

from pubsub_files.binary import OLE_MAGIC, PARQUET_MAGIC, ZIP_MAGIC
from pubsub_files.errors import InvalidFile
from pubsub_schemas.strict_json import encoding_of

# One event is parsed in memory, so it has a bound. A file of many has none.
RECORD_CHARS_MAX = 16 << 20
SAMPLE_CHARS = 256 << 10

_CHUNK_BYTES = 64 << 10
_PAUSE_S = 0.5
_GZIP_FIRST_BYTE = b"\x1f"
_OTHER_KINDS = {
    (ZIP_MAGIC, OLE_MAGIC): (
        "a workbook or a zip archive",
        "give JSON, or a workbook without gzip",
    ),
    (PARQUET_MAGIC,): ("Parquet", "give JSON, or Parquet without gzip"),
    (b"ARROW1\0",): ("Arrow", "export it as Parquet, CSV or NDJSON"),
    (b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): ("compressed, but not by gzip", "unpack it"),
}
_TWO_LINES = re.compile(r"\s*+[^\r\n]++[\r\n]\s*+[^\r\n]++[\r\n]")


class Text:
    """The text of a buffered binary file, unzipped. Lines may end in LF, CRLF or CR.

    Unless `encoding` is given, it is UTF-8, or what its byte-order mark names.
    Reading gives all that comes before a fault, and then raises InvalidFile.
    """

    def __init__(self, source: IO[bytes], encoding: str | None = None) -> None:
        self.file_name = str(getattr(source, "name", ""))
        self._source = source
        self._fault: InvalidFile | None = None
        self._ahead: deque[str] = deque()
        self._unread = self._decode(encoding)

    def opening(self) -> str:
        """Peek at the start of the text, far enough to find something that is not blank."""
        while not (head := "".join(self._ahead)).strip() and len(head) < SAMPLE_CHARS:
            if not self._look_ahead():
                break
        return with_line_feeds(head)

    def sample(self) -> str:
        """Peek at the whole lines of the first SAMPLE_CHARS.

        A live feed must not wait for so much, so two lines will do once a pipe has gone quiet.
        """
        while len(head := "".join(self._ahead)) < RECORD_CHARS_MAX:
            if _TWO_LINES.match(head) and (len(head) >= SAMPLE_CHARS or self._is_quiet()):
                break
            if not self._look_ahead():
                if self._fault is None:
                    return head
                if not _TWO_LINES.match(head):
                    raise self._fault
                break
        ends = head.replace("\r", "\n")
        return head[: ends.find("\n", SAMPLE_CHARS) + 1 or ends.rfind("\n") + 1]

    def chunks(self) -> Iterator[str]:
        """All of the text, as soon as it has arrived, in pieces that never split a CRLF."""
        while self._ahead or self._look_ahead():
            yield self._ahead.popleft()
        if self._fault is not None:
            raise self._fault

    def _look_ahead(self) -> bool:
        try:
            self._ahead.append(next(self._unread))
        except StopIteration:
            return False
        except InvalidFile as fault:
            self._fault = fault
            return False
        return True

    def _is_quiet(self) -> bool:
        with suppress(OSError, ValueError):  # A source without a descriptor never blocks.
            return not select.select([self._source], [], [], _PAUSE_S)[0]
        return False

    def _decode(self, encoding: str | None) -> Iterator[str]:
        line = 1
        newlines = io.IncrementalNewlineDecoder(None, translate=False)
        try:
            stream = _unzipped(self._source)
            encoding = encoding or _encoding(stream.peek(4))
            for index, piece in enumerate(_decoded(stream, encoding)):
                piece = newlines.decode(piece if index else piece.removeprefix("\ufeff"))
                line += piece.count("\n")
                if "\r" in piece:
                    line += piece.count("\r") - piece.count("\r\n")
                yield piece
            yield newlines.decode("", final=True)
        except UnicodeError:
            problem = f"this is not valid {str(encoding).upper().removesuffix('-SIG')}"
            fix = "save the file as UTF-8, or state its encoding, such as cp1252"
            raise InvalidFile(f"line {line}", problem, fix, "encoding") from None
        except (EOFError, gzip.BadGzipFile, zlib.error):
            problem = "the gzip data is damaged or cut short"
            raise InvalidFile(f"line {line}", problem, "compress the file again") from None


def with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def split_lines(chunks: Iterable[str], skipped: int = 0) -> Iterator[str]:
    """The lines of a text. `skipped` lines came before it, which errors count in.

    Each line keeps its own ending, since inside a quoted cell that is part of the value.
    """
    rest, count = "", skipped
    for chunk in chunks:
        whole = io.StringIO(chunk, newline="").readlines() or [""]
        whole[0] = rest + whole[0]
        rest = "" if whole[-1].endswith(("\n", "\r")) else whole.pop()
        # Files that were joined with `cat` have a byte-order mark each.
        yield from (line.removeprefix("\ufeff") for line in whole)
        count += len(whole)
        if len(rest) > RECORD_CHARS_MAX:
            raise too_long(count + 1)
    if rest:
        yield rest.removeprefix("\ufeff")


def any_run_of(*patterns: str) -> str:
    """A possessive repeat of any of the patterns, which keeps no state for backtracking.

    Before 3.11.5, Python resumes after such a repeat from wherever its last alternative failed
    (gh-100061). So the last alternative is `(?!)`, which fails without moving.
    """
    return f"(?:{'|'.join(patterns)}|(?!))*+"


def too_long(line: int, fix: str = "write one event a line") -> InvalidFile:
    problem = f"what starts here is over {RECORD_CHARS_MAX >> 20} MiB"
    return InvalidFile(f"line {line}", problem, fix)


def _unzipped(source: IO[bytes]) -> io.BufferedReader | gzip.GzipFile:
    stream: io.BufferedReader | gzip.GzipFile = cast(io.BufferedReader, source)
    if stream.peek(1).startswith(_GZIP_FIRST_BYTE):
        stream = gzip.GzipFile(fileobj=stream)
    for marks, (kind, fix) in _OTHER_KINDS.items():
        if stream.peek(8).startswith(marks):
            raise InvalidFile("line 1", f"this is {kind}", fix)
    return stream


def _encoding(start: bytes) -> str:
    # UTF-16 without its mark is often valid UTF-8, and a table would be published full of NULs.
    if (encoding := encoding_of(start)) == "utf-8" and b"\0" in start[:2]:
        fix = "save the file as UTF-8, or state its encoding, such as utf-16-le"
        raise InvalidFile("line 1", "this has a NUL byte, and no byte-order mark", fix, "encoding")
    return encoding


def _decoded(stream: io.BufferedReader | gzip.GzipFile, encoding: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)()
    while data := stream.read1(_CHUNK_BYTES):
        state = decoder.getstate()
        try:
            yield decoder.decode(data)
        except UnicodeDecodeError as error:
            # The events before the invalid byte are still read, and give the error its line.
            decoder.setstate(state)
            yield decoder.decode(data[: error.start - len(error.object)])
            raise
    yield decoder.decode(b"", final=True)
