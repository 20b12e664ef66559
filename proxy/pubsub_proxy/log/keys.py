"""The log's secrets, and the keys derived from them."""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass, field, replace

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from pubsub_schemas.errors import InvalidSetting

FORMAT = 1

_FILE = "keys/log.key"
_KEY_BYTES = 32
_KEY_ID_MAX = 2**32 - 1


@dataclass(frozen=True)
class LogKeys:
    log_id: bytes
    # Separate from the sealing keys, so that a rotation leaves cursors and pseudonyms as they are.
    cursor_key: bytes = field(repr=False)
    sealing_keys: dict[int, bytes] = field(repr=False)  # by key id
    # The key that seals. One with a higher id is staged: this proxy only opens with it, so that
    # every proxy can be given a new key before any seals with it.
    current_id: int

    @classmethod
    def generate(cls) -> LogKeys:
        cursor_key, sealing_key = secrets.token_bytes(_KEY_BYTES), secrets.token_bytes(_KEY_BYTES)
        return cls(secrets.token_bytes(16), cursor_key, {1: sealing_key}, 1)

    @classmethod
    def from_json(cls, text: bytes) -> LogKeys:
        """Raises ValueError."""
        match document := json.loads(text):
            case {
                "format": 1,
                "log_id": str(log_id),
                "cursor_key": str(cursor_key),
                "sealing_keys": dict(keys),
            }:
                by_id = {int(key_id): _key_from(key) for key_id, key in keys.items()}
                current_id = document.get("current_id", max(by_id))
                in_range = all(0 < key_id <= _KEY_ID_MAX for key_id in by_id)
                if in_range and type(current_id) is int and current_id in by_id:
                    return cls(bytes.fromhex(log_id), _key_from(cursor_key), by_id, current_id)
        raise ValueError(f"this is not a log key of format {FORMAT}")

    def to_json(self) -> bytes:
        document = {
            "format": FORMAT,
            "log_id": self.log_id.hex(),
            "cursor_key": self.cursor_key.hex(),
            "sealing_keys": {key_id: key.hex() for key_id, key in self.sealing_keys.items()},
            "current_id": self.current_id,
        }
        return json.dumps(document, indent=2).encode() + b"\n"

    @property
    def newest_id(self) -> int:
        return max(self.sealing_keys)

    @property
    def has_staged(self) -> bool:
        return self.newest_id > self.current_id

    def staged(self) -> LogKeys:
        """These keys with one staged. A new key is generated only if none is staged yet."""
        if self.has_staged:
            return self
        new = {self.newest_id + 1: secrets.token_bytes(_KEY_BYTES)}
        return replace(self, sealing_keys=self.sealing_keys | new)

    def rotated(self) -> LogKeys:
        staged = self.staged()
        return replace(staged, current_id=staged.newest_id)

    def without(self, key_id: int) -> LogKeys:
        if key_id not in self.sealing_keys:
            held = ", ".join(map(str, sorted(self.sealing_keys)))
            raise InvalidSetting(_FILE, f"it has no key {key_id}", f"give one of {held}")
        if key_id >= self.current_id:  # Another proxy may be sealing with a staged one.
            fix = "run `pubsub-sgx log rotate` first"
            raise InvalidSetting(_FILE, f"key {key_id} is not an old key", fix)
        kept = {each: key for each, key in self.sealing_keys.items() if each != key_id}
        return replace(self, sealing_keys=kept)

    def check_successor(self, new: LogKeys) -> None:
        """Refuses keys with which a running proxy could not read what it has just written."""
        fix = "put the right file back"
        if (new.log_id, new.cursor_key) != (self.log_id, self.cursor_key):
            raise InvalidSetting(_FILE, "it is of another log", fix)
        if new.sealing_keys.get(self.current_id) != self.sealing_keys[self.current_id]:
            raise InvalidSetting(_FILE, f"it lacks key {self.current_id}, which is sealing", fix)

    def writer_key(self, key_id: int, writer_id: bytes) -> bytes:
        return self._derive(self.sealing_keys[key_id], b"writer " + writer_id)

    def ticket_keys(self) -> list[bytes]:
        """Derived from the current and staged keys only, so an old key cannot forge a ticket."""
        usable = sorted(each for each in self.sealing_keys if each >= self.current_id)
        return [self._derive(self.sealing_keys[each], b"ticket") for each in usable]

    def pseudonym_key(self, org: str) -> bytes:
        """The key of the pseudonyms in that org's events."""
        return self._derive(self.cursor_key, b"pseudonyms " + org.encode())

    def index_key(self, org: str, path: str) -> bytes:
        """The key with which that index hashes values. No org's name has a slash."""
        return self._derive(self.cursor_key, f"index {org}/{path}".encode())

    def fingerprint(self) -> bytes:
        """Identifies the current sealing key, and reveals nothing of it."""
        return self._derive(self.sealing_keys[self.current_id], b"fingerprint")

    def _derive(self, key: bytes, purpose: bytes) -> bytes:
        kdf = HKDF(hashes.SHA256(), _KEY_BYTES, salt=self.log_id, info=b"pubsub-sgx " + purpose)
        return kdf.derive(key)


def _key_from(text: object) -> bytes:
    if not isinstance(text, str) or len(key := bytes.fromhex(text)) != _KEY_BYTES:
        raise ValueError(f"a key is not {_KEY_BYTES} bytes in hex")
    return key
