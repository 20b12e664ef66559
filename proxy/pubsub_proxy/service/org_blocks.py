"""What the role `operator` allows on tenants: shutting a whole org out, and letting it back in."""

from __future__ import annotations

from functools import partial

from pubsub_proxy.service.roles import Role
from pubsub_proxy.state import org_blocks
from pubsub_proxy.state.model import OrgBlock
from pubsub_schemas.identity import check_name


class OrgBlocker(Role):
    ROLE = "operator"

    async def block(self, org: str) -> tuple[OrgBlock, bool]:
        """Returns the block, and whether it is new."""
        return await self._write(partial(org_blocks.block_org, self._owner, check_name(org, "org")))

    async def unblock(self, org: str) -> None:
        await self._write(partial(org_blocks.unblock_org, self._owner, org))

    async def blocks(self) -> list[OrgBlock]:
        return await self._read(lambda state: state.org_blocks().snapshot())
