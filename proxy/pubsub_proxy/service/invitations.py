"""Inviting to one's own org, which takes the roles `admin` and `grant` together."""

from __future__ import annotations

import math
import time
from functools import partial
from typing import Any

from pubsub_proxy.base.workers import Worker
from pubsub_proxy.identity import invitations
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.identity.invitations import Invitation
from pubsub_proxy.service.roles import Backend, Role
from pubsub_proxy.state import credential_commands
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import Forbidden, Invalid
from pubsub_schemas.identity import ROLES, Identity, check_identity
from pubsub_schemas.invitations import (
    DEFAULT_ROLES,
    LIFETIME_DEFAULT_S,
    LIFETIME_MAX_S,
    TERM_DEFAULT_S,
    TERM_MAX_S,
)

_OPTIONAL = ["org", "groups", "roles", "valid_for_s", "expires_in_s"]


class Inviter(Role):
    ROLE = "admin"

    def __init__(self, backend: Backend, credential: Credential) -> None:
        super().__init__(backend, credential)
        credential.require("grant")

    def invite(self, document: Any, worker: Worker) -> tuple[Invitation, str]:
        """Returns the invitation, and its code."""
        trust, settings = self._backend.authenticator.trust, self._broker.settings
        authority = trust.signing_authority()
        maker, now_s = self._credential, time.time()
        maker.check_not_superseded()
        asked = check_object(document, "", ["name"], _OPTIONAL)
        groups, roles = asked.get("groups", []), asked.get("roles", DEFAULT_ROLES)
        invited = check_identity(asked.get("org", self._owner.org), asked["name"], groups, roles)
        _check_within(invited, maker.identity)
        term_s = _seconds(asked, "valid_for_s", TERM_DEFAULT_S, TERM_MAX_S)
        lifetime_s = _seconds(asked, "expires_in_s", LIFETIME_DEFAULT_S, LIFETIME_MAX_S)
        if not maker.is_renewable:  # It ends by itself, and so must its right to invite.
            _check_cannot_invite(invited)
            lifetime_s = min(lifetime_s, math.floor(maker.expires_at_s - now_s))
        invitation = Invitation(invited, term_s, now_s, lifetime_s, maker)
        code = invitations.write_code(invitation, authority, trust.server_root, settings)
        worker.wait(self._write(partial(credential_commands.invite, self._owner, invitation)))
        return invitation, code


def _check_within(invited: Identity, inviter: Identity) -> None:
    if not invited.roles <= ROLES:
        raise Invalid("roles", "there is no such role", f"give some of {', '.join(sorted(ROLES))}")
    if invited.org != inviter.org:
        fix = "the broker's owner invites to any, from the broker's folder and with no credential"
        raise Forbidden("you can invite only to your own org", fix, field="org", code="not_yours")
    if lacking := sorted(invited.roles - inviter.roles):
        problem = f"you cannot give the role {lacking[0]}, which you lack"
        raise Forbidden(problem, "name only roles that you have", field="roles", code="not_yours")
    if not invited.groups <= inviter.groups:
        problem = "you cannot give a group that you are not in"
        raise Forbidden(problem, "name only groups of yours", field="groups", code="not_yours")


def _check_cannot_invite(invited: Identity) -> None:
    if {"admin", "grant"} <= invited.roles:
        problem = "a credential that cannot be renewed cannot give admin together with grant"
        fix = "leave one out, or invite with a certificate of the broker's CA, or as its owner"
        raise Forbidden(problem, fix, field="roles", code="not_yours")


def _seconds(asked: dict[str, Any], field: str, default_s: int, most_s: int) -> int:
    seconds = asked.get(field, default_s)
    if isinstance(seconds, bool) or not isinstance(seconds, int) or not 1 <= seconds <= most_s:
        raise Invalid(field, "this is not a whole number of seconds", f"give 1 to {most_s}")
    return seconds
