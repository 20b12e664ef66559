"""A matching engine, and the reference evaluator that says what it should answer."""

import json

from pubsub_matcher.engine import Engine
from pubsub_policy.access import Envelope, Subscriber, delivery
from pubsub_policy.audience import parse_audience
from pubsub_policy.policies import normalize, parse_policy
from pubsub_schemas.evaluator import values
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filters import Source
from pubsub_schemas.identity import ANONYMOUS, Identity, Owner
from pubsub_schemas.limits import Limits
from pubsub_schemas.link import WHOLE, Run
from pubsub_schemas.paths import parse_key
from pubsub_schemas.shards import shard_key
from pubsub_schemas.times import format_time
from support import generators

READERS = [
    ANONYMOUS,
    *(Identity(org, "x", frozenset(generators.GROUPS[:1])) for org in generators.ORGS),
    *(Identity(org, "y", frozenset(generators.GROUPS)) for org in generators.ORGS),
    Identity("acme", "x"),
]


class World:
    def __init__(self, clock_s=lambda: 0, by=None, **options):
        """`by` gives the paths that some readers are sharded by."""
        self.by = {reader: parse_key(text) for reader, text in (by or {}).items()}
        self.engine, self.policies, self.subscriptions = Engine(clock_s, **options), {}, {}
        for number, identity in enumerate(READERS):
            self.engine.subscriptions.add_reader(number, identity, self.by.get(number))

    def grant(self, org, policy_id, document):
        policy = parse_policy(normalize(document, org, Limits()), org, Limits())
        self.policies[org, policy_id] = policy
        self.engine.grants.put(policy_id, policy)

    def subscribe(self, reader, subscription_id, document, start=0):
        self.subscriptions[reader, subscription_id] = start, parse_filter(document)
        self.engine.subscriptions.put(reader, subscription_id, start, parse_filter(document))

    def change_at_random(self, rng):
        for _ in range(12):
            times = {name: format_time(rng.randrange(4) * 1000) for name in ("since", "until")}
            document = {**generators.policy(rng), **(times if rng.random() < 0.2 else {})}
            self.grant(rng.choice(generators.ORGS[:2]), f"p{rng.randrange(12)}", document)
        for key in rng.sample(sorted(self.policies), 3):
            del self.policies[key]
            self.engine.grants.remove(*key)
        for _ in range(80):
            document = generators.constraints(rng)[: rng.randrange(3)]
            reader = rng.randrange(len(READERS))
            self.subscribe(reader, f"s{rng.randrange(25)}", document, rng.choice([0, 0, 0, 12]))
        for key in rng.sample(sorted(self.subscriptions), 20):
            del self.subscriptions[key]
            self.engine.subscriptions.remove(*key)

    def answered(self, runs, events, only=None, without=()):
        return received(self.engine.match(runs, events, only, without), events)

    def expected(self, runs, events):
        wanted, policies = {}, list(self.policies.values())
        places = [(run, run.position + n) for run in runs for n in range(run.length)]
        for i, (run, position) in enumerate(places):
            envelope = envelope_of(run)
            for (reader, each), (start, parsed) in self.subscriptions.items():
                by, subscriber = self.by.get(reader), Subscriber(READERS[reader])
                shown = delivery(parsed, policies, subscriber, envelope, events[i], by)
                if shown is not None and position > start:
                    key = by and shard_key(values(Source(by), events[i], envelope.sender))
                    wanted[i, reader, each] = json.dumps(shown), key
        return wanted


def received(answer, events):
    """By event, reader and subscription: what is shown, and the shard's key."""
    got = {}
    for hits in answer.hits:
        assert hits.events == sorted(set(hits.events))
        assert len(hits.events) == len(hits.views) == len(hits.ids) == len(hits.keys or hits.ids)
        for n, (i, view) in enumerate(zip(hits.events, hits.views)):
            shown = events[i] if view == WHOLE else json.loads(answer.cuts[view])
            for each in hits.ids[n].decode().split() if i < answer.events_done else ():
                assert (i, hits.reader, each) not in got
                got[i, hits.reader, each] = json.dumps(shown), hits.keys[n] if hits.keys else None
    return got


def envelope_of(run):
    return Envelope(Owner(run.org, run.name), run.time_ns, run.to and frozenset(run.to))


def random_run(rng, position):
    org = rng.choice(generators.ORGS)
    to = [parse_audience(generators.group(rng), org)] if rng.random() < 0.15 else None
    return Run(4, position, rng.randrange(4) * 1000, org, rng.choice("xz"), to)
