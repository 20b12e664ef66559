"""What the role `admin` allows: blocking the org's identities, and reading its audit trail."""

from __future__ import annotations

from functools import partial

from pubsub_proxy.service.roles import Role
from pubsub_proxy.state import commands
from pubsub_proxy.state.model import AuditEntry, Block
from pubsub_schemas.identity import check_name


class Admin(Role):
    ROLE = "admin"

    async def block(self, name: str) -> tuple[Block, bool]:
        """Returns the block, and whether it is new."""
        return await self._write(partial(commands.block, self._owner, check_name(name, "name")))

    async def unblock(self, name: str) -> None:
        await self._write(partial(commands.unblock, self._owner, name))

    async def blocks(self) -> list[Block]:
        blocks = await self._read(lambda state: state.blocks(self._owner.org).snapshot())
        return [each for each in blocks if not each.lifted]

    async def audit(self, everything: bool) -> list[AuditEntry]:
        """Unless asked for everything, it lists only the actions that the first release had."""
        entries = await self._read(lambda state: list(state.audit(self._owner.org)))
        return [e for e in entries if everything or e.action.startswith(("policy.", "block."))]
