"""The part of the state that is about single credentials: those issued, renewed and revoked."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.identity.credential_ids import UNKNOWN, lifetime_of
from pubsub_proxy.log import entries
from pubsub_proxy.state.model import Action, AuditEntry
from pubsub_proxy.state.table import Tables, encoded_size
from pubsub_schemas.errors import Unauthenticated
from pubsub_schemas.times import SECOND_NS

_ROW_BYTES = 256  # About what a credential takes beside its rights.

LISTED = ""  # What the revocation of a listed credential is charged to, in place of its revoker.


class IssuedCredential(NamedTuple):
    """A certificate that a proxy has signed, with all its renewals."""

    id: str
    name: str
    rights: str  # JSON, with `groups` and `roles`
    inviter: str | None  # None for the broker's owner.
    key: str | None  # Hash of the key that used its invitation. None if it was signed offline.
    issued_at_s: float  # Of the certificate for that invitation, or of the one signed offline.
    renewed_at_s: float | None  # Of the renewal that ends last.

    @property
    def size(self) -> int:
        return _ROW_BYTES + len(self.rights)

    @property
    def expires_at_s(self) -> float:
        return max(self.issued_at_s, self.renewed_at_s or 0) + lifetime_of(self.id).term_s

    @property
    def last_end_s(self) -> float:
        """When its certificates and its invitation have all expired."""
        return max(self.expires_at_s, lifetime_of(self.id).first_end_s)


class Revocation(NamedTuple):
    id: str  # The credential's.
    time_ns: int
    by: str
    last_end_s: float  # When every credential with that id has expired.
    charged_to: str  # The id of the revoker's credential, or LISTED.

    @property
    def size(self) -> int:
        return len(self.id)


class CredentialRegister:
    """Overflow: the oldest of an org's renewals are dropped from its audit trail."""

    def __init__(self, renewals_max: int) -> None:
        self.issued: Tables[str, IssuedCredential] = Tables(_rights_of)
        self.revoked: Tables[str, Revocation] = Tables()
        self.charges = Counter[tuple[str, str]]()  # Revocations, by org and `charged_to`.
        self.renewals: dict[str, deque[AuditEntry]] = {}  # By org.
        self.renewals_bytes = 0  # What they take in a checkpoint.
        self._renewals_max = renewals_max

    def check_not_revoked(self, credential: Credential) -> None:
        org = credential.identity.org
        if self.revoked.find(org, credential.id):
            raise Unauthenticated("this credential is revoked", "get a new one", code="revoked")
        if credential.id == UNKNOWN and self.revoked.of(org):
            problem, fix = "the ticket is from an earlier release", "get a new one"
            raise Unauthenticated(problem, fix, code="invalid_ticket")

    def count_unrevoked(self, org: str) -> int:
        """The listed credentials that count towards `max_credentials`."""
        return max(len(self.issued.of(org)) - self.charges[org, LISTED], 0)

    def count_unlisted(self, org: str) -> int:
        """The revocations that count towards `max_revocations`."""
        return len(self.revoked.of(org)) - self.charges[org, LISTED]

    def issue(self, entry: entries.CredentialIssued) -> None:
        fields = entry.id, entry.name, entry.rights, entry.inviter, entry.key, entry.issued_at_s
        self.issued.put(entry.org, IssuedCredential(*fields, None))

    def renew(self, entry: entries.CredentialRenewed, after_id: str) -> None:
        """`after_id` is the last id in the rest of the org's audit trail."""
        old = self.issued.find(entry.org, entry.id)
        if old is None:
            first_end_s, term_s = lifetime_of(entry.id)
            issued_at_s = min(first_end_s - term_s, entry.issued_at_s)
            old = IssuedCredential(entry.id, entry.name, entry.rights, None, None, issued_at_s, 0)
        renewed_at_s = max(entry.issued_at_s, old.renewed_at_s or 0)
        self.issued.put(entry.org, old._replace(renewed_at_s=renewed_at_s))
        # Renewals take no numbers from the `AuditTrail`, in which a gap means a dropped entry.
        trail = self.renewals.get(entry.org)
        serial = int(trail[-1].id.rpartition(".")[2]) + 1 if trail else 1
        entry_id, action = f"{after_id}.{serial:015}", Action.CREDENTIAL_RENEW.value
        audited = AuditEntry(entry_id, entry.time_ns, entry.name, action, entry.id, None)
        self.add_renewal(entry.org, audited)

    def add_renewal(self, org: str, entry: AuditEntry) -> None:
        trail = self.renewals.setdefault(org, deque())
        trail.append(entry)
        self.renewals_bytes += encoded_size(entry)
        if len(trail) > self._renewals_max:
            self.renewals_bytes -= encoded_size(trail.popleft())

    def revoke(self, entry: entries.CredentialRevoked) -> None:
        # The id alone bounds its renewals, which a log that was restored may not know of. The list
        # is needed only for one that was dated ahead, before a rewind of the log's time.
        last_end_s = lifetime_of(entry.id).last_end_s(entry.time_ns / SECOND_NS)
        if issued := self.issued.find(entry.org, entry.id):
            last_end_s = max(last_end_s, issued.last_end_s)
        fields = entry.id, entry.time_ns, entry.name, last_end_s, entry.charged_to
        self.add_revocation(entry.org, Revocation(*fields))

    def add_revocation(self, org: str, revocation: Revocation) -> None:
        self.revoked.put(org, revocation)
        self.charges[org, revocation.charged_to] += 1

    def forget(self, entry: entries.CredentialsForgotten) -> None:
        if entry.issued:
            self.issued.pop_all(entry.org, entry.issued)
        if entry.revoked:
            for each in self.revoked.pop_all(entry.org, entry.revoked):
                self.charges[entry.org, each.charged_to] -= 1
                if not self.charges[entry.org, each.charged_to]:
                    del self.charges[entry.org, each.charged_to]

    def redate(self, new_time: Callable[[int], int]) -> None:
        """The dates in certificates are signed, so a rewind of the log's time leaves them."""
        for org, table in self.revoked.items():
            for each in table.snapshot():
                self.revoked.put(org, each._replace(time_ns=new_time(each.time_ns)))
        trails, self.renewals, self.renewals_bytes = self.renewals, {}, 0
        for org, trail in trails.items():
            for entry in trail:
                self.add_renewal(org, entry._replace(time_ns=new_time(entry.time_ns)))


def _rights_of(credential: IssuedCredential) -> str:
    return credential.rights
