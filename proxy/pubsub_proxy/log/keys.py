"""The log's secrets, and the keys derived from them."""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass, field

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

FORMAT = 1
_KEY_BYTES = 32


@dataclass(frozen=True)
class LogKeys:
    log_id: bytes
    # Apart from the sealing keys, so that adding one of those leaves every cursor valid.
    cursor_key: bytes = field(repr=False)
    # By key id. The highest seals new records.
    sealing_keys: dict[int, bytes] = field(repr=False)

    @classmethod
    def generate(cls) -> LogKeys:
        cursor_key, sealing_key = secrets.token_bytes(_KEY_BYTES), secrets.token_bytes(_KEY_BYTES)
        return cls(secrets.token_bytes(16), cursor_key, {1: sealing_key})

    @classmethod
    def from_json(cls, text: bytes) -> LogKeys:
        """Raises ValueError."""
        match json.loads(text):
            case {
                "format": 1,
                "log_id": str(log_id),
                "cursor_key": str(cursor_key),
                "sealing_keys": dict(keys),
            } if keys:
                sealing_keys = {int(key_id): bytes.fromhex(key) for key_id, key in keys.items()}
                return cls(bytes.fromhex(log_id), bytes.fromhex(cursor_key), sealing_keys)
        raise ValueError(f"this is not a log key of format {FORMAT}")

    def to_json(self) -> bytes:
        document = {
            "format": FORMAT,
            "log_id": self.log_id.hex(),
            "cursor_key": self.cursor_key.hex(),
            "sealing_keys": {key_id: key.hex() for key_id, key in self.sealing_keys.items()},
        }
        return json.dumps(document, indent=2).encode() + b"\n"

    @property
    def current_id(self) -> int:
        return max(self.sealing_keys)

    def writer_key(self, key_id: int, writer_id: bytes) -> bytes:
        return self._derive(self.sealing_keys[key_id], b"writer " + writer_id)

    def ticket_key(self) -> bytes:
        return self._derive(self.cursor_key, b"ticket")

    def _derive(self, key: bytes, purpose: bytes) -> bytes:
        kdf = HKDF(hashes.SHA256(), _KEY_BYTES, salt=self.log_id, info=b"pubsub-sgx " + purpose)
        return kdf.derive(key)
