"""Builds the small, made-up histories on which the checker is tested."""

from math import inf

from chaos.checker import check
from chaos.history import (
    ClockStep,
    Connection,
    Delivery,
    Frame,
    History,
    Page,
    Query,
    Request,
    Stream,
    Version,
)
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.times import SECOND_NS

SHOP = Identity("shop", "app")
OPEN = {"group": "org:shop", "since": None}


class Scenario:
    """Event N has position N. It is sent at N seconds, and answered half a second later."""

    def __init__(self, count=3, policy=OPEN, **more):
        self.history = History(**more)
        self.requests, self._count = self.history.requests, count
        for n in range(1, count + 1):
            event = {"id": n, "key": n % 2, "price": 9}
            self.requests.append(Request(Owner("acme", "truck"), [event], n, (), 100, n + 0.5, n))
        self.policy = self.history.policies["acme", "p"] = [Version(policy, "a", 0, 0.1)]
        self.subscription = [Version({"filter": []}, "a", 0, 0.1)]
        self.history.subscriptions[SHOP.owner, "s"] = self.subscription

    def event(self, n, at_s=None, size=0, position=None, **changes):
        data = next(e for request in self.requests for e in request.events if e["id"] == n)
        got = Delivery(position or n, f"c{n}", ("s",), "acme", None, n * SECOND_NS, data)
        return Frame("events", got.position, at_s or 50, size, (got._replace(**changes),))

    def read(self, *frames, after=0, ready=0, opened_s=0.2, proxy="a", **stream):
        """A number stands for that event's frame."""
        frames = [self.event(each) if isinstance(each, int) else each for each in frames]
        frames.insert(0, Frame("ready", after or ready, opened_s + 0.1))
        connection = Connection("shop", Stream(SHOP, **stream), proxy, after, opened_s, frames)
        self.history.connections.append(connection)
        return self

    def ask(self, *items, sent_s=10, has_next=False, has_gap=False, as_of=None, **query):
        """A number stands for that event. Without a query, it is the next page of the last."""
        items = [self.event(each) if isinstance(each, int) else each for each in items]
        previous = None if query or not self.history.pages else self.history.pages[-1]
        asked = previous.query if previous else Query(SHOP, **query)
        got = tuple(frame.deliveries[0]._replace(subscriptions=()) for frame in items)
        as_of = (as_of or self._count) if asked.by else None
        page = Page(asked, "a", sent_s, sent_s + 1, got, has_next, has_gap, as_of, previous)
        self.history.pages.append(page)
        return self

    def send_unplaced(self, sent_s, answered_s=inf, org="acme"):
        """A request with the event 99, whose position no answer gives."""
        event = {"id": 99, "key": 1, "price": 9}
        self.requests.append(Request(Owner(org, "truck"), [event], sent_s, (), 100, answered_s))
        return self

    def delete_policy(self, sent_s, answered_s):
        self.policy.append(Version(None, "a", sent_s, answered_s))
        return self

    def register(self, entry, sent_s, answered_s, pair=("acme", "shop")):
        self.history.partners.setdefault(pair, []).append(Version(entry, "a", sent_s, answered_s))
        return self

    def erase_odd(self, sent_s, answered_s, **more):
        document = {"filter": [{"key": "key", "op": "eq", "val": 1}]}
        self.history.erasures["acme"] = [Version(document, "a", sent_s, answered_s, **more)]
        return self

    def step_clock(self, proxy, at_s, offset_s):
        self.history.clock_steps.append(ClockStep(proxy, at_s, offset_s))
        return self

    @property
    def kinds(self):
        return {violation.kind for violation in check(self.history).violations}


def passes(position, kind="position"):
    return Frame(kind, position, 50)
