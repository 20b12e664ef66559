"""Makes a change of a policy, partner or filter apply to matches that have not been sent yet.

Each change gets a revision, and each match has the revision under which it was made. Just before a
frame is written, it is checked against the changes since. If one may have taken any of it back, the
stream is matched again. So no frame that is sent after a revocation's answer holds what it revoked,
and making a change takes the same time however many streams it concerns.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial

from pubsub_policy.audience import EVERYONE, Audience, audience_of_org, enclosing_audience
from pubsub_policy.partners import DEFAULT_ENTRY
from pubsub_proxy.delivery.sink import Delivery
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.state.model import OrgBlockChanged, PartnerChanged, PolicyChanged
from pubsub_schemas.identity import Owner

_KEPT = 1024  # For each org's audiences, and for each identity's subscriptions.
_WIDENED_KEPT = 100_000


class _Revisions:
    """The latest revision that changed each thing.

    Overflow: all are forgotten, and everything counts as changed at that revision.
    """

    def __init__(self, kept: int) -> None:
        self._kept = kept
        self._of: dict[Hashable, int] = {}
        self._floor = self._latest = 0

    def add(self, things: Sequence[str | Owner], revision: int) -> None:
        self._latest = max(self._latest, revision)
        if len(self._of) + len(things) > self._kept:
            self._of, self._floor = {}, max(self._floor, revision, *self._of.values())
            return
        for each in things:
            self._of[each] = max(revision, self._of.get(each, 0))

    def any_at_all_since(self, revision: float) -> bool:
        return self._latest > revision

    def any_since(self, revision: float, things: Iterable[Hashable]) -> bool:
        return self._floor > revision or any(self._of.get(each, 0) > revision for each in things)


class RuleChanges:
    """A change gets its revision when it is applied, and may be enforced a little later."""

    def __init__(self) -> None:
        self.revision = 0
        self._enforced = self._everything = 0
        self._policies: dict[str, _Revisions] = {}  # By org: the audiences of its policies.
        self._suspensions: dict[str, _Revisions] = {}  # By org: the orgs that it has suspended.
        self._subscriptions: dict[Owner, _Revisions] = {}  # Only of identities with a stream.
        self._widened = _Revisions(_WIDENED_KEPT)  # Audiences and owners that may now get more.
        # By revision: the changes that have been applied, but are not enforced yet.
        self._settling: dict[int, tuple[_Revisions, Sequence[str]]] = {}

    def of_policy(self, change: PolicyChanged) -> partial[None] | None:
        """Returns the function that enforces the change, if it can affect earlier events."""
        # By default a policy starts when it is written. Only a `since` that its author gave can
        # grant an event that has been matched already.
        widened = [change.new.audience] if change.new and change.new.since_given else []
        audiences = widened + ([change.old.audience] if change.old else [])
        return self._of_audiences(change.org, audiences, widened) if audiences else None

    def of_partner(self, change: PartnerChanged, suspends_unregistered: bool) -> Callable[[], None]:
        partner = audience_of_org(change.id)
        enforce = self._of_audiences(change.org, [partner], [partner])
        # A suspension also keeps the partner's events from this org's streams. That is enforced at
        # once, since the caller waits only for the lane of this org's own events.
        if change.changes_suspension or (suspends_unregistered and not (change.old and change.new)):
            table = self._suspensions.setdefault(change.org, _Revisions(_KEPT))
            self._of(table, [change.id], [audience_of_org(change.org)])()
        return enforce

    def of_erasure(self, org: str) -> partial[None]:
        return self._of_audiences(org, [EVERYONE], [])

    def of_org_block(self, change: OrgBlockChanged) -> None:
        """Enforces it at once, since the operator's request waits for none of that org's lanes."""
        self._of_audiences(change.org, [EVERYONE], [] if change.is_blocked else [EVERYONE])()

    def of_expiry(self, org: str, audiences: list[Audience]) -> None:
        """Enforces it at once."""
        self._of_audiences(org, audiences, [])()

    def of_subscriptions(self, owner: Owner, ids: list[str], may_widen: bool) -> partial[None]:
        table = self._subscriptions.setdefault(owner, _Revisions(_KEPT))
        return self._of(table, ids, [owner] if may_widen else [])

    def invalidate_all(self) -> None:
        self._enforced = self._everything = self.revision = self.revision + 1

    def forget(self, owner: Owner) -> None:
        """Call it when the identity's last stream has closed."""
        self._subscriptions.pop(owner, None)

    def is_current(self, revision: float) -> bool:
        return revision >= self._enforced

    def takes_back(self, stream: Stream, revision: float, deliveries: list[Delivery]) -> bool:
        """Whether a change since that revision may have removed or altered any of these."""
        orgs = {org for _, _, org, _, _, _, _ in deliveries}
        if self.has_voided(revision, stream.org, stream.audiences, orgs):
            return True
        changed = self._subscriptions.get(stream.identity.owner)
        ids = (each for delivery in deliveries for each in delivery[4].decode().split())
        return bool(changed and changed.any_since(revision, ids))

    def has_voided(
        self, revision: float, org: str, audiences: Collection[Audience], publishers: set[str]
    ) -> bool:
        """Whether a change since may show less of those publishers' events to a reader of `org`."""
        for each in publishers:
            if each in self._policies and self._policies[each].any_since(revision, audiences):
                return True
        suspensions = self._suspensions.get(org)
        if suspensions and suspensions.any_since(revision, [*publishers, DEFAULT_ENTRY]):
            return True
        return revision < self._everything

    def may_add(self, stream: Stream, revision: float) -> bool:
        """Whether a change since that revision may give the stream events that it did not get."""
        return self._widened.any_since(revision, [stream.identity.owner, *stream.audiences])

    def may_alter(self, stream: Stream, revision: float, orgs: set[str]) -> bool:
        """Whether the stream's matches, which were all from these orgs, may differ by now."""
        # Matchers obey a change as soon as it is applied, so here it counts before it is enforced.
        tables = [self._policies[org] for org in orgs if org in self._policies]
        for later, (table, things) in self._settling.items():
            if later > revision and table in tables and not stream.audiences.isdisjoint(things):
                return True
        if self.is_current(revision):
            return False
        changed = self._subscriptions.get(stream.identity.owner)
        if changed is not None and changed.any_at_all_since(revision):
            return True
        is_voided = self.has_voided(revision, stream.org, stream.audiences, orgs)
        return is_voided or self.may_add(stream, revision)

    def _of_audiences(
        self, org: str, audiences: list[Audience], widened: list[Audience]
    ) -> partial[None]:
        table = self._policies.setdefault(org, _Revisions(_KEPT))
        return self._of(
            table, [*map(enclosing_audience, audiences)], [*map(enclosing_audience, widened)]
        )

    def _of(
        self, table: _Revisions, things: Sequence[str], widened: Sequence[str | Owner]
    ) -> partial[None]:
        self.revision += 1
        self._settling[self.revision] = table, things
        return partial(self._enforce, self.revision, table, things, widened)

    def _enforce(
        self,
        revision: int,
        table: _Revisions,
        things: Sequence[str],
        widened: Sequence[str | Owner],
    ) -> None:
        del self._settling[revision]
        table.add(things, revision)
        self._widened.add(widened, revision)
        self._enforced = max(self._enforced, revision)
