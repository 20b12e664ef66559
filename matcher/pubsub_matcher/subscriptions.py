"""The subscriptions that have a stream open, and the readers that they belong to."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from pubsub_matcher.index import Alternatives, Catalog, Footprint, Index, plan
from pubsub_policy.access import Subscriber
from pubsub_policy.audience import EVERYONE, Audience
from pubsub_schemas.filters import Filter, tested_keys
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.paths import Key

# What one org's filters may add to every event's search, in `Footprint.steps`. That is about what
# a search costs by itself, and so what an annex costs an event that its org is granted.
_SHARED_STEPS_MAX = 64

Members = dict[Audience, set["Reader"]]


class Party:
    """An org, or one identity of it."""

    def __init__(self, org: str) -> None:
        self.org = org  # that pays for it
        self.members: Members = {}  # its readers
        self.filed = 0  # subscriptions that are in an index
        self.footprint = Footprint()  # of what it has in an index that it shares
        self.annex: Index[Subscription] | None = None  # With one, it has nothing there.


class Reader(Subscriber):
    def __init__(
        self, number: int, identity: Identity, org: Party, person: Party, by: Key | None
    ) -> None:
        super().__init__(identity)
        self.org = org
        self.person = person
        self.number = number
        self.by = by  # what its streams are sharded by
        self.subscriptions: dict[bytes, Subscription] = {}
        self.broad: dict[bytes, Subscription] = {}
        self.latest_start = 0  # Past this, no subscription's own start needs reading.


class Proviso:
    """What is left to check once the index has found a subscription."""

    def __init__(self, keys: frozenset[Key], residual: Filter, may_repeat: bool) -> None:
        self.keys = keys
        self.residual = residual
        self.may_repeat = may_repeat  # The index may find it more than once.


# Most subscriptions test the same few paths and have no residual, so they can share one.
_shared_proviso = lru_cache(maxsize=1024)(Proviso)


class Subscription:
    __slots__ = ("alternatives", "id", "proviso", "reader", "start")

    def __init__(
        self, reader: Reader, name: bytes, proviso: Proviso, start: int, alternatives: Alternatives
    ) -> None:
        # PyPy keeps the first three attributes in the object itself, and every hit reads these.
        self.reader = reader
        self.id = name
        self.proviso = proviso
        self.start = start  # It yields only events after this position.
        self.alternatives = alternatives


class Subscriptions:
    """Filters that the index can narrow down are in `index`.

    No org can be charged for time in there, since that would tell it of events that it may not see.
    So an org whose filters could slow the search has them all moved to an annex, an index of its
    own, until it has none left. Its filters alone decide that, for the same reason. Colleagues may
    not see the same either, so an identity that could slow its org's annex gets one of its own.

    A broad one, such as `[]` or a lone `contains`, would be a candidate for every event. Those are
    kept by audience instead, and cost nothing unless the publisher grants their reader something.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._readers: dict[int, Reader] = {}
        self._parties: dict[str | Owner, Party] = {}
        self._annexed: dict[Party, None] = {}
        self._broad_readers: Members = {}
        self.index: Index[Subscription] = Index()

    @property
    def broad_readers(self) -> Mapping[Audience, set[Reader]]:
        """The members of each audience that have a broad subscription."""
        return self._broad_readers

    @property
    def annexed(self) -> list[Party]:
        return [party for party in self._annexed if party.annex and party.annex.size]

    def add_reader(self, number: int, identity: Identity, by: Key | None = None) -> None:
        self.remove_reader(number)
        org, person = (
            self._parties.setdefault(key, Party(identity.org))
            for key in (identity.org, identity.owner)
        )
        reader = self._readers[number] = Reader(number, identity, org, person, by)
        _join(org.members, reader)
        _join(person.members, reader)

    def remove_reader(self, number: int) -> None:
        if reader := self._readers.pop(number, None):
            for name in list(reader.subscriptions):
                self._remove(reader, name)
            for key, party in ((reader.owner.org, reader.org), (reader.owner, reader.person)):
                _leave(party.members, reader)
                if not party.members:
                    del self._parties[key]

    def put(self, number: int, subscription_id: str, start: int, constraints: Filter) -> None:
        reader, name = self._readers[number], subscription_id.encode()
        self._remove(reader, name)
        planned = plan(constraints, self._catalog)
        make = Proviso if planned.residual else _shared_proviso
        proviso = make(
            _shared(tested_keys(constraints)), planned.residual, len(planned.alternatives) > 1
        )
        subscription = Subscription(reader, name, proviso, start, planned.alternatives)
        reader.subscriptions[name] = subscription
        if not planned.is_broad():
            self._file(subscription)
        else:
            if not reader.broad:
                _join(self._broad_readers, reader)
            reader.broad[name] = subscription
        reader.latest_start = max(reader.latest_start, start)

    def remove(self, number: int, subscription_id: str) -> None:
        self._remove(self._readers[number], subscription_id.encode())

    def _remove(self, reader: Reader, name: bytes) -> None:
        subscription = reader.subscriptions.pop(name, None)
        if subscription is None:
            return
        if reader.broad.pop(name, None) is None:
            self._unfile(subscription)
        elif not reader.broad:
            _leave(self._broad_readers, reader)

    def _place_of(self, reader: Reader) -> tuple[Index[Subscription], Party | None]:
        """The index of its filters and, if others share that, the party whose part is limited."""
        if reader.org.annex is None:
            return self.index, reader.org
        if reader.person.annex is None:
            return reader.org.annex, reader.person
        return reader.person.annex, None

    def _add(self, subscription: Subscription) -> None:
        index, party = self._place_of(subscription.reader)
        index.add(subscription, subscription.alternatives)
        if party is not None:
            party.footprint.add(subscription.alternatives)

    def _file(self, subscription: Subscription) -> None:
        self._add(subscription)
        subscription.reader.org.filed += 1
        subscription.reader.person.filed += 1
        self._move_if_too_large(subscription.reader)

    def _unfile(self, subscription: Subscription) -> None:
        reader = subscription.reader
        index, limited = self._place_of(reader)
        index.remove(subscription, subscription.alternatives)
        if limited is not None:
            limited.footprint.remove(subscription.alternatives)
        for party in (reader.org, reader.person):
            party.filed -= 1
            if not party.filed and party.annex is not None:
                party.annex = None
                del self._annexed[party]

    def _move_if_too_large(self, member: Reader) -> None:
        index, party = self._place_of(member)
        if party is None or party.footprint.steps <= _SHARED_STEPS_MAX:
            return
        party.annex, party.footprint = Index(), Footprint()
        self._annexed[party] = None
        for reader in party.members[EVERYONE]:
            for name, subscription in reader.subscriptions.items():
                if name not in reader.broad:
                    index.remove(subscription, subscription.alternatives)
                    self._add(subscription)
        for reader in party.members[EVERYONE]:
            self._move_if_too_large(reader)


def _join(members: Members, reader: Reader) -> None:
    for audience in reader.audiences:
        members.setdefault(audience, set()).add(reader)


def _leave(members: Members, reader: Reader) -> None:
    for audience in reader.audiences:
        members[audience].remove(reader)
        if not members[audience]:
            del members[audience]


@lru_cache(maxsize=1024)
def _shared(keys: frozenset[Key]) -> frozenset[Key]:
    return keys
