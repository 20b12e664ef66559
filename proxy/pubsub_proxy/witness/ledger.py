"""A witness's disk: its key, and one voucher for each log that its keeper has accepted.

Both are in one file, so they are lost together. A witness that has forgotten what it saw therefore
has a new key too, which no broker trusts.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pubsub_proxy.base.files import sync_folder
from pubsub_proxy.witness.messages import BadMessage, Voucher, public_key
from pubsub_schemas.errors import Conflict, Invalid, Unavailable

FORMAT = 1
FILE = "witness.sqlite"

_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS a plain fsync stops at the drive's cache.
    "wal_checkpoint",  # Syncs whatever a killed process wrote and did not sync, before it is shown.
)
_CREATE = (
    "CREATE TABLE signer (key BLOB NOT NULL)",
    "CREATE TABLE logs (key BLOB PRIMARY KEY, voucher BLOB NOT NULL)",
    f"PRAGMA user_version = {FORMAT}",
)


class Ledger:
    """The server and its keeper's commands may have it open at once. Methods raise Unavailable."""

    def __init__(self, folder: Path, *, may_create: bool = False) -> None:
        self._path = folder / FILE
        if not self._path.exists():
            if not may_create:
                fix = "check --dir, or start `pubsub-sgx witness` there first"
                raise Invalid(str(self._path), "there is no such file", fix)
            folder.mkdir(0o700, parents=True, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT, 0o600))  # SQLite would let anyone read it.
            sync_folder(folder)
        with ExitStack() as undo, self._reporting():
            self._database = undo.enter_context(closing(sqlite3.connect(self._path)))
            for pragma in _PRAGMAS:
                self._database.execute(f"PRAGMA {pragma}")
            self.signer = self._load_signer()
            undo.pop_all()
        self.key = public_key(self.signer)

    def close(self) -> None:
        self._database.close()

    def logs(self) -> dict[bytes, Voucher]:
        with self._reporting():
            rows = self._database.execute("SELECT key, voucher FROM logs ORDER BY key").fetchall()
            return {key: Voucher.decode(voucher, key) for key, voucher in rows}

    def update(self, log_key: bytes, offer: Voucher | None) -> Voucher | None:
        """Takes the offer if it supersedes what is held. Returns what is then on disk."""
        with self._transaction():
            held = self._find(log_key)
            if held is None or offer is None or not offer.supersedes(held):
                return held
            self._put(log_key, offer)
            return offer

    def accept(self, log_key: bytes, voucher: Voucher, *, may_reset: bool) -> Voucher | None:
        """The keeper's act. Returns what was held before, which is kept if it is of that epoch."""
        with self._transaction():
            held = self._find(log_key)
            if held is None or held.epoch != voucher.epoch:
                if held is not None and not may_reset:
                    raise Conflict(
                        f"this code resets the log from record {held.head.number} to record "
                        f"{voucher.head.number}, which may undo revocations",
                        "if the broker's owner confirms that to you, add --reset",
                    )
                self._put(log_key, voucher)
            return held

    def _load_signer(self) -> Ed25519PrivateKey:
        with self._transaction():
            [version] = self._database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise Unavailable(f"{self._path} has format {version}", "upgrade pubsub-sgx")
            if version == 0:
                for statement in _CREATE:
                    self._database.execute(statement)
                new = Ed25519PrivateKey.generate().private_bytes_raw()
                self._database.execute("INSERT INTO signer VALUES (?)", [new])
            [key] = self._database.execute("SELECT key FROM signer").fetchone()
        return Ed25519PrivateKey.from_private_bytes(key)

    def _find(self, log_key: bytes) -> Voucher | None:
        row = self._database.execute("SELECT voucher FROM logs WHERE key = ?", [log_key]).fetchone()
        return None if row is None else Voucher.decode(row[0], log_key)

    def _put(self, log_key: bytes, voucher: Voucher) -> None:
        self._database.execute("REPLACE INTO logs VALUES (?, ?)", [log_key, voucher.encode()])

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._reporting(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, BadMessage) as error:
            reason = "a voucher is damaged" if isinstance(error, BadMessage) else error
            fix = "free some space or, if it is damaged, start a new witness in an empty folder"
            raise Unavailable(f"cannot use {self._path} ({reason})", fix) from None
