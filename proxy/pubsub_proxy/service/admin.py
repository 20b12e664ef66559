"""What the role `admin` allows: the org's blocks, id windows and audit trail."""

from __future__ import annotations

from functools import partial

from pubsub_proxy.base.workers import Worker
from pubsub_proxy.service.roles import Role
from pubsub_proxy.state import commands, publishing_by_id
from pubsub_proxy.state.id_windows import WindowUsage
from pubsub_proxy.state.model import AddressedEvents, AuditEntry, Block
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Page, page_of
from pubsub_schemas.identity import check_name
from pubsub_schemas.meter import metered

_FIRST_RELEASE_ACTIONS = ("policy.", "block.")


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

    async def id_windows(self) -> list[WindowUsage]:
        org = self._owner.org
        return await self._read(lambda state: state.id_windows.usage_of(org))

    async def delete_id_window(self, name: str) -> None:
        await self._write_unwitnessed(partial(publishing_by_id.delete_window, self._owner, name))

    def audit(
        self, everything: bool, after: str, limit: int, worker: Worker
    ) -> Page[AuditEntry | AddressedEvents]:
        """Unless asked for everything, it lists only the actions that the first release had."""
        org, entries = self._owner.org, list[AuditEntry | AddressedEvents]()
        if everything:
            entries += worker.wait(self._read(partial(_whole_trail, org)))
        else:
            changes = metered(worker.wait(self._read(lambda s: list(s.audit(org)))), worker)
            entries += (each for each in changes if each.action.startswith(_FIRST_RELEASE_ACTIONS))
        return page_of(entries, after, limit, worker)


def _whole_trail(org: str, state: State) -> list[AuditEntry | AddressedEvents]:
    renewals = state.credentials.renewals.get(org, ())
    return [*state.audit(org), *state.addressed_events(org), *renewals]
