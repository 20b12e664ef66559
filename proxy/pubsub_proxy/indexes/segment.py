"""A segment: a file with an index's postings for one range of the log, in order. It never changes.

    leaves | fences | header | length of the header (4)

Leaves and fences are pages of postings, all of one size. The fences have the first posting of each
leaf, and the header has the first of each page of fences. So a lookup reads two pages.

Each page is sealed as a record of the log is, under its number and the file's random name, so it
opens nowhere else. The header, in JSON, has the hash of the last record that the segment covers.
That ties it to one history of the log, so a host cannot pass off a segment from before a restore.
Nothing is synced: a file that a crash has damaged does not open, and the index is built again.
"""

from __future__ import annotations

import os
import secrets
import struct
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import orjson

from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.indexes.postings import POSTING_BYTES
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sealing import SEAL_BYTES, LogDamaged, Sealer
from pubsub_schemas.limits import KIB, MIB

FORMAT = 1

Page = Sequence[bytes]
Bounds = tuple[bytes, bytes]

_SEALED_PAGE_BYTES_MAX = 4 * KIB
_READ_AHEAD = 64  # Pages that are asked for at once.
_KIND = "index page"
_NAME_BYTES = 32
_LENGTH_BYTES = 4
_HEADER_BYTES_MAX = 4 * MIB
_HEADER_NUMBER = 2**64 - 1


class Unreadable(Exception):
    """The segment's file is gone or damaged."""

    def __init__(self, file: Path) -> None:
        super().__init__(file)
        self.file = file


class Coverage(NamedTuple):
    """Which index a segment is of, and which positions it has all the postings for."""

    org: str
    path: str
    after: int
    through: int
    digest: str  # Of the record at `through`, in hex.
    merges: int  # How often its postings have been merged.
    posting_bytes: int = POSTING_BYTES


class _Layout(NamedTuple):
    page_postings: int
    page: struct.Struct
    places: list[slice]  # Of each posting in a page.
    padding: bytes  # It sorts after every posting.


@cache
def _layout(posting_bytes: int) -> _Layout:
    postings = (_SEALED_PAGE_BYTES_MAX - SEAL_BYTES) // posting_bytes
    page = struct.Struct(f"{posting_bytes}s" * postings)
    places = [slice(at, at + posting_bytes) for at in range(0, page.size, posting_bytes)]
    return _Layout(postings, page, places, b"\xff" * posting_bytes)


class Segment:
    """Any thread may read it. Reading raises Unreadable."""

    def __init__(self, file: Path, keys: LogKeys) -> None:
        self.file = file
        self._sealer = Sealer(keys, _KIND)
        with self._opened() as descriptor:
            self._name, self.size = bytes.fromhex(file.name), os.fstat(descriptor).st_size
            end = self.size - _LENGTH_BYTES
            length = min(
                int.from_bytes(os.pread(descriptor, _LENGTH_BYTES, end)), _HEADER_BYTES_MAX
            )
            sealed = os.pread(descriptor, length, end - length)
            header = orjson.loads(self._unseal(_HEADER_NUMBER, sealed))
        if header["format"] != FORMAT:
            raise Unreadable(file)
        self.coverage = Coverage(**header["coverage"])
        self._layout = _layout(self.coverage.posting_bytes)
        self._leaf_count: int = header["leaves"]
        self._root = [bytes.fromhex(each) for each in header["root"]]

    def delete(self) -> None:
        with suppress(OSError):  # The next start tries again.
            self.file.unlink()

    def pages(self) -> Iterator[Page]:
        """All its postings."""
        with self._opened() as descriptor:
            for number in range(self._leaf_count):
                page = self._page(descriptor, number)
                yield page[: bisect_left(page, self._layout.padding)]

    def within(self, bounds: Sequence[Bounds]) -> Iterator[bytes]:
        """The postings from the first to the second of each pair, joined, a leaf's at a time.

        Pairs are disjoint, and in order. A lookup wants few of a leaf's postings, so it makes no
        object for each.
        """
        if not self._root or not bounds:
            return
        width, places, leaf = self.coverage.posting_bytes, self._layout.places, -1
        with self._opened() as descriptor:
            for (low, high), first in self._first_leaves(descriptor, bounds):
                for number in range(max(first, leaf), self._leaf_count):
                    if number != leaf:
                        leaf, joined = number, self._joined(descriptor, number)
                    start = bisect_left(places, low, key=joined.__getitem__)
                    end = bisect_right(places, high, start, key=joined.__getitem__)
                    yield joined[start * width : end * width]
                    if end < len(places):
                        break

    def _first_leaves(
        self, descriptor: int, bounds: Sequence[Bounds]
    ) -> Iterator[tuple[Bounds, int]]:
        """Each pair with the leaf where it starts, which the disk has been asked for by then."""
        root, full, group = self._root, self._layout.page_postings, -1
        for at in range(0, len(bounds), _READ_AHEAD):
            some, firsts = bounds[at : at + _READ_AHEAD], []
            # A search that starts at 1 finds the first page for what precedes them all.
            groups = [bisect_right(root, low, 1) - 1 for low, _ in some]
            self._prefetch(descriptor, {self._leaf_count + each for each in groups})
            for (low, _), wanted in zip(some, groups, strict=True):
                if wanted != group:
                    group, fences = wanted, self._page(descriptor, self._leaf_count + wanted)
                firsts.append(group * full + bisect_right(fences, low, 1) - 1)
            self._prefetch(descriptor, set(firsts))
            yield from zip(some, firsts, strict=True)

    def _prefetch(self, descriptor: int, numbers: set[int]) -> None:
        """Has the disk read those pages side by side. One by one, each would be waited for."""
        if sys.platform == "linux" and len(numbers) > 1:
            size = self._layout.page.size + SEAL_BYTES
            for number in numbers:
                os.posix_fadvise(descriptor, number * size, size, os.POSIX_FADV_WILLNEED)

    @contextmanager
    def _opened(self) -> Iterator[int]:
        """A proxy may have thousands of segments, so none keeps its file open."""
        try:
            with self.file.open("rb", buffering=0) as file:
                yield file.fileno()
        except (OSError, ValueError, LogDamaged) as error:
            raise Unreadable(self.file) from error

    def _page(self, descriptor: int, number: int) -> Page:
        return self._layout.page.unpack(self._joined(descriptor, number))

    def _joined(self, descriptor: int, number: int) -> bytes:
        size = self._layout.page.size + SEAL_BYTES
        return self._unseal(number, os.pread(descriptor, size, number * size))

    def _unseal(self, number: int, sealed: bytes) -> bytes:
        name, content = self._sealer.open(number, sealed)
        if name != self._name:
            raise Unreadable(self.file)
        return content


def write(folder: Path, keys: LogKeys, coverage: Coverage, runs: Iterable[Page]) -> Steps[Segment]:
    """`runs` has the postings in order, a few at a time. Raises OSError, and leaves no file."""
    name, sealer, numbers = secrets.token_bytes(_NAME_BYTES), Sealer(keys, _KIND), count()
    path = folder / name.hex()

    def write_pages(runs: Iterable[Page]) -> Steps[list[bytes]]:
        """Returns the first posting of each page."""
        firsts = []
        for page in _full_pages(runs, _layout(coverage.posting_bytes)):
            if page:
                firsts.append(page[0])
                file.write(sealer.seal(next(numbers), name, b"".join(page)))
            yield
        return firsts

    try:
        with path.open("xb") as file:
            fences = yield from write_pages(runs)
            root = yield from write_pages([fences])
            header = {
                "format": FORMAT,
                "coverage": coverage._asdict(),
                "leaves": len(fences),
                "root": [each.hex() for each in root],
            }
            sealed = sealer.seal(_HEADER_NUMBER, name, orjson.dumps(header))
            file.write(sealed + len(sealed).to_bytes(_LENGTH_BYTES))
        return Segment(path, keys)
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def merged(sources: Iterable[Iterator[Page]]) -> Iterator[Page]:
    """Merges sorted pages. `list.sort` does the work, many times as fast as `heapq.merge`."""
    heads = {source: page for source in sources if (page := next(source, ()))}
    while heads:
        bound = min(page[-1] for page in heads.values())  # No later page has anything before it.
        run: list[bytes] = []
        for source, page in list(heads.items()):
            end = bisect_right(page, bound)
            run += page[:end]
            if rest := page[end:] or next(source, ()):
                heads[source] = rest
            else:
                del heads[source]
        run.sort()
        yield run


def _full_pages(runs: Iterable[Page], layout: _Layout) -> Iterator[Page]:
    """Pads the last. After each run comes an empty page, as a place to pause."""
    rest, full = list[bytes](), layout.page_postings
    for run in runs:
        rest += run
        whole = len(rest) - len(rest) % full
        yield from (rest[at : at + full] for at in range(0, whole, full))
        del rest[:whole]
        yield ()
    if rest:
        yield rest + [layout.padding] * (full - len(rest))
