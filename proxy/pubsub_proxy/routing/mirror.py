"""Keeps the matchers' copy of the state in step: all policies, and what open streams carry."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Iterable, Iterator

from pubsub_policy.audience import audiences_of
from pubsub_proxy.routing import messages
from pubsub_proxy.routing.matcher_link import MatcherLink
from pubsub_proxy.routing.placement import Placement
from pubsub_proxy.routing.stream import Stream
from pubsub_proxy.state.model import PolicyChanged, Subscription, SubscriptionsChanged
from pubsub_proxy.state.state import State
from pubsub_schemas.identity import Identity, Owner

# Others' batches pass between the steps of a large load, so it does not hold them up.
_LOAD_STEP = 500


class Reader:
    """The open streams of one identity with one set of groups."""

    def __init__(self, number: int, identity: Identity) -> None:
        self.number = number
        self.identity = identity
        self.owner = identity.owner
        self.audiences = audiences_of(identity)
        self.of_all: set[Stream] = set()  # Streams that carry all of the owner's subscriptions.
        self.of_one: dict[str, set[Stream]] = {}
        self.loading: asyncio.Task[None] | None = None

    def carries(self, subscription_id: str) -> bool:
        return bool(self.of_all) or subscription_id in self.of_one

    def streams(self, ids: Iterable[str] | None = None) -> list[Stream]:
        """Those that carry any of these subscriptions; by default, all."""
        single = (self.of_one.get(each, ()) for each in (self.of_one if ids is None else ids))
        return [*self.of_all, *itertools.chain.from_iterable(single)]


class Mirror:
    def __init__(self, state: State, links: list[MatcherLink], placement: Placement) -> None:
        self._state = state
        self._links = {link.name: link for link in links}
        self._placement = placement
        self._numbers = itertools.count()
        self._by_owner: dict[Owner, dict[frozenset[str], Reader]] = {}
        self.readers: dict[int, Reader] = {}

    def readers_of(self, owner: Owner) -> list[Reader]:
        return list(self._by_owner.get(owner, {}).values())

    def reader_of(self, stream: Stream) -> Reader:
        return self._by_owner[stream.identity.owner][stream.identity.groups]

    def has_stream(self, owner: Owner, subscription_id: str) -> bool:
        return any(reader.carries(subscription_id) for reader in self.readers_of(owner))

    def attach(self, stream: Stream) -> asyncio.Task[None] | None:
        """Once the returned task is done, any batch sent is matched for this stream too."""
        identity = stream.identity
        readers = self._by_owner.setdefault(identity.owner, {})
        reader = readers.get(identity.groups)
        if reader is None:
            reader = readers[identity.groups] = Reader(next(self._numbers), identity)
            self.readers[reader.number] = reader
            self._broadcast(messages.reader(reader.number, identity))
        if stream.subscription_id is None:
            reader.of_all.add(stream)
            reader.loading = reader.loading or asyncio.create_task(self._load(reader))
            return reader.loading
        if stream.subscription_id not in reader.of_one:
            self._subscribe(reader, self._current(reader, [stream.subscription_id]))
        reader.of_one.setdefault(stream.subscription_id, set()).add(stream)
        return None

    def detach(self, stream: Stream) -> None:
        reader, only = self.reader_of(stream), stream.subscription_id
        if only is not None:
            reader.of_one[only].remove(stream)
            if not reader.of_one[only]:
                del reader.of_one[only]
            if not reader.carries(only):
                self._unsubscribe(reader, only)
        else:
            reader.of_all.remove(stream)
            if not reader.of_all and reader.loading is not None:
                reader.loading.cancel()
                reader.loading = None
                self._broadcast(messages.reader(reader.number, reader.identity))  # Empties it.
                self._subscribe(reader, self._current(reader, reader.of_one))
        if not reader.of_all and not reader.of_one:
            self._broadcast(messages.forget(reader.number))
            del self.readers[reader.number], self._by_owner[reader.owner][reader.identity.groups]
            if not self._by_owner[reader.owner]:
                del self._by_owner[reader.owner]

    def follow_policy(self, change: PolicyChanged) -> None:
        if change.new is None:
            self._broadcast(messages.revoke(change.org, change.id))
        else:
            self._broadcast(*messages.grant([(change.org, change.new)]))

    def follow_subscriptions(self, change: SubscriptionsChanged) -> None:
        for reader in self.readers_of(change.owner):
            self._subscribe(reader, [each for each in change.put if reader.carries(each.id)])
            for subscription_id in filter(reader.carries, change.removed):
                self._unsubscribe(reader, subscription_id)

    def reload(self, link: MatcherLink) -> None:
        """Send a matcher that has just connected all that it should hold."""
        link.send_lazily(messages.grant(self._state.all_policies()), 0)
        for reader in self.readers.values():
            ids = self._state.subscriptions(reader.owner) if reader.of_all else reader.of_one
            link.send_lazily(self._reload_reader(link, reader, self._current(reader, ids)), 0)

    def _reload_reader(
        self, link: MatcherLink, reader: Reader, subscriptions: list[Subscription]
    ) -> Iterator[bytes]:
        yield messages.reader(reader.number, reader.identity)
        held = (each for each in subscriptions if self._link_of(reader, each.id) is link)
        yield from messages.subscribe(reader.number, held)

    async def _load(self, reader: Reader) -> None:
        # Changes are sent as they happen, and each step reads the state anew: neither can undo
        # the other.
        ids = list(self._state.subscriptions(reader.owner))
        for start in range(0, len(ids), _LOAD_STEP):
            if start:
                await asyncio.gather(*(link.ping() for link in self._links.values()))
            self._subscribe(reader, self._current(reader, ids[start : start + _LOAD_STEP]))

    def _current(self, reader: Reader, ids: Iterable[str]) -> list[Subscription]:
        shelf = self._state.subscriptions(reader.owner)
        return [shelf[each] for each in ids if each in shelf]

    def _subscribe(self, reader: Reader, subscriptions: list[Subscription]) -> None:
        shares: dict[MatcherLink, list[Subscription]] = {}
        for subscription in subscriptions:
            shares.setdefault(self._link_of(reader, subscription.id), []).append(subscription)
        for link, share in shares.items():
            held_bytes = sum(each.size for each in share)
            link.send_lazily(messages.subscribe(reader.number, share), held_bytes)

    def _unsubscribe(self, reader: Reader, subscription_id: str) -> None:
        frame = messages.unsubscribe(reader.number, subscription_id)
        self._link_of(reader, subscription_id).send(frame)

    def _link_of(self, reader: Reader, subscription_id: str) -> MatcherLink:
        return self._links[self._placement.matcher(reader.owner, subscription_id)]

    def _broadcast(self, frame: bytes) -> None:
        for link in self._links.values():
            link.send(frame)
