"""The access audit, held to asking the plain definition about everybody at every moment."""

import json
import random
from contextlib import suppress
from functools import partial

import pytest

from pubsub_policy import access
from pubsub_policy.partners import Partner, read_partner
from pubsub_policy.policies import normalize, parse_policy
from pubsub_proxy.app.settings import Settings
from pubsub_proxy.log.records import Record, encode_content
from pubsub_proxy.service.access_audit.findings import Findings
from pubsub_proxy.service.access_audit.history import rebuild
from pubsub_proxy.service.access_audit.scan import StepBudget
from pubsub_proxy.state.applying import apply_record
from pubsub_proxy.state.partners import delete_partner, put_partner
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.policies import PolicyWrite, delete_policy, put_policy
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import NotFound
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.limits import UNLIMITED
from pubsub_schemas.meter import UNMETERED
from pubsub_schemas.times import format_time
from support import generators, sharing

ANN = Owner("acme", "ann")
OTHERS = sharing.ORGS[1:]
STEPS, STEP_NS = 30, 10_000
# No event names `far`, and no register has it.
EVERYBODY = [
    access.Subscriber(Identity(org, name, frozenset(generators.GROUPS)))
    for org in [*OTHERS, "far"]
    for name in "xyz"
]


class Acme:
    """One org's state, changed by the broker's own commands."""

    def __init__(self, **settings):
        self.state, self.now_ns, self.events = State(Settings(**settings)), 0, []

    def do(self, command):
        self.now_ns += STEP_NS
        pending = PendingRecord(self.now_ns, self.state.time_ns, self.now_ns, lambda _: None)
        with suppress(NotFound):
            command(self.state, pending)
        content = encode_content(pending.entries, pending.events)
        apply_record(self.state, Record(pending.number, b"", pending.entries, content))

    def grant(self, policy_id, document):
        self.do(
            partial(put_policy, ANN, policy_id, PolicyWrite(normalize(document, "acme", UNLIMITED)))
        )

    def register(self, org, document):
        self.do(partial(put_partner, ANN, org, read_partner(document, UNLIMITED)))

    def publish(self, event):
        self.now_ns += STEP_NS
        self.events.append((access.Envelope(ANN, self.now_ns), event))

    def findings(self, first=0, meter=UNMETERED):
        state, events = self.state, self.events[first:]
        current = state.policies("acme").snapshot(), state.partners("acme").snapshot()
        trail = state.audit_trail("acme")
        history = rebuild(list(trail.entries), trail.creations, *current, UNMETERED)
        findings = Findings("acme", (), history, [], events[0][0].time_ns, meter)
        for envelope, event in events:
            findings.add_event(envelope, json.dumps(event).encode())
        return findings

    def granted_now(self):
        """Yields (the event's index, the policy's id, the org) for all that is granted now."""
        partners = {
            ("acme", each.id): Partner("acme", json.loads(each.document), each.suspended)
            for each in self.state.partners("acme").values()
        }
        context = access.Context(partners, now_ns=self.now_ns, delay_s=5)
        for stored in self.state.policies("acme").values():
            policy = parse_policy(json.loads(stored.document), "acme", UNLIMITED)
            for i, (envelope, event) in enumerate(self.events):
                for subscriber in EVERYBODY:
                    if access.grants(policy, subscriber, envelope, event, context):
                        yield i, stored.id, subscriber.owner.org


def any_policy(rng):
    made = sharing.policy(rng)
    for name in ("since", "until", "expires"):
        if rng.random() < 0.2:
            made[name] = rng.choice([None, format_time(rng.randrange(STEPS) * STEP_NS)])
    return made


def change_anything(acme, rng):
    policy_id, org, kind = f"p{rng.randrange(3)}", rng.choice(OTHERS), rng.random()
    if kind < 0.3:
        acme.publish(sharing.event(rng))
    elif kind < 0.55:
        acme.grant(policy_id, any_policy(rng))
    elif kind < 0.6:
        acme.do(partial(delete_policy, ANN, policy_id))
    elif kind < 0.65:
        acme.do(partial(delete_partner, ANN, org))
    elif kind < 0.8 and org in acme.state.partners("acme"):
        old = acme.state.partner("acme", org)
        acme.register(org, old.as_written() | {"suspended": not old.suspended})
    else:
        acme.register(org, sharing.partner(rng))


@pytest.mark.parametrize("max_audit_entries", [1000, 14])
def test_it_names_exactly_the_orgs_that_were_ever_granted_an_event(max_audit_entries):
    checked, incomplete = 0, 0
    for seed in range(120):
        rng, acme = random.Random(seed), Acme(max_audit_entries=max_audit_entries)
        ever, put_numbers, ended = set(), {}, {}
        acme.publish(sharing.event(rng))
        for _ in range(STEPS):
            before = acme.state.audit_trail("acme").last_number
            change_anything(acme, rng)
            for entry in acme.state.audit("acme"):
                if int(entry.id) > before and entry.action.startswith("policy."):
                    ended[put_numbers.get(entry.target)] = put_numbers[entry.target] = int(entry.id)
            ever |= {(i, name, put_numbers[name], org) for i, name, org in acme.granted_now()}

        first = rng.randrange(len(acme.events))
        findings = acme.findings(first)
        if not findings.is_complete:
            incomplete += 1
            continue
        expected = {(name, ended.get(put), org) for i, name, put, org in ever if i >= first}
        named, is_open = set(), set()
        for each in findings.policies(UNMETERED):
            version = each["id"], each["ended"] and each["ended"]["number"]
            named |= {(*version, org) for org in each["partners"] if org != "SHOP"}
            is_open |= {version} if each["any_org"] else set()
        assert named <= expected, seed
        assert {each[:2] for each in expected - named} == is_open, seed
        assert is_open == {each[:2] for each in expected if each[2] == "far"}, seed
        checked += len(named)
    assert checked > 40
    assert bool(incomplete) == (max_audit_entries < STEPS)


@pytest.mark.parametrize("ref", ["subscriber.org", "partner.names"])
def test_the_work_for_an_event_does_not_grow_with_the_partners_that_it_does_not_name(ref):
    acme = Acme()
    acme.grant("p", {"group": "partner:*", "filter": [{"key": "for", "op": "eq", "ref": ref}]})
    for n in range(1000):
        acme.register(f"org{n}", {"values": {"names": [f"org{n}"]}})
    for n in range(1000):
        acme.publish({"for": f"org{n % 2}"})
    # Asking about each partner for each event would take tens of millions of steps.
    [found] = acme.findings(meter=StepBudget(200_000, UNMETERED)).policies(UNMETERED)
    assert found["partners"] == ["org0", "org1"]


@pytest.mark.parametrize(
    ("value", "conversion", "named"),
    [
        ("SHOP", "lowercase", ["Shop", "shop"]),
        ("PORT", "lowercase", ["port"]),
        (4.0, "number", ["4"]),
        (5, "number", ["5"]),
        (["*", "a/b", "", 4, "shop"], None, ["shop"]),
    ],
)
def test_a_ref_names_every_org_that_the_value_can_stand_for(value, conversion, named):
    acme, ref = Acme(), {"key": "for", "op": "eq", "ref": "subscriber.org"}
    acme.grant("p", {"group": "*", "filter": [ref | ({"as": conversion} if conversion else {})]})
    for org in ("Shop", "shop", "4"):
        acme.register(org, {})
    acme.publish({"for": value})
    [found] = acme.findings().policies(UNMETERED)
    assert (found["partners"], found["any_org"]) == (named, False)
