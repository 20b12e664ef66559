"""Getting a certificate, for which an invitation or an earlier certificate stands in for a role."""

from __future__ import annotations

import time
from functools import partial
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.serialization import Encoding

from pubsub_proxy.identity.certificates import sign_with_id
from pubsub_proxy.identity.credential import missing_credential
from pubsub_proxy.identity.signing_requests import key_hash, requested_key
from pubsub_proxy.service.credential_quotas import write_making_room
from pubsub_proxy.service.roles import Role
from pubsub_proxy.state import credential_commands
from pubsub_schemas import strict_json
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import Invalid
from pubsub_schemas.identity import Identity
from pubsub_schemas.meter import Meter


class Enrolment(NamedTuple):
    id: str
    identity: Identity
    expires_at_s: float
    certificate: str  # PEM
    server_cas: str | None  # PEM


class Enrollee(Role):
    """Anyone may call it, so nothing costly happens before the code or certificate is checked."""

    ROLE = None
    ALLOWS_ANONYMOUS = True

    async def enrol(self, body: bytes) -> Enrolment:
        broker, authenticator = self._broker, self._backend.authenticator
        authority, credential = authenticator.trust.signing_authority(), self._credential
        if credential.identity.anonymous and not body:
            raise missing_credential()
        csr, code = await broker.workers.run(self._owner.org, len(body), partial(_parse, body))
        now_s = time.time()
        invitation = None if code is None else authenticator.read_invitation(code, now_s)
        if invitation is None:
            authenticator.admit_renewal(credential, now_s)
        else:
            credential = invitation.credential
        who = credential.identity
        key = await broker.workers.run(who.org, len(csr), lambda _: requested_key(csr, "csr"))
        if invitation is None:
            command = partial(credential_commands.renew, credential, now_s)
        else:
            command = partial(credential_commands.join, invitation, key_hash(key), now_s)
        issued_at_s = await write_making_room(broker, credential, command)
        certificate = await broker.workers.run(
            who.org,
            sum(map(len, who.groups)),
            lambda _: sign_with_id(authority, who, credential.id, key, issued_at_s),
        )
        end_s = certificate.not_valid_after_utc.timestamp()
        pem = certificate.public_bytes(Encoding.PEM).decode()
        return Enrolment(credential.id, who, end_s, pem, authenticator.trust.server_cas_pem)


def _parse(body: bytes, meter: Meter) -> tuple[bytes, str | None]:
    """The CSR, and the invitation's code if there is one."""
    asked: dict[str, Any] = check_object(
        strict_json.loads(body, meter=meter), "", ["csr"], ["invitation"]
    )
    for field, value in asked.items():
        if not isinstance(value, str):
            raise Invalid(field, "this is not text", "give a string")
    return asked["csr"].encode(errors="replace"), asked.get("invitation")
