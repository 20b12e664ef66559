"""What all stages of matching one batch share: whom it is for, and whom its events can reach."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from pubsub_matcher.allowances import Account, ValueMemo
from pubsub_matcher.directory import Directory, common_audiences
from pubsub_matcher.grants import Grants
from pubsub_matcher.subscriptions import Subscriptions
from pubsub_matcher.tenants import ReaderState
from pubsub_matcher.versions import Bag, Snapshot
from pubsub_matcher.work import WorkMeter
from pubsub_policy.access import Envelope
from pubsub_policy.audience import Audience, audience_of_one
from pubsub_schemas.identity import Owner
from pubsub_schemas.link import Run, Scope
from pubsub_schemas.meter import metered

_RUN_STEPS = 16


class Batch:
    def __init__(
        self,
        runs: list[Run],
        scope: Scope,
        snapshot: Snapshot,
        subscriptions: Subscriptions,
        grants: Grants,
        meter: WorkMeter,
    ) -> None:
        self.snapshot = snapshot
        self.grants = grants
        self.meter = meter
        self.memo = ValueMemo(meter)
        self.envelopes: list[Envelope] = []  # One for each event.
        self.positions: list[int] = []  # The log position of each event.
        self.named: set[Audience] = set()  # Audiences that get some event without a policy.
        self.publishers: set[str] = set()  # Orgs whose policies apply to some event.
        for run in runs:
            self._add(run)
        self.first_position = min([run.position for run in runs], default=0)
        self._subscriptions = subscriptions
        self._is_shared = scope.shared
        self._accounts: dict[str, Account] = {}
        self.only = None if scope.readers is None else set(scope.readers)
        self.without = frozenset(scope.without)
        self.directory = subscriptions.directory if self.only is None else self._own_directory()

    def wants(self, reader: ReaderState) -> bool:
        number = reader.number
        in_scope = number not in self.without if self.only is None else number in self.only
        return in_scope and self.snapshot.sees(reader)

    def wanted(self, readers: Bag[ReaderState] | None) -> Iterator[ReaderState]:
        for reader in readers.listed() if readers else ():
            self.meter.spend(1)
            if self.wants(reader):
                yield reader

    def reached(self, audiences: Collection[Audience]) -> list[Audience]:
        """Returns those of the audiences that some event may be granted to, maybe with repeats."""
        if not audiences:
            return []
        found = common_audiences(self.named, audiences, self.meter)
        for org in self.publishers:
            found += common_audiences(self.grants.of(org), audiences, self.meter)
        return found

    def audience_count(self) -> int:
        """The most that `reached` can return."""
        return len(self.named) + sum([len(self.grants.of(org)) for org in self.publishers])

    def account(self, org: str) -> Account:
        account = self._accounts.get(org)
        if account is None:
            account = self._accounts[org] = Account(org, self._is_shared)
        return account

    def costly(self) -> list[Account]:
        return [account for account in self._accounts.values() if account.is_costly]

    def readers_of(self, org: str) -> Iterator[ReaderState]:
        tenant = self._subscriptions.orgs.get(org)
        for identity in metered(list(tenant.identities.values()) if tenant else (), self.meter):
            yield from self.wanted(identity.readers)

    def _add(self, run: Run) -> None:
        self.meter.spend(_RUN_STEPS + len(run.to or ()))
        to = None if run.to is None else frozenset(map(Audience, run.to))
        envelope = Envelope(Owner(run.org, run.name), run.time_ns, to)
        self.envelopes += [envelope] * run.length
        self.positions += range(run.position, run.position + run.length)
        self.named.update(named_audiences(envelope))
        if to is None:
            self.publishers.add(run.org)

    def _own_directory(self) -> Directory:
        """Lists only the batch's own readers, so that all others cost it nothing."""
        directory = Directory(self.meter)
        for number in metered(self.only or (), self.meter):
            reader = self._subscriptions.readers.get(number)
            if reader is not None and self.snapshot.sees(reader):
                for placement in reader.tenant.placements:
                    directory.add(reader, placement)
        return directory


def named_audiences(envelope: Envelope) -> list[Audience]:
    """The audiences that see the envelope's events whole, with no policy."""
    return [audience_of_one(envelope.sender), *(envelope.to or ())]
