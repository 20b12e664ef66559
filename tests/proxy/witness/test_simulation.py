"""Seeded runs of the protocol's rules against a host that delays, repeats, kills and forks.

Proxies decide by `Quorum`, and witnesses by `Voucher.supersedes`. Signatures are left out: nobody
here makes a voucher but a proxy, and an answer reaches only the proxy that asked, if at all.
"""

from dataclasses import dataclass, field
from random import Random

import pytest

from pubsub_proxy.witness.enrolment import voucher_for_newcomer
from pubsub_proxy.witness.link import UnknownLog
from pubsub_proxy.witness.messages import EMPTY, Epoch, Head, Voucher
from pubsub_proxy.witness.quorum import Quorum, View, standing_of

FIRST = Voucher.first_of(Epoch(b"", EMPTY))
SEEDS = range(150)
STEPS = 600


class Violation(Exception):
    pass


@dataclass
class Store:
    digests: list = field(default_factory=lambda: [EMPTY.digest])  # By number. Each is unique.
    trimmed: int = 0

    @property
    def head(self):
        return Head(len(self.digests) - 1, self.digests[-1])

    def view_of(self, voucher):
        number, last = voucher.head.number, self.head.number
        digest = self.digests[number] if self.trimmed <= number <= last else None
        return View(voucher, standing_of(voucher.head, last, digest))

    def has(self, head):
        return self.digests[head.number : head.number + 1] == [head.digest]


@dataclass
class Proxy:
    store: Store
    quorum: Quorum
    asking: set = field(default_factory=set)
    awaited: list = field(default_factory=list)  # Its first is the record of its start.
    cut_off: int | None = None  # The witness that the host keeps from it.
    has_written: bool = False
    is_dead: bool = False


class World:
    def __init__(self, seed, count, *, liars=0, forks=False, trims_freely=False):
        self.random, self.count, self.liars = Random(seed), count, liars
        self.forks, self.trims_freely = forks, trims_freely
        self.held = [FIRST] * count
        self.signed = [FIRST]
        self.stores = [Store()]
        self.proxies = [self.start(), self.start()]
        self.in_flight = []
        self.answered = []  # The records of changes and starts, each with its store.
        self.alarms = 0

    def run(self):
        steps = [self.ask, self.deliver, self.write, self.trim, self.restart, self.fork, self.cut]
        for step in self.random.choices(steps, [30, 50, 10, 4, 1, 1, 3], k=STEPS):
            step(self.random.choice(self.proxies))
        return self

    def start(self):
        return Proxy(self.random.choice(self.stores), Quorum(self.count))

    def restart(self, proxy):
        proxy.is_dead = True
        self.proxies[self.proxies.index(proxy)] = self.start()

    def fork(self, proxy):
        """A copy of a store, as it is or as it once was. A running proxy may be moved to it."""
        if self.forks:
            digests, trimmed = proxy.store.digests, proxy.store.trimmed
            last = max(0, len(digests) - 1 - self.random.choice([0, 0, 1, 5]))
            self.stores.append(Store(digests[: last + 1], min(trimmed, last)))
            if last == proxy.store.head.number:
                proxy.store = self.stores[-1]

    def cut(self, proxy):
        proxy.cut_off = self.random.choice([None, *range(self.count)])

    def write(self, proxy):
        if proxy.has_written or proxy.quorum.is_confirmed():
            proxy.store.digests.append(self.random.randbytes(8))
            proxy.awaited.append(proxy.store.head)
            proxy.has_written = True

    def trim(self, proxy):
        limit = proxy.store.head.number if self.trims_freely else proxy.quorum.witnessed()
        proxy.store.trimmed = max(proxy.store.trimmed, limit)

    def ask(self, proxy, i=None):
        i = self.random.randrange(self.count) if i is None else i
        if i not in proxy.asking and i != proxy.cut_off:
            proxy.asking.add(i)
            offer = proxy.quorum.offer(i, proxy.store.head) if proxy.has_written else None
            self.signed += [offer] if offer else []
            self.in_flight.append((self.reach_witness, proxy, i, offer))

    def deliver(self, _, loss=0.3):
        if not self.in_flight:
            return
        arrive, proxy, i, voucher = self.in_flight.pop(self.random.randrange(len(self.in_flight)))
        if proxy is None or self.random.random() >= loss:
            arrive(proxy, i, voucher)
        else:
            proxy.asking.discard(i)  # It has timed out.
            if arrive == self.reach_witness:  # The host may still deliver the request.
                self.in_flight.append((arrive, None, i, voucher))

    def reach_witness(self, proxy, i, offer):
        if offer and offer.supersedes(self.held[i]):
            self.held[i] = offer
        answer = self.held[i]
        if i < self.liars:
            other_epoch = Voucher.first_of(Epoch(b"", Head(10**6, b"")))
            lies = [offer or FIRST] * 4 + [self.random.choice(self.signed), other_epoch]
            answer = self.random.choice(lies)
        if proxy is not None:
            self.in_flight.append((self.reach_proxy, proxy, i, answer))

    def reach_proxy(self, proxy, i, voucher):
        if proxy.is_dead:
            return
        proxy.asking.discard(i)
        if proxy.quorum.goes_back(i, voucher):
            return
        proxy.quorum.answers[i] = voucher
        for each in filter(proxy.quorum.needs_comparing, proxy.quorum.answers):
            proxy.quorum.views[each] = proxy.store.view_of(proxy.quorum.answers[each])
        if proxy.quorum.objections():
            self.alarms += 1
            self.restart(proxy)
            return
        while proxy.awaited and proxy.awaited[0].number <= proxy.quorum.witnessed():
            # Answers may be late, so the other record may be the later one of the two.
            head = proxy.awaited.pop(0)
            if not all(proxy.store.has(other) or its.has(head) for other, its in self.answered):
                raise Violation("two histories have had changes answered")
            self.answered.append((head, proxy.store))

    def settle(self, proxy, witnesses):
        """The proxy writes a record if it may, and exchanges with those witnesses without loss."""
        self.in_flight.clear()
        self.write(proxy)
        for i in [*witnesses] * 2:
            self.ask(proxy, i)
            while self.in_flight:
                self.deliver(proxy, loss=0)

    def recovers(self):
        """Whether a new proxy has a change answered, once honest witnesses alone are reached."""
        proxy, count = self.start(), len(self.answered)
        for _ in range(2):
            self.settle(proxy, range(self.count - proxy.quorum.majority, self.count))
        return len(self.answered) > count


@pytest.mark.parametrize(("count", "liars"), [(1, 0), (3, 0), (3, 1), (5, 2)])
def test_without_a_rollback_no_crash_or_minority_of_liars_stops_the_broker(count, liars):
    worlds = [World(seed, count, liars=liars).run() for seed in SEEDS]
    assert sum(world.alarms for world in worlds) == 0
    assert sum(world.stores[0].trimmed > 0 for world in worlds) > len(SEEDS) / 2
    assert all(world.recovers() for world in worlds)


@pytest.mark.parametrize(("count", "liars"), [(1, 0), (2, 1), (3, 0), (4, 1), (5, 0), (6, 1)])
def test_no_fork_loses_an_answered_change_while_any_two_majorities_share_an_honest_witness(
    count, liars
):
    worlds = [World(seed, count, liars=liars, forks=True).run() for seed in SEEDS]
    assert sum(world.alarms for world in worlds) > len(SEEDS) / 2
    assert sum(len(world.answered) for world in worlds) > len(SEEDS)


def test_one_liar_of_three_can_hide_a_rollback_as_the_docs_say():
    with pytest.raises(Violation):
        [World(seed, 3, liars=1, forks=True).run() for seed in SEEDS]


def test_a_witness_is_safely_replaced_only_if_it_is_stopped_before_the_new_one_is_enrolled():
    def replace_the_first(reached_after_enrolment):
        world = World(0, 3)
        true, _ = world.proxies
        for _ in range(2):
            world.settle(true, [0, 1, 2])
        rolled_back = Proxy(Store(list(true.store.digests)), Quorum(3))
        code = voucher_for_newcomer([UnknownLog(), *world.held[1:]])
        world.settle(true, reached_after_enrolment)
        world.held[0] = code
        for _ in range(2):
            world.settle(rolled_back, [0, 2])
        return [head for head, _ in world.answered if not rolled_back.store.has(head)]

    assert replace_the_first([1]) == []
    with pytest.raises(Violation):
        replace_the_first([0, 1])


def test_a_fork_cannot_shed_a_witnessed_record_by_trimming_past_it():
    def alarms(**flaw):
        world = World(0, 3, **flaw)
        true, forked = world.proxies
        for proxy in true, true, forked, forked:
            world.settle(proxy, [0, 1, 2])
        forked.store = Store(list(true.store.digests))
        world.settle(true, [0, 1])
        for _ in range(2):
            world.settle(forked, [2])
        world.trim(forked)
        world.settle(forked, [0, 2])
        return world.alarms

    assert alarms() == 1
    with pytest.raises(Violation):
        alarms(trims_freely=True)
