"""The code that a broker's owner gives to keepers, so that their witnesses begin at a voucher.

    "witness1-", then in base64url:
    the log's public key (32) | voucher | the start of each witness's key (8 each) | CRC-32 (4)

It holds no secret, and grants nothing until a keeper accepts it. It names the witnesses that it is
for, so that one which has lost its disk, and with it its key, cannot begin again at an old code.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable

from pubsub_proxy.witness.messages import VOUCHER_BYTES, BadMessage, Voucher
from pubsub_proxy.witness.settings import KEY_BYTES
from pubsub_schemas.errors import Invalid

_PREFIX = "witness1-"
_NAME_BYTES = 8
_CHECKSUM_BYTES = 4


def encode_code(log_key: bytes, voucher: Voucher, witness_keys: Iterable[bytes]) -> str:
    body = log_key + voucher.encode() + b"".join(key[:_NAME_BYTES] for key in witness_keys)
    return _PREFIX + base64.urlsafe_b64encode(body + _checksum(body)).decode().rstrip("=")


def decode_code(code: str, witness_key: bytes) -> tuple[bytes, Voucher]:
    """The log's public key, and the voucher. Mail may have broken the code over several lines."""
    text, names_at = "".join(code.split()), KEY_BYTES + VOUCHER_BYTES
    try:
        data = base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "==")
        body, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
        if checksum != _checksum(body):
            raise ValueError
        voucher = Voucher.decode(body[KEY_BYTES:names_at], body[:KEY_BYTES])
    except (ValueError, BadMessage):
        fix = f"copy all of it, from {_PREFIX} on"
        raise Invalid("CODE", "this code is cut short or altered", fix) from None
    names = (body[i : i + _NAME_BYTES] for i in range(names_at, len(body), _NAME_BYTES))
    if witness_key[:_NAME_BYTES] not in names:
        fix = "the owner must list this witness's key, and run `pubsub-sgx witness enrol`"
        raise Invalid("CODE", "this code is for other witnesses", fix)
    return body[:KEY_BYTES], voucher


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)
