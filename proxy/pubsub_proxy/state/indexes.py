"""The commands that define an org's indexes. See `state.commands`."""

from __future__ import annotations

from pubsub_proxy.log import entries
from pubsub_proxy.state.model import StoredIndex
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import NotFound, OverQuota
from pubsub_schemas.identity import Owner


def find_index(state: State, org: str, name: str) -> StoredIndex:
    if (found := state.index_tables.find(org, name)) is None:
        raise NotFound("your org has no index with this name", "see GET /v1/indexes")
    return found


def put_index(by: Owner, index: StoredIndex, state: State, pending: PendingRecord) -> bool:
    """Returns whether it is new."""
    pending.claim(("indexes", by.org))
    table = state.indexes(by.org)
    is_new = index.id not in table
    if is_new and len(table) >= (limit := state.limits.max_indexes):
        raise OverQuota(f"this would make over {limit} indexes", "delete one first")
    if table.get(index.id) != index:
        pending.add(entries.IndexPut(pending.time_ns, *by, *index))
    return is_new


def delete_index(by: Owner, name: str, state: State, pending: PendingRecord) -> None:
    pending.claim(("indexes", by.org))
    find_index(state, by.org, name)
    pending.add(entries.IndexDeleted(pending.time_ns, *by, name))
