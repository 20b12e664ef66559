"""Whether the limits that NATS shows to a client leave room for more events."""

from __future__ import annotations

from pubsub_proxy.log.jetstream.stream import Document
from pubsub_schemas.limits import MIB

_RESERVE_BYTES = 256 * MIB
_RESERVE_SHARE = 0.25  # Of a limit too small for that.


def has_room(account: Document, infos: list[Document]) -> bool:
    """Judges the account's storage, or each of its tiers', and each stream's max_bytes."""
    tiers = account.get("tiers") or {"": account}
    uses = [(tier["storage"], tier["limits"]["max_storage"]) for tier in tiers.values()]
    uses += [(info["state"]["bytes"], info["config"]["max_bytes"]) for info in infos]
    return all(
        limit <= 0 or limit - used > min(_RESERVE_BYTES, limit * _RESERVE_SHARE)
        for used, limit in uses
    )
