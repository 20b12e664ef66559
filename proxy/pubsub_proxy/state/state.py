"""The broker's state: a pure function of the log's records."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator

from pubsub_policy.audience import Audience
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log import records
from pubsub_proxy.log.cursors import Mark
from pubsub_proxy.log.positions import position_of
from pubsub_proxy.state.model import (
    AuditEntry,
    Block,
    Change,
    IdentityBlocked,
    PolicyChanged,
    StoredPolicy,
    Subscription,
    SubscriptionsChanged,
)
from pubsub_proxy.state.receipts import Receipt, Receipts
from pubsub_proxy.state.shelf import Shelf
from pubsub_schemas.errors import NotFound, Unauthenticated
from pubsub_schemas.identity import Owner
from pubsub_schemas.limits import Limits
from pubsub_schemas.times import SECOND_NS


class State:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.time_ns = 0  # of the last entry
        self.receipts = Receipts()
        self._subscriptions: dict[Owner, Shelf[Subscription]] = {}
        self._policies: dict[str, Shelf[StoredPolicy]] = {}
        self._blocks: dict[str, dict[str, Block]] = {}
        self._audits: dict[str, _AuditTrail] = {}

    def subscriptions(self, owner: Owner) -> Shelf[Subscription]:
        return self._subscriptions.get(owner) or Shelf()

    def subscription(self, owner: Owner, subscription_id: str) -> Subscription:
        found = self.subscriptions(owner).get(subscription_id)
        if found is None:
            raise NotFound("you have no subscription with this id", "check the id, or create it")
        return found

    def policies(self, org: str) -> Shelf[StoredPolicy]:
        return self._policies.get(org) or Shelf()

    def policy(self, org: str, policy_id: str) -> StoredPolicy:
        found = self.policies(org).get(policy_id)
        if found is None:
            raise NotFound("your org has no policy with this id", "see GET /v1/policies")
        return found

    def all_policies(self) -> list[tuple[str, StoredPolicy]]:
        return [(org, each) for org, shelf in self._policies.items() for each in shelf.values()]

    def blocks(self, org: str) -> dict[str, Block]:
        return self._blocks.get(org, {})

    def audit(self, org: str) -> Iterable[AuditEntry]:
        return self._audits[org].entries if org in self._audits else ()

    def check_admitted(self, credential: Credential) -> None:
        blocks = self._blocks.get(credential.identity.org)
        block = blocks.get(credential.identity.name) if blocks else None
        if block is None:
            return
        if not block.lifted:
            fix = "ask an admin of your org to lift the block"
            raise Unauthenticated("this identity is blocked", fix, code="blocked")
        if credential.issued_at_s * SECOND_NS <= block.time_ns:
            problem = "this credential was issued before its identity was blocked"
            raise Unauthenticated(problem, "get a new one", code="blocked")

    def apply(self, record: records.Record) -> list[Change]:
        changes: list[Change] = []
        position = position_of(record.number, 0)
        for entry in record.entries:
            self.time_ns = entry.time_ns
            if not isinstance(entry, records.Published):
                changes.extend(self._apply(entry))
                continue
            position += entry.count
            if entry.key is not None and entry.fingerprint is not None:
                mark = Mark(position, record.digest)
                receipt = Receipt(entry.fingerprint, entry.time_ns, entry.count, mark)
                self.receipts.add(Owner(entry.org, entry.name), entry.key, receipt)
        return changes

    def _apply(self, entry: records.Entry) -> Iterator[Change]:
        org, owner = entry.org, Owner(entry.org, entry.name)
        match entry:
            case records.Subscribed():
                shelf = self._subscriptions.setdefault(owner, Shelf())
                put = [Subscription(*fields) for fields in entry.subscriptions]
                pairs = [(shelf.put(new), new) for new in put]
                refiltered = [new.id for old, new in pairs if old and old.filter != new.filter]
                yield SubscriptionsChanged(owner, put, [], refiltered)
            case records.Unsubscribed():
                for subscription_id in entry.ids:
                    self._subscriptions[owner].pop(subscription_id)
                if not self._subscriptions[owner]:
                    del self._subscriptions[owner]
                yield SubscriptionsChanged(owner, [], entry.ids, [])
            case records.PolicyPut():
                audience = Audience(entry.audience)
                policy = StoredPolicy(entry.id, audience, entry.policy, entry.since_given)
                old = self._policies.setdefault(org, Shelf()).put(policy)
                self._note(entry, "policy.put", entry.id, entry.policy)
                yield PolicyChanged(org, entry.id, old, policy)
            case records.PolicyDeleted():
                self._note(entry, "policy.delete", entry.id)
                yield PolicyChanged(org, entry.id, self._policies[org].pop(entry.id), None)
            case records.Blocked():
                block = Block(entry.target, entry.time_ns, entry.name)
                self._blocks.setdefault(org, {})[entry.target] = block
                self._note(entry, "block.put", entry.target)
                yield IdentityBlocked(Owner(org, entry.target))
            case records.Unblocked():
                blocks = self._blocks[org]
                blocks[entry.target] = blocks[entry.target]._replace(lifted=True)
                self._note(entry, "block.delete", entry.target)

    def _note(
        self, entry: records.Entry, action: str, target: str, document: str | None = None
    ) -> None:
        trail = self._audits.setdefault(entry.org, _AuditTrail(self.limits))
        by = entry.name or None
        trail.add(AuditEntry(f"{trail.count + 1:012}", entry.time_ns, by, action, target, document))


class _AuditTrail:
    """Overflow: the oldest entries go. The numbers of those that stay show that they did."""

    def __init__(self, limits: Limits) -> None:
        self.entries: deque[AuditEntry] = deque()
        self.count = 0
        self._count_max = limits.max_audit_entries
        self._bytes_free = limits.max_stored_bytes

    def add(self, entry: AuditEntry) -> None:
        self.entries.append(entry)
        self.count += 1
        self._bytes_free -= entry.size
        while len(self.entries) > self._count_max or self._bytes_free < 0:
            self._bytes_free += self.entries.popleft().size
