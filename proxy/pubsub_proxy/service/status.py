"""What needs no role: the broker's readiness and attestation, and the caller's own identity."""

from __future__ import annotations

from typing import Any

from pubsub_proxy.service.roles import Role
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.identity import Identity


class Anyone(Role):
    ROLE = None
    ALLOWS_ANONYMOUS = True

    async def check_ready(self, is_strict: bool) -> list[str]:
        """Raises Unavailable unless the proxy should get traffic. Returns its problems' codes.

        A proxy with such problems can still store a revocation, so only a strict check fails.
        """
        await self._broker.check_log()
        if not await self._read(lambda _: self._broker.pool.ready):
            fix = "events are kept, and flow once it is back"
            raise Unavailable("a matcher is out of reach", fix)
        codes = [each.code for each in self._broker.health.problems()]
        if codes and is_strict:
            fix = "the proxy's own log says more"
            raise Unavailable(f"the broker reports {', '.join(codes)}", fix)
        return codes

    def attestation(self) -> dict[str, Any]:
        """Blocks. Returns the evidence by which a client tells that this is an enclave."""
        trust = self._backend.authenticator.trust
        return trust.vault.evidence(trust.server_certificate)


class Authenticated(Role):
    ROLE = None

    def identity(self) -> tuple[Identity, str]:
        """The caller's identity, and the id of its credential."""
        return self._credential.identity, self._credential.id
