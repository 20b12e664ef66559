"""Works out the space left for the log, from the storage limits that NATS shows to a client."""

from __future__ import annotations

from pubsub_proxy.log.jetstream.stream import Document
from pubsub_proxy.log.store import Space
from pubsub_schemas.limits import MIB

_MARGIN_BYTES = 256 * MIB
_MARGIN_SHARE = 0.25  # The margin is at most this share of a limit.


def spaces_left(account: Document, infos: list[Document], checkpoint_bytes: int) -> list[Space]:
    """Under the account's limit (or each tier's) and each stream's max_bytes, where one is set."""
    tiers = account.get("tiers") or {"": account}
    uses = [(tier["storage"], tier["limits"]["max_storage"]) for tier in tiers.values()]
    uses += [(info["state"]["bytes"], info["config"]["max_bytes"]) for info in infos]
    return [
        Space(limit - used - checkpoint_bytes, min(_MARGIN_BYTES, limit * _MARGIN_SHARE))
        for used, limit in uses
        if limit > 0
    ]
