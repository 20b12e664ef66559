"""A matcher's session, and the reference evaluator that says what it should answer."""

import itertools
import json

from pubsub_matcher.session import Session
from pubsub_policy.access import Context, Envelope, Erasure, Subscriber, delivery, view_of
from pubsub_policy.audience import parse_audience
from pubsub_policy.partners import Partner, read_partner, updated
from pubsub_policy.policies import normalize, parse_policy
from pubsub_schemas import link
from pubsub_schemas.evaluator import values
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filters import Source
from pubsub_schemas.identity import ANONYMOUS, Identity, Owner
from pubsub_schemas.limits import Limits
from pubsub_schemas.link import WHOLE, Run
from pubsub_schemas.paths import TOPIC_MEMBER, parse_key
from pubsub_schemas.shards import shard_key
from pubsub_schemas.times import format_time
from pubsub_schemas.topics import with_topic, without_topic
from support import generators

READERS = [
    ANONYMOUS,
    *(Identity(org, "x", frozenset(generators.GROUPS[:1])) for org in generators.ORGS),
    *(Identity(org, "y", frozenset(generators.GROUPS)) for org in generators.ORGS),
    Identity("acme", "x"),
]


class World:
    def __init__(self, clock_s=lambda: 0, by=None, readers=READERS):
        """`by` gives the paths that some readers are sharded by."""
        self.session, self.ids = Session(clock_s), itertools.count()
        self.engine = self.session.engine
        self.readers, self.policies, self.subscriptions = {}, {}, {}
        self.partners, self.stored_partners, self.erasures = {}, {}, {}
        self.now_ns = self.delay_s = 0
        for number, identity in enumerate(readers):
            self.add_reader(number, identity, (by or {}).get(number))

    def change(self, org, *rows):
        self.session.handle(*change_request(next(self.ids), org, rows))

    def add_reader(self, number, identity, by=None):
        self.readers[number] = identity, by and parse_key(by)
        self.change(identity.org, ["reader", number, identity.name, sorted(identity.groups), by])

    def remove_reader(self, number):
        self.change(self.readers.pop(number)[0].org, ["reader", number])

    def grant(self, org, policy_id, document):
        normal = normalize(document, org, Limits())
        key = pseudonym_key(org)
        self.policies[org, policy_id] = parse_policy(normal, org, Limits(), pseudonym_key=key)
        self.change(org, ["policy", policy_id, normal, key.hex()])

    def revoke(self, org, policy_id):
        self.policies.pop((org, policy_id), None)
        self.change(org, ["policy", policy_id])

    def register(self, org, partner_org, document, now_ns=0):
        request, key = read_partner(document, Limits()), (org, partner_org)
        stored = self.stored_partners[key] = updated(self.stored_partners.get(key), request, now_ns)
        self.partners[key] = Partner(org, stored, bool(request.suspended))
        self.change(org, ["partner", partner_org, stored, bool(request.suspended)])

    def deregister(self, org, partner_org):
        del self.partners[org, partner_org], self.stored_partners[org, partner_org]
        self.change(org, ["partner", partner_org])

    def erase(self, org, erasure_id, document, through):
        self.erasures[org, erasure_id] = Erasure(org, parse_filter(document), through)
        self.change(org, ["erasure", erasure_id, through, document])

    def forget_erasure(self, org, erasure_id):
        del self.erasures[org, erasure_id]
        self.change(org, ["erasure", erasure_id])

    @property
    def context(self):
        return Context(self.partners, list(self.erasures.values()), self.now_ns, self.delay_s)

    def view(self, reader, envelope, event):
        subscriber = Subscriber(self.readers[reader][0])
        return view_of(self.policies.values(), subscriber, envelope, event, self.context)

    def subscribe(self, reader, subscription_id, document, start=0):
        """Gives the subscription to that reader's identity."""
        owner = self.readers[reader][0].owner
        self.subscriptions[owner, subscription_id] = start, parse_filter(document)
        self.change(owner.org, ["subscription", owner.name, subscription_id, start, document])

    def unsubscribe(self, owner, subscription_id):
        self.subscriptions.pop((owner, subscription_id), None)
        self.change(owner.org, ["subscription", owner.name, subscription_id])

    def change_at_random(self, rng):
        for _ in range(12):
            self.grant(rng.choice(generators.ORGS[:2]), f"p{rng.randrange(12)}", random_policy(rng))
        for key in rng.sample(sorted(self.policies), 3):
            self.revoke(*key)
        for _ in range(80):
            document = generators.constraints(rng)[: rng.randrange(3)]
            reader = rng.choice(list(self.readers))
            self.subscribe(reader, f"s{rng.randrange(25)}", document, rng.choice([0, 0, 0, 12]))
        for key in rng.sample(sorted(self.subscriptions), 20):
            self.unsubscribe(*key)

    def match(self, runs, events, **scope):
        scope = {"now_ns": self.now_ns, "delay_s": self.delay_s, **scope}
        [frame] = self.session.handle(*match_request(next(self.ids), runs, events, **scope))
        return answer_of(frame)[1]

    def steps(self):
        """The steps that the last request took."""
        return self.session._meter.steps()

    def answered(self, runs, events, only=None, without=()):
        return received(self.match(runs, events, readers=only, without=without), events)

    def expected(self, runs, events):
        return expected(self.readers, self.policies, self.subscriptions, runs, events, self.context)


def pseudonym_key(org):
    return org.encode().ljust(32, b"-")


def change_request(request_id, org, rows):
    header = {"type": "change", "id": request_id, "queue": f"changes {org}", "org": org}
    return header, "\n".join(map(json.dumps, rows)).encode()


def match_request(request_id, runs, events, queue="live", **scope):
    header = {"type": "match", "id": request_id, "queue": queue, "runs": runs, **scope}
    return header, link.events_body([json.dumps(line_of(event)).encode() for event in events])


def line_of(event):
    """The event as the link carries it."""
    return [event[TOPIC_MEMBER], without_topic(event)] if TOPIC_MEMBER in event else event


def projection_of(cut, event):
    """What a line of `Answer.cuts` shows of the event. A generated event has its topic last."""
    topic = event[TOPIC_MEMBER] if cut.startswith(link.WITH_TOPIC) else None
    data = json.loads(cut.removeprefix(link.WITH_TOPIC))
    assert TOPIC_MEMBER not in data
    return with_topic(data, topic)


def answer_of(frame):
    """The request's id, and its answer with every reader among `hits`."""
    request_id, answer = link.decode_answer(*link.decode_frame(frame))
    return request_id, answer._replace(hits=answer.all_hits(), same=())


def converse(session, requests):
    """Sends each list of requests after the slice of that number.

    Returns each answer by id, with the number of the slice that ended with it.
    """
    slices, answers = itertools.count(1), {}

    def exchange(number):
        for request in requests.get(number, ()):
            session.receive(*request)
        for request_id, answer in map(answer_of, session.take_answers()):
            assert request_id not in answers
            answers[request_id] = number, answer

    exchange(0)
    session.run(lambda: exchange(next(slices)))
    while (number := next(slices)) <= max(requests):
        exchange(number)
        session.run(lambda: exchange(next(slices)))
    return answers


def expected(readers, policies, subscriptions, runs, events, context=None):
    """What `received` should give, by the plain rules."""
    wanted, policies = {}, list(policies.values())
    envelopes = envelopes_of(runs)
    context = context or Context()
    for reader, (identity, by) in readers.items():
        subscriber = Subscriber(identity)
        for (owner, each), (start, parsed) in subscriptions.items():
            for i, envelope in enumerate(envelopes if owner == identity.owner else ()):
                shown = delivery(parsed, policies, subscriber, envelope, events[i], by, context)
                if shown is not None and envelope.position > start:
                    key = by and shard_key(values(Source(by), shown, envelope.sender))
                    wanted[i, reader, each] = json.dumps(shown), key
    return wanted


def random_policy(rng):
    times = {name: format_time(rng.randrange(4) * 1000) for name in ("since", "until")}
    return {**generators.policy(rng), **(times if rng.random() < 0.2 else {})}


def received(answer, events):
    """By event, reader and subscription: what is shown, and the shard's key."""
    got = {}
    for hits in answer.hits:
        assert hits.events == sorted(set(hits.events))
        assert len(hits.events) == len(hits.views) == len(hits.ids) == len(hits.keys or hits.ids)
        for n, (i, view) in enumerate(zip(hits.events, hits.views)):
            shown = events[i] if view == WHOLE else projection_of(answer.cuts[view], events[i])
            for each in hits.ids[n].decode().split() if i < answer.events_done else ():
                assert (i, hits.reader, each) not in got
                got[i, hits.reader, each] = json.dumps(shown), hits.keys[n] if hits.keys else None
    return got


def envelope_of(run):
    return Envelope(Owner(run.org, run.name), run.time_ns, run.to and frozenset(run.to))


def envelopes_of(runs):
    """One for each event, with its position."""
    return [
        envelope_of(run)._replace(position=run.position + n)
        for run in runs
        for n in range(run.length)
    ]


def random_run(rng, position):
    org = rng.choice(generators.ORGS)
    to = [parse_audience(generators.group(rng), org)] if rng.random() < 0.15 else None
    return Run(4, position, rng.randrange(4) * 1000, org, rng.choice("xz"), to)
