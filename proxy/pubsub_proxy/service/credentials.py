"""Listing and revoking the credentials of one's org, which takes the role `admin`."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from pubsub_proxy.base.workers import Worker
from pubsub_proxy.service.credential_quotas import write_making_room
from pubsub_proxy.service.roles import Role
from pubsub_proxy.state import credential_commands
from pubsub_proxy.state.credentials import IssuedCredential, Revocation
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Page, page_of


class ListedCredential(NamedTuple):
    issued: IssuedCredential
    revocation: Revocation | None

    @property
    def id(self) -> str:
        return self.issued.id

    @property
    def size(self) -> int:
        return self.issued.size


class CredentialAdmin(Role):
    ROLE = "admin"

    def credentials(self, after: str, limit: int, worker: Worker) -> Page[ListedCredential]:
        org = self._owner.org
        issued = worker.wait(self._read(lambda s: s.credentials.issued.of(org).snapshot()))
        page = page_of(issued, after, limit, worker)

        def with_revocations(state: State) -> list[ListedCredential]:
            revoked = state.credentials.revoked
            return [ListedCredential(each, revoked.find(org, each.id)) for each in page.items]

        return Page(worker.wait(self._read(with_revocations)), page.next)

    async def revoke(self, credential_id: str) -> None:
        command = partial(credential_commands.revoke, self._credential, credential_id)
        await write_making_room(self._broker, self._credential, command)
