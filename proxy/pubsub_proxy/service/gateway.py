"""An adapter's way into the broker: it authenticates a caller, who then acts in a role.

caller = await service.authenticate(authorization=header)
policies = await caller.acting_as(Grantor).policies()
"""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import TypeVar

from pubsub_proxy.identity.credential import NO_CREDENTIAL, Credential
from pubsub_proxy.service.org_blocks import OrgBlocker
from pubsub_proxy.service.publishing import Publisher
from pubsub_proxy.service.roles import Backend, Role
from pubsub_schemas.identity import Identity, Owner

R = TypeVar("R", bound=Role)

# About what routing, authenticating and answering a request cost, in steps too small to be timed.
_REQUEST_S = 0.0001


class Caller:
    def __init__(self, backend: Backend, credential: Credential) -> None:
        self._backend = backend
        self._credential = credential
        self.identity = credential.identity
        self.expires_at_s = credential.expires_at_s

    def acting_as(self, role: type[R]) -> R:
        """Raises Unauthenticated or Forbidden unless the caller has that role."""
        return role(self._backend, self._credential)

    def check_admitted(self) -> None:
        """Raises Unauthenticated if the credential has since been revoked or blocked."""
        self._backend.broker.state.check_admitted(self._credential)


class Service:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.settings = backend.broker.settings
        self.workers = backend.broker.workers
        self.scheduler = backend.broker.scheduler
        self.deferring_witnesses = backend.broker.witnesses.deferring
        self.delete_transient_leftovers = backend.transient.delete_leftovers
        self.anonymous = Caller(backend, NO_CREDENTIAL)  # For routes that ask for no credential.

    async def authenticate(
        self,
        *,
        ticket: str | None = None,
        authorization: bytes | None = None,
        certificate: bytes | None = None,
        for_cluster: bool = False,
    ) -> Caller:
        """Raises Unauthenticated for a bad credential, or for an identity or org that is blocked.

        `for_cluster` admits an operator of a blocked org, who could otherwise never lift the block.
        """
        credential = await self._backend.authenticator.authenticate(
            time.time(), ticket, authorization, certificate
        )
        self._backend.broker.scheduler.charge(credential.identity.org, _REQUEST_S)
        if for_cluster and OrgBlocker.ROLE in credential.identity.roles:
            credential = replace(credential, ignores_org_block=True)
        self._backend.broker.state.check_admitted(credential)
        return Caller(self._backend, credential)

    def trusted_publisher(self, owner: Owner) -> Publisher:
        """For a port on which the operator lets anyone publish as `owner`, with no credential."""
        identity = Identity(*owner, roles=frozenset({Publisher.ROLE}))
        # A lifted block still refuses credentials issued before it, so this one is dated now.
        return Publisher(self._backend, Credential(identity, time.time(), math.inf))
