"""The commands that invite, issue, renew and revoke credentials. See `state.commands`."""

from __future__ import annotations

from typing import NamedTuple

from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.identity.credential_ids import is_id_in
from pubsub_proxy.identity.invitations import Invitation, invalid_invitation
from pubsub_proxy.log import entries
from pubsub_proxy.state.credentials import LISTED, IssuedCredential, Revocation
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Usage
from pubsub_schemas import strict_json
from pubsub_schemas.errors import NotFound, OverQuota, Unauthenticated
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.invitations import LIFETIME_MAX_S
from pubsub_schemas.meter import Meter, metered
from pubsub_schemas.times import SECOND_NS

# An invitation can outlive its maker's credential, and only that one's revocation keeps it refused.
# The further day allows for clocks that differ.
_KEPT_PAST_END_S = LIFETIME_MAX_S + 86400
_FORGOTTEN_AT_ONCE = 1000


class TableFull(OverQuota):
    """The command may succeed after a `forget`."""


class Rows(NamedTuple):
    issued: list[IssuedCredential]
    revoked: list[Revocation]


def invite(by: Owner, invitation: Invitation, _: State, pending: PendingRecord) -> None:
    """Only the audit trail needs this, since a code holds all that there is to know of it."""
    who = invitation.identity
    rights = _rights(who)
    pending.add(entries.Invited(pending.time_ns, *by, invitation.id, who.name, rights), len(rights))


def join(
    invitation: Invitation, key: str, now_s: float, state: State, pending: PendingRecord
) -> float:
    """Uses the invitation up for that key, and returns the time that its certificate is to have.

    The same key gets the same time again, so a joiner whose answer was lost can repeat its request,
    and gains nothing by it. Submit it under `invitation.credential`, which the writer checks.
    """
    who, maker = invitation.identity, invitation.maker
    pending.claim(("credentials", who.org), [invitation.id])
    if maker is not None:
        try:
            state.check_admitted(maker)
        except Unauthenticated:
            raise invalid_invitation("the invitation's maker was revoked or blocked") from None
    if issued := state.credentials.issued.find(who.org, invitation.id):
        if issued.key != key:
            raise invalid_invitation("the invitation has been used")
        return issued.issued_at_s
    rights, inviter = _rights(who), maker.identity.name if maker else None
    issued_at_s = _issue_time_s(now_s, pending)
    _reserve(who.org, rights, state, pending)
    fields = who.org, who.name, invitation.id, rights, inviter, key, issued_at_s
    pending.add(entries.CredentialIssued(pending.time_ns, *fields), len(rights))
    return issued_at_s


def renew(credential: Credential, now_s: float, state: State, pending: PendingRecord) -> float:
    """Returns the time that the new certificate is to have."""
    who = credential.identity
    pending.claim(("credentials", who.org), [credential.id])
    rights, issued_at_s = "", _issue_time_s(now_s, pending)
    if credential.id not in state.credentials.issued.of(who.org):
        rights = _rights(who)
        _reserve(who.org, rights, state, pending)
    fields = who.org, who.name, credential.id, rights, issued_at_s
    pending.add(entries.CredentialRenewed(pending.time_ns, *fields), len(rights))
    return issued_at_s


def revoke(by: Credential, credential_id: str, state: State, pending: PendingRecord) -> None:
    """A listed credential can always be revoked, since `_reserve` has bounded their number."""
    org, name, register = by.identity.org, by.identity.name, state.credentials
    if not is_id_in(org, credential_id):
        fix = "see GET /v1/credentials, or `credential` in its holder's GET /v1/whoami"
        raise NotFound("this is not the id of a credential of your org", fix)
    if credential_id in register.revoked.of(org):
        return
    charged_to = LISTED
    if credential_id not in register.issued.of(org):
        _check_share(by, state)
        charged_to = by.id
    pending.add(entries.CredentialRevoked(pending.time_ns, org, name, credential_id, charged_to))
    pending.close()  # So that the credential's next command is checked against the revocation.


def forgettable(rows: Rows, now_s: float, meter: Meter) -> Rows:
    """Some of those rows whose credentials, and the invitations made with them, are all over."""
    before_s = now_s - _KEPT_PAST_END_S
    revoked = [each for each in metered(rows.revoked, meter) if each.last_end_s < before_s]
    del revoked[_FORGOTTEN_AT_ONCE:]
    # A credential stays listed as long as its revocation, which `count_unrevoked` relies on.
    kept = {each.id for each in metered(rows.revoked, meter)} - {each.id for each in revoked}
    over = (each for each in metered(rows.issued, meter) if each.last_end_s < before_s)
    issued = [each for each in over if each.id not in kept]
    return Rows(issued[:_FORGOTTEN_AT_ONCE], revoked)


def forget(org: str, rows: Rows, state: State, pending: PendingRecord) -> None:
    """Forgets those of the rows that have not changed since they were read."""
    register = state.credentials
    issued = [each.id for each in rows.issued if register.issued.find(org, each.id) is each]
    revoked = [each.id for each in rows.revoked if register.revoked.find(org, each.id) is each]
    pending.claim(("credentials", org), issued)
    if issued or revoked:
        pending.add(entries.CredentialsForgotten(pending.time_ns, org, "", issued, revoked))
        pending.close()


def _issue_time_s(now_s: float, pending: PendingRecord) -> float:
    """Never after the entry's time, so that a later block predates it whatever the clocks say."""
    return min(now_s, pending.time_ns / SECOND_NS)


def _rights(who: Identity) -> str:
    return strict_json.dumps({"groups": sorted(who.groups), "roles": sorted(who.roles)})


def _check_share(by: Credential, state: State) -> None:
    """Anyone can make up ids, so a revoker gets only half of the room that the others have left.

    A thief could invite more revokers, so those whom an admin invited stop at half of the table.
    """
    org, register, count_max = by.identity.org, state.credentials, state.limits.max_revocations
    if (listed := register.issued.find(org, by.id)) and listed.inviter is not None:
        count_max -= count_max // 2
    if register.charges[org, by.id] >= count_max - register.count_unlisted(org):
        problem = "your credential has no share left of your org's `max_revocations`"
        fix = "block the identity instead, or revoke with a new credential from the broker's owner"
        raise TableFull(problem, fix)


def _reserve(org: str, rights: str, state: State, pending: PendingRecord) -> None:
    growth, limits = Usage.of([rights]), state.limits
    added = pending.growth(("credentials", org)).plus(growth)
    after = state.credentials.issued.of(org).usage.plus(added)
    if (
        state.credentials.count_unrevoked(org) + added.items > limits.max_credentials
        or after.items > limits.max_credentials + limits.max_revocations  # With the revoked ones.
        or after.size > limits.max_stored_bytes
    ):
        problem = "the org has got too many credentials through the broker"
        raise TableFull(problem, "raise `max_credentials`, or use `pubsub-sgx issue --csr`")
    pending.grow(("credentials", org), growth)
