"""A small file that remembers how long the log has been, to expose one that has lost its end.

A hash chain cannot show that its newest records are missing, and they can go without a trace:
SQLite drops all of its write-ahead file from the first damaged frame on, and takes an empty file
for a new database. A deleted policy would then be back in force.

The mark is written once a record is on disk, and is never synced. So it survives a killed process,
may be behind after a loss of power, and is never ahead. It guards against accidents only: a
hostile host would put back an old mark with the old log.

    format (1) | the store's id (8) | the last record's number (8) | CRC-32 of those (4)
"""

from __future__ import annotations

import logging
import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path

from pubsub_proxy.log.sealing import LogDamaged

FORMAT = 1

_FIELDS = struct.Struct(">B8sQ")

logger = logging.getLogger(__name__)


class HighWaterMark:
    """Reads its file when constructed. Do that before asking the store for its last number.

    In the other order, another process could append and write a mark in between, and the log would
    seem to have lost its end.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.store_id = bytes(8)  # Changes when a JetStream stream is deleted and made again.
        self._found = self._read()
        self._descriptor: int | None = None
        self._has_warned = False

    def check(self, last: int) -> None:
        """Raises if the log, whose last record has this number, was once longer."""
        if self._found is None:
            return
        store_id, reached = self._found
        # Another store that already has records was filled on purpose, by `restore`.
        if last < reached and (store_id == self.store_id or last == 0):
            problem = f"is gone, though the log had reached record {reached}"
            fix = (
                "restore a backup; or, to go on without the lost records and any revocations among "
                f"them, delete {self.path}"
            )
            raise LogDamaged(last + 1, problem, fix)

    def write(self, last: int) -> None:
        """A failure is only logged, since the record is on disk already."""
        fields = _FIELDS.pack(FORMAT, self.store_id, last)
        try:
            if self._descriptor is None:
                self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
            os.pwrite(self._descriptor, fields + _checksum(fields), 0)
        except OSError as error:
            if not self._has_warned:
                unseen = "a later start may not notice that the log has lost its end"
                logger.warning("cannot write %s (%s); %s", self.path, error.strerror, unseen)
            self._has_warned = True

    def remove(self) -> None:
        self.flush()
        self.path.unlink(missing_ok=True)

    def flush(self) -> None:
        """Closes the file until the next write, as Gramine keeps an open one in its own memory."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)

    def _read(self) -> tuple[bytes, int] | None:
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError:
            content = b""
        fields, checksum = content[: _FIELDS.size], content[_FIELDS.size :]
        if checksum != _checksum(fields) or fields[0] != FORMAT:
            logger.warning("cannot read %s, so cannot tell if the log has lost its end", self.path)
            return None
        _, store_id, last = _FIELDS.unpack(fields)
        return store_id, last


def _checksum(fields: bytes) -> bytes:
    return zlib.crc32(fields).to_bytes(4)
