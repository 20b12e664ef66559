"""What a record holds: the entries of one commit, and their events.

    length of the entries (4) | the entries, as JSON | the events, one a line

`log.entries` has the kinds of entry, and `log.messages` the line of an event that has a topic.
"""

from __future__ import annotations

from collections.abc import Iterator

import orjson

from pubsub_proxy.log.entries import ENTRY_BYTES, KINDS, Entry, Published
from pubsub_proxy.log.positions import position_of
from pubsub_proxy.log.sealing import UpgradeNeeded

Volume = tuple[int, int]  # events, bytes

_LENGTH_BYTES = 4
# It occurs nowhere else: a string's quotes are escaped, and no entry's field holds an object.
_ENTRY_START = b'{"time_ns":'
_STORED_BYTES = 100  # About what sealing and the store add to a record.
_OBJECT_BYTES = 640  # About what Python adds to each entry.
_KIND_NAMES = {kind: name for name, kind in KINDS.items()}


class Record:
    """A record that has been opened and verified."""

    def __init__(
        self, number: int, digest: bytes, entries: list[Entry], content: bytes, tag: bytes = b""
    ) -> None:
        self.number = number
        self.digest = digest
        self.tag = tag  # Of its seal; see `log.pins`.
        self.entries = entries
        self.content = content
        self.size = len(content) + _STORED_BYTES
        self.event_count = 0
        self.published: dict[str, Volume] = {}  # by org
        self._has_changes = False
        for entry in entries:
            if isinstance(entry, Published):
                self.event_count += entry.count
                count, size = self.published.get(entry.org, (0, 0))
                size += entry.extra_bytes
                self.published[entry.org] = count + entry.count, size + entry.size + ENTRY_BYTES
            else:
                self._has_changes = True
        self.memory_bytes = 2 * len(content) + _OBJECT_BYTES * len(entries)

    def publications(self) -> Iterator[tuple[Published, int, int]]:
        """Each request with events, its first event's position, and their offset in `content`."""
        position, offset = position_of(self.number, 1), _events_offset(self.content)
        for entry in self.entries:
            if isinstance(entry, Published) and entry.count:
                yield entry, position, offset
                position, offset = position + entry.count, offset + entry.size + 1

    def change_sizes(self) -> Iterator[tuple[str, int]]:
        """The org of each entry that publishes nothing, and about how many bytes it has here."""
        if self._has_changes:
            texts = self.content[_LENGTH_BYTES : _events_offset(self.content)].split(_ENTRY_START)
            for entry, text in zip(self.entries, texts[1:], strict=False):
                if not isinstance(entry, Published):
                    yield entry.org, len(_ENTRY_START) + len(text)


def encode_content(entries: list[Entry], events: list[bytes]) -> bytes:
    head = orjson.dumps([(_KIND_NAMES[type(entry)], entry) for entry in entries])
    return b"".join([len(head).to_bytes(_LENGTH_BYTES), head, b"\n".join(events)])


def decode_entries(number: int, content: bytes) -> list[Entry]:
    """`content` has been authenticated, so an unknown kind or field is a later release's."""
    head = content[_LENGTH_BYTES : _events_offset(content)]
    try:
        return [KINDS[kind](**fields) for kind, fields in orjson.loads(head)]
    except (KeyError, TypeError):
        raise UpgradeNeeded(number, "has a kind of entry that this release does not know") from None


def _events_offset(content: bytes) -> int:
    return _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES])
