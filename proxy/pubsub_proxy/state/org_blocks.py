"""The commands by which an operator shuts a whole org out, and lets it back in.

See `state.commands` for what a command may do.
"""

from __future__ import annotations

from pubsub_proxy.log import entries
from pubsub_proxy.state.model import OrgBlock
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import NotFound, OverQuota
from pubsub_schemas.identity import Owner


def block_org(by: Owner, org: str, state: State, pending: PendingRecord) -> tuple[OrgBlock, bool]:
    """The block, and whether it is new."""
    pending.claim("org blocks")
    blocks = state.org_blocks()
    if org in blocks:
        return blocks[org], False
    if len(blocks) >= (limit := state.limits.max_blocked_orgs):
        raise OverQuota(f"{limit} orgs are blocked already", "raise `max_blocked_orgs`")
    made = OrgBlock(org, pending.time_ns, by.id)
    pending.add(entries.OrgBlocked(pending.time_ns, *by, org))
    pending.close()  # So that the org's next command is checked against the block.
    return made, True


def unblock_org(by: Owner, org: str, state: State, pending: PendingRecord) -> None:
    pending.claim("org blocks")
    if not state.is_org_blocked(org):
        raise NotFound("this org is not blocked", "see GET /v1/cluster/blocks")
    pending.add(entries.OrgUnblocked(pending.time_ns, *by, org))
