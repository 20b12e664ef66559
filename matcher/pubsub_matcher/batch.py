"""What all stages of matching one batch share: whom it is for, and whom its events can reach."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from pubsub_matcher.allowances import Account, ValueMemo
from pubsub_matcher.directory import Directory, common_audiences
from pubsub_matcher.erasures import Erasures
from pubsub_matcher.grants import Grant, Grants
from pubsub_matcher.items import Chunk, Item, chunks
from pubsub_matcher.registers import Registers
from pubsub_matcher.subscriptions import Subscriptions
from pubsub_matcher.tenants import ReaderState
from pubsub_matcher.versions import Bag, Snapshot
from pubsub_matcher.work import WorkMeter
from pubsub_policy.access import Envelope, counts
from pubsub_policy.audience import Audience, audience_of_one, is_of_partners
from pubsub_policy.partners import Partner, is_suspended
from pubsub_schemas.identity import Owner
from pubsub_schemas.link import Run, Scope
from pubsub_schemas.meter import metered

_RUN_STEPS = 16
# An erased event is matched as an empty one with this envelope: no identity can have such a sender,
# and it is sent to nobody.
_ERASED = Envelope(Owner("*", "*"), 0, to=frozenset())


class Loaded(NamedTuple):
    """All that one proxy has loaded, in every version that some batch still sees."""

    subscriptions: Subscriptions
    grants: Grants
    registers: Registers
    erasures: Erasures


class Batch:
    def __init__(
        self, runs: list[Run], scope: Scope, snapshot: Snapshot, loaded: Loaded, meter: WorkMeter
    ) -> None:
        subscriptions, self.grants, self.registers, self._erasures = loaded
        self.snapshot = snapshot
        self.meter = meter
        self.memo = ValueMemo(meter)
        self.envelopes: list[Envelope] = []  # One for each event.
        self.positions: list[int] = []  # The log position of each event.
        self.named: set[Audience] = set()  # Audiences that get some event without a policy.
        self.publishers: set[str] = set()  # Orgs whose policies apply to some event.
        self._may_have_erased = False
        for run in runs:
            self._add(run)
        self.first_time_ns = min([run.time_ns for run in runs], default=0)
        self._now_ns, self._delay_s = scope.now_ns, scope.delay_s
        self._expired_ns = scope.expired_ns or {}
        self.first_position = min([run.position for run in runs], default=0)
        self._subscriptions = subscriptions
        self._is_shared = scope.shared
        self._accounts: dict[str, Account] = {}
        self.only = None if scope.readers is None else set(scope.readers)
        self.without = frozenset(scope.without)
        self.is_for_one_org = self.only is not None and not scope.shared
        self.directory = subscriptions.directory if self.only is None else self._own_directory()

    def chunks(self, body: bytes, with_erased: bool = False) -> Iterator[Chunk]:
        for chunk in chunks(body, self.envelopes, self.meter):
            if self._may_have_erased and not with_erased:
                chunk.items = list(map(self._unless_erased, chunk.items))
            yield chunk

    def wants(self, reader: ReaderState) -> bool:
        number = reader.number
        in_scope = number not in self.without if self.only is None else number in self.only
        return in_scope and self.snapshot.sees(reader)

    def wanted(self, readers: Bag[ReaderState] | None) -> Iterator[ReaderState]:
        for reader in readers.listed() if readers else ():
            self.meter.spend(1)
            if self.wants(reader):
                yield reader

    def has(self, grant: Grant) -> bool:
        policy, now_ns = grant.policy, self._now_ns
        if policy.expires_ns is not None:
            now_ns = max(now_ns, self._expired_ns.get(policy.org, 0))
        return self.snapshot.sees(grant) and counts(policy, now_ns, self._delay_s)

    def partner(self, org: str, partner_org: str) -> Partner | None:
        return self.registers.find(org, partner_org, self.snapshot)

    def is_suspended(self, publisher: str, reader: str) -> bool:
        return is_suspended(publisher, reader, self.partner)

    def audiences_for(
        self, audiences: list[Audience], org: str, envelope: Envelope
    ) -> list[Audience]:
        """Those of a reader of that org, as the registers have it: more, or none if suspended."""
        self.meter.spend(2 + len(audiences))
        if self.is_suspended(envelope.sender.org, org):
            return []
        partner = self.partner(envelope.sender.org, org)
        if partner is None:
            return audiences
        self.meter.spend(len(partner.audiences))
        return audiences + partner.audiences_at(envelope.time_ns)

    def in_reach(
        self, org: str, granted: Collection[Audience], listed: Collection[Audience]
    ) -> list[Audience]:
        """Returns those audiences of the org's policies that may have a reader among `listed`.

        An audience of partners counts if it has any, since finding its readers takes longer.
        """
        found = common_audiences(granted, listed, self.meter)
        if listed and (of_partners := self.grants.for_partners(org)):
            found += filter(
                self.registers.orgs_in, common_audiences(granted, of_partners, self.meter)
            )
        return found

    def listed_as(
        self, audiences: Iterable[Audience], listed: Collection[Audience]
    ) -> list[Audience]:
        """Returns the audiences among `listed` that have these audiences' readers.

        Readers are listed by their credentials, so an audience of partners stands for their orgs.
        """
        found = []
        for audience in audiences:
            self.meter.spend(1)
            if audience in listed:
                found.append(audience)
            elif is_of_partners(audience):
                found += common_audiences(self.registers.orgs_in(audience), listed, self.meter)
        return found

    def reached(self, listed: Collection[Audience]) -> list[Audience]:
        """Returns those of `listed` that need some event searched for as it was published.

        It may have repeats.
        """
        return self.listed_as(self._unprojected(listed), listed) if listed else []

    def reached_count(self, listed: Collection[Audience]) -> int:
        """The most that `reached` can return, found without going through any org's partners."""
        count = len(self.named) + sum([len(self.grants.not_projecting(o)) for o in self.publishers])
        for audience in metered(self._of_partners(), self.meter):
            count += len(self.registers.orgs_in(audience))
        return min(count, len(listed))

    def _unprojected(self, listed: Collection[Audience]) -> list[Audience]:
        found = list(self.named)
        for org in self.publishers:
            found += self.in_reach(org, self.grants.not_projecting(org), listed)
        return found

    def _of_partners(self) -> list[Audience]:
        found = list(filter(is_of_partners, self.named))
        for org in self.publishers:
            if of_partners := self.grants.for_partners(org):
                found += common_audiences(of_partners, self.grants.not_projecting(org), self.meter)
        return found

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

    def is_erased(self, item: Item) -> bool:
        return self._erasures.hides(item, self.positions[item.number], self.snapshot)

    def _unless_erased(self, item: Item) -> Item:
        return Item({}, _ERASED, item.number) if self.is_erased(item) else item

    def _add(self, run: Run) -> None:
        self.meter.spend(_RUN_STEPS + len(run.to or ()))
        to = None if run.to is None else frozenset(map(Audience, run.to))
        envelope = Envelope(Owner(run.org, run.name), run.time_ns, to)
        self.envelopes += [envelope] * run.length
        self.positions += range(run.position, run.position + run.length)
        self.named.update(named_audiences(envelope))
        self._may_have_erased |= self._erasures.may_hide(run.org, run.position)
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
