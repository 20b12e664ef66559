"""The broker's state: a pure function of the log's records."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from operator import attrgetter
from typing import Any

from pubsub_policy.partners import DEFAULT_ENTRY
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.state.addressing import AddressingTrail
from pubsub_proxy.state.audit import AuditTrail
from pubsub_proxy.state.credentials import CredentialRegister
from pubsub_proxy.state.dedup import DedupTable
from pubsub_proxy.state.grant_index import GrantIndex
from pubsub_proxy.state.id_windows import IdWindows
from pubsub_proxy.state.leases import Leases
from pubsub_proxy.state.model import (
    AddressedEvents,
    AuditEntry,
    Block,
    Consumer,
    MatcherState,
    OrgBlock,
    StoredErasure,
    StoredIndex,
    StoredPartner,
    StoredPolicy,
    Subscription,
)
from pubsub_proxy.state.mqtt_sessions import MqttSessions
from pubsub_proxy.state.retained import RetainedTopics
from pubsub_proxy.state.retention_index import RetentionIndex
from pubsub_proxy.state.settings import StateSettings
from pubsub_proxy.state.table import Table, Tables
from pubsub_proxy.state.webhooks import WebhookRegister
from pubsub_schemas.errors import NotFound, Unauthenticated
from pubsub_schemas.identity import Owner
from pubsub_schemas.times import SECOND_NS

BROKER = ""  # The key of a table that belongs to no org.


class State:
    """Only `applying.apply_record` and `snapshot.restore` change it."""

    def __init__(self, settings: StateSettings) -> None:
        self.limits = settings
        self.time_ns = 0  # of the last entry
        self.retention = RetentionIndex(settings)
        self.dedup = DedupTable()
        self.id_windows = IdWindows()
        self.retained = RetainedTopics()
        self.leases = Leases()
        self.matchers: dict[str, MatcherState] = {}  # By address, as operators have set them.
        self.audits: dict[str, AuditTrail] = {}
        self.addressing: dict[str, AddressingTrail] = {}
        self.subscription_tables: Tables[Owner, Subscription] = Tables(attrgetter("filter"))
        self.consumer_tables: Tables[Owner, Consumer] = Tables()
        self.policy_tables: Tables[str, StoredPolicy] = Tables(attrgetter("document"))
        self.partner_tables: Tables[str, StoredPartner] = Tables(attrgetter("document"))
        self.erasure_tables: Tables[str, StoredErasure] = Tables(attrgetter("filter"))
        self.block_tables: Tables[str, Block] = Tables()
        self.org_block_tables: Tables[str, OrgBlock] = Tables()  # Its only key is BROKER.
        self.credentials = CredentialRegister(settings.max_audit_renewals)
        self.index_tables: Tables[str, StoredIndex] = Tables()
        self.mqtt_sessions = MqttSessions()
        self.webhooks = WebhookRegister()
        self.grant_index = GrantIndex()
        self._policy_bounds: dict[str, list[int]] = {}  # A cache, by org.

    def tables(self) -> dict[str, Tables[Any, Any]]:
        return {
            "subscriptions": self.subscription_tables,
            "consumers": self.consumer_tables,
            "policies": self.policy_tables,
            "blocks": self.block_tables,
            "org_blocks": self.org_block_tables,
            "partners": self.partner_tables,
            "erasures": self.erasure_tables,
            "indexes": self.index_tables,
            "webhooks": self.webhooks.stored,
            "webhook_progress": self.webhooks.progress,
            "credentials": self.credentials.issued,
            "revocations": self.credentials.revoked,
            "sessions": self.mqtt_sessions.sessions,
            "session_subscriptions": self.mqtt_sessions.subscription_tables,
            "unreleased_ids": self.mqtt_sessions.unreleased,
        }

    def memory_bytes(self, org: str) -> int:
        """About what a matcher would need to hold all that the org has stored."""
        rules = self.policy_tables, self.partner_tables, self.erasure_tables
        filters = self.subscription_tables, self.mqtt_sessions.subscription_tables
        tables = *filters, *rules, self.mqtt_sessions.unreleased
        return sum(each.memory_bytes[org] for each in tables)

    def subscriptions(self, owner: Owner) -> Table[Subscription]:
        return self.subscription_tables.of(owner)

    def subscription(self, owner: Owner, subscription_id: str) -> Subscription:
        found = self.subscriptions(owner).get(subscription_id)
        if found is None:
            raise NotFound("you have no subscription with this id", "check the id, or create it")
        return found

    def is_in_use(self, owner: Owner, subscription_id: str) -> bool:
        """Whether a webhook or a lease keeps the subscription's `ttl_s` from running."""
        is_leased = self.leases.is_streamed(owner, subscription_id)
        return is_leased or self.webhooks.carries(owner, subscription_id)

    def consumers(self, owner: Owner) -> Table[Consumer]:
        return self.consumer_tables.of(owner)

    def policies(self, org: str) -> Table[StoredPolicy]:
        return self.policy_tables.of(org)

    def policy(self, org: str, policy_id: str) -> StoredPolicy:
        found = self.policies(org).get(policy_id)
        if found is None:
            raise NotFound("your org has no policy with this id", "see GET /v1/policies")
        return found

    def all_policies(self) -> list[tuple[str, StoredPolicy]]:
        return [(org, p) for org, table in self.policy_tables.items() for p in table.snapshot()]

    def partners(self, org: str) -> Table[StoredPartner]:
        return self.partner_tables.of(org)

    def partner(self, org: str, partner_org: str) -> StoredPartner:
        found = self.partner_tables.find(org, partner_org)
        if found is None:
            raise NotFound("your org has not registered this partner", "see GET /v1/partners")
        return found

    def suspends_unregistered(self, org: str) -> bool:
        """Whether the org takes events only from those in its register."""
        default = self.partner_tables.find(org, DEFAULT_ENTRY)
        return default is not None and default.suspended

    def all_partners(self) -> list[tuple[str, StoredPartner]]:
        return [(org, p) for org, table in self.partner_tables.items() for p in table.snapshot()]

    def policy_bounds_ns(self, org: str) -> list[int]:
        """Every time that the org has stated in a policy or for a partner, in order."""
        if org not in self._policy_bounds:
            stated = [each.stated_times_ns() for each in self.policies(org).values()]
            stated += [each.stated_times_ns() for each in self.partners(org).values()]
            self._policy_bounds[org] = sorted(chain.from_iterable(stated))
        return self._policy_bounds[org]

    def forget_policy_bounds(self, org: str) -> None:
        """Call it whenever one of the org's policies or partners changes."""
        self._policy_bounds.pop(org, None)

    def indexes(self, org: str) -> Table[StoredIndex]:
        return self.index_tables.of(org)

    def blocks(self, org: str) -> Table[Block]:
        return self.block_tables.of(org)

    def org_blocks(self) -> Table[OrgBlock]:
        return self.org_block_tables.of(BROKER)

    def is_org_blocked(self, org: str) -> bool:
        return self.org_block_tables.find(BROKER, org) is not None

    def audit(self, org: str) -> Iterable[AuditEntry]:
        return self.audits[org].entries if org in self.audits else ()

    def audit_trail(self, org: str) -> AuditTrail:
        if org not in self.audits:
            self.audits[org] = AuditTrail(self.limits)
        return self.audits[org]

    def addressed_events(self, org: str) -> Iterable[AddressedEvents]:
        return self.addressing[org].entries.values() if org in self.addressing else ()

    def addressing_trail(self, org: str) -> AddressingTrail:
        if org not in self.addressing:
            self.addressing[org] = AddressingTrail(org, self.limits.max_audit_to_entries)
        return self.addressing[org]

    def check_admitted(self, credential: Credential) -> None:
        """Raises if it is revoked, its org or identity is blocked, or it predates a block."""
        self.credentials.check_not_revoked(credential)
        if self.is_org_blocked(credential.identity.org) and not credential.ignores_org_block:
            fix = "ask the broker's operator to lift the block"
            raise Unauthenticated("your org is blocked", fix, code="blocked")
        block = self.block_tables.find(credential.identity.org, credential.identity.name)
        if block is None:
            return
        if not block.lifted:
            fix = "ask an admin of your org to lift the block"
            raise Unauthenticated("this identity is blocked", fix, code="blocked")
        if credential.issued_at_s * SECOND_NS <= block.time_ns:
            problem = "this credential was issued before its identity was blocked"
            raise Unauthenticated(problem, "get a new one", code="blocked")
