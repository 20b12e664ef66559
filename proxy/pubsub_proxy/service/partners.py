"""What the role `grant` allows with the org's register of partners."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from pubsub_policy.partners import DEFAULT_ENTRY, read_partner
from pubsub_proxy.base.workers import Worker
from pubsub_proxy.service.roles import Role
from pubsub_proxy.state.model import StoredPartner
from pubsub_proxy.state.partners import delete_partner, put_partner
from pubsub_proxy.state.preconditions import Guard, Precondition, guarded, partner_etag
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import InvalidPartner
from pubsub_schemas.identity import check_name


class Registrar(Role):
    ROLE = "grant"

    async def partners(self) -> list[StoredPartner]:
        return await self._read(lambda state: state.partners(self._owner.org).snapshot())

    async def get(self, org: str) -> StoredPartner:
        return await self._read(lambda state: state.partner(self._owner.org, org))

    def put(
        self, org: str, document: Any, preconditions: Sequence[Precondition], worker: Worker
    ) -> tuple[StoredPartner, bool]:
        """Returns the stored entry, and whether it is new."""

        def etag_if_any(state: State) -> str | None:
            found = state.partner_tables.find(self._owner.org, org)
            return None if found is None else partner_etag(found)

        if org != DEFAULT_ENTRY and check_name(org, "org", InvalidPartner) == self._owner.org:
            fix = "name colleagues by their groups, and use a block to cut one off"
            raise InvalidPartner("org", "an org cannot be its own partner", fix)
        request = read_partner(document, self._broker.settings, worker)
        if org == DEFAULT_ENTRY and (request.tags or request.values):
            place, fix = "tags" if request.tags else "values", "give them to each org by name"
            raise InvalidPartner(place, "the default entry can only be suspended", fix)
        guards = [Guard("partner", etag_if_any, preconditions)]
        command = partial(guarded, guards, partial(put_partner, self._owner, org, request))
        return worker.wait(self._broker.write_policy(self._credential, command))

    async def delete(self, org: str, preconditions: Sequence[Precondition] = ()) -> None:
        """A missing partner is NotFound whatever the preconditions (RFC 9110, 13.2.1)."""

        def etag(state: State) -> str:
            return partner_etag(state.partner(self._owner.org, org))

        guards = [Guard("partner", etag, preconditions)]
        command = partial(guarded, guards, partial(delete_partner, self._owner, org))
        await self._broker.write_policy(self._credential, command)
