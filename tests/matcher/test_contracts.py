"""The engine under partners, views that transform, expiry, delay and erasures."""

import copy
import itertools
import json
import math
import random

import pytest

from pubsub_matcher import cohorts, projected_search, scheduler, subscriptions, verifier, work
from pubsub_policy import pseudonyms, transforms, views
from pubsub_policy.access import Subscriber, grants
from pubsub_schemas.identity import Identity
from pubsub_schemas.link import Run
from support import sharing
from support.cases import read_lines, rule, shared_file
from support.world import World, change_request, converse, envelopes_of, match_request, received

SHARD_KEYS = ["truck", "lat", "load.id", "load"]


@pytest.fixture(params=[0, 40, math.inf])
def tenant_indexes(request, monkeypatch):
    """Gives a tenant index to every org, to some, or to none."""
    monkeypatch.setattr(subscriptions, "_SHARED_STEPS_MAX", request.param)


def new_world(rng):
    sharded = rng.sample(range(len(sharing.READERS)), 2)
    return World(by={n: rng.choice(SHARD_KEYS) for n in sharded}, readers=sharing.READERS)


def compare_with_the_plain_rules(seed, rounds=4):
    """Returns the number of deliveries."""
    rng, hits = random.Random(seed), 0
    world = new_world(rng)
    for _ in range(rounds):
        sharing.change_contracts(world, rng)
        runs, events = sharing.batch(rng, 6)
        sharing.subscribe_to_probes(world, rng, runs, events, 40)
        expected = world.expected(runs, events)
        # The last run alone goes first, so that cohorts are cached for another period.
        world.answered(runs[-1:], events[-3:])
        assert world.answered(runs, events) == expected
        only = set(rng.sample(sorted(world.readers), 3))
        assert world.answered(runs, events, only) == {
            key: got for key, got in expected.items() if key[1] in only
        }
        assert world.answered(runs, events, without=only) == {
            key: got for key, got in expected.items() if key[1] not in only
        }
        hits += len(expected)
    return hits


@pytest.mark.usefixtures("tenant_indexes")
@pytest.mark.parametrize("small_limits", [False, True])
def test_the_engine_equals_the_plain_rules(small_limits, monkeypatch):
    if small_limits:  # Views are compared by identity, and cohorts search instead of scanning.
        monkeypatch.setattr(views, "_COMPARED_FIELDS_MAX", 0)
        monkeypatch.setattr(projected_search, "_SCAN_STEPS_MAX", 0)
    assert sum(compare_with_the_plain_rules(2 * seed + small_limits) for seed in range(5)) > 500


@pytest.mark.usefixtures("tenant_indexes")
def test_a_batch_sees_no_change_that_is_made_while_it_is_matched(monkeypatch):
    monkeypatch.setattr(work, "PAUSE_STEPS", 8)
    monkeypatch.setattr(scheduler, "SLICE_PAUSES", 1)
    rng, hits = random.Random(1), 0
    clock_s = itertools.accumulate(iter(lambda: rng.random() ** 8 * 1e-7, None)).__next__
    world = World(clock_s, readers=sharing.READERS)
    for _ in range(8):
        sharing.change_contracts(world, rng)
        runs, events = sharing.batch(rng, 4)
        sharing.subscribe_to_probes(world, rng, runs, events, 30)
        expected = world.expected(runs, events)
        scope = {"now_ns": world.now_ns, "delay_s": world.delay_s}
        requests = {0: [match_request(-2 - n, runs, events, f"q{n}", **scope) for n in range(2)]}

        def send_later(org, *rows, requests=requests):
            requests[20 * len(requests)] = [change_request(next(world.ids), org, rows)]

        with monkeypatch.context() as patch:
            patch.setattr(world, "change", send_later)
            sharing.change_contracts(world, rng)
            sharing.subscribe_to_probes(world, rng, runs, events, 10)
        answers = converse(world.session, requests)
        assert answers[-2][0] > 100, "the batch must outlast some of the changes"
        assert received(answers[-2][1], events) == received(answers[-3][1], events) == expected
        hits += len(expected)
    assert hits > 100


def share_projections_between_customers(monkeypatch):
    monkeypatch.setattr(views.TransformingView, "key_for", lambda view, _: view.key)


def match_on_the_published_event(monkeypatch):
    def verify_whatever_the_view(self, subscription, recipient, item, chunk):
        if view := self._view_of(recipient, item, chunk):
            self._verify(subscription, recipient, item, view)

    monkeypatch.setattr(verifier.Verifier, "_verify_if_plain", verify_whatever_the_view)


def put_every_org_in_one_cohort(monkeypatch):
    key = cohorts.Cohorts._key
    monkeypatch.setattr(cohorts.Cohorts, "_key", lambda *arguments: key(*arguments)[0])


@pytest.mark.parametrize(
    "plant",
    [
        share_projections_between_customers,
        match_on_the_published_event,
        put_every_org_in_one_cohort,
    ],
)
def test_the_comparison_catches_a_planted_fault(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError):
        list(map(compare_with_the_plain_rules, range(10)))


def check_that_each_org_has_its_own_pseudonyms():
    world = World(readers=sharing.READERS)
    for org in ("acme", "shop"):
        world.grant(org, "p", {"group": "*", "fields": [{"path": "truck", "pseudonym": "trucks"}]})
    for reader in world.readers:
        world.subscribe(reader, "all", [])
    runs = [Run(1, 1, 0, "acme", "w", None), Run(1, 2, 0, "shop", "w", None)]
    got = world.answered(runs, [{"truck": "truck-7"}] * 2)
    seen = {(i, world.readers[reader][0].org, shown) for (i, reader, _), (shown, _) in got.items()}
    assert len(seen) == len({shown for *_, shown in seen}) == 2 * (len(sharing.ORGS) + 1)


def test_each_pair_of_orgs_has_its_own_pseudonyms():
    check_that_each_org_has_its_own_pseudonyms()


def test_a_pseudonym_that_orgs_share_is_caught(monkeypatch):
    monkeypatch.setattr(
        transforms, "pseudonym", lambda key, _, *rest: pseudonyms.pseudonym(key, "", *rest)
    )
    with pytest.raises(AssertionError):
        check_that_each_org_has_its_own_pseudonyms()


def mutated(rng, event):
    """The event with one value or element replaced, nudged, added or removed."""
    changed = node = copy.deepcopy(event)
    while True:
        slots = list(node) if isinstance(node, dict) else range(len(node))
        slot = rng.choice([*slots, None])
        if slot is None or not isinstance(node[slot], (dict, list)) or rng.random() < 0.2:
            break
        node = node[slot]
    if slot is None and isinstance(node, list):
        node.insert(rng.randrange(len(node) + 1), rng.choice([sharing._consignment(rng), 3, {}]))
    elif slot is None:
        node["extra"] = 1
    elif type(node[slot]) is float:
        node[slot] += rng.choice([0.0004, -0.003, 0.2])
    elif rng.random() < 0.3:
        del node[slot]
    else:
        node[slot] = rng.choice([*sharing.PARCELS, *sharing.ORGS, *sharing.DEGREES])
    return changed


def count_changes_that_are_unobservable(seed):
    rng, compared = random.Random(seed), 0
    world = new_world(rng)
    sharing.change_contracts(world, rng)
    runs, events = sharing.batch(rng, 4)
    sharing.subscribe_to_probes(world, rng, runs, events, 150)
    envelopes = envelopes_of(runs)

    def seen_by(reader, i, event):
        """The policies that grant the event decide which paths are in view."""
        view, who = world.view(reader, envelopes[i], event), Subscriber(world.readers[reader][0])
        policies = world.policies.values()
        granting = [grants(each, who, envelopes[i], event, world.context) for each in policies]
        return view and (granting, json.dumps(view.cut(event)))

    def observed_by(reader, batch):
        answer = world.match(runs, batch, readers=[reader], shared=True)
        return received(answer, batch), answer.costly, answer.left_out

    for reader in world.readers:
        changed = list(events)
        for i in rng.choices(range(len(events)), k=8 * len(events)):
            other = mutated(rng, changed[i])
            if seen_by(reader, i, other) == seen_by(reader, i, events[i]):
                changed[i] = other
        before = observed_by(reader, events)
        assert observed_by(reader, changed) == before
        compared += sum(changed[i] != events[i] for i, _, _ in before[0])
    return compared


@pytest.mark.usefixtures("tenant_indexes")
def test_a_change_that_leaves_the_view_the_same_changes_nothing_that_is_observed():
    assert sum(map(count_changes_that_are_unobservable, range(5))) > 200


def test_the_law_catches_a_match_on_the_unrounded_value(monkeypatch):
    match_on_the_published_event(monkeypatch)
    with pytest.raises(AssertionError):
        list(map(count_changes_that_are_unobservable, range(20)))


@pytest.mark.usefixtures("tenant_indexes")
def test_outside_cases():
    for case in read_lines(shared_file("cases/views.ndjson")):
        who = case["subscriber"]
        world = World(readers=[Identity(who["org"], who["name"], frozenset(who["groups"]))])
        for i, policy in enumerate(case["policies"]):
            world.grant("acme", f"p{i}", policy)
        for org, partner in case.get("partners", {}).items():
            world.register("acme", org, partner)
        world.subscribe(0, "s", case["filter"])
        got = world.answered([Run(1, 1, 0, "acme", "truck", None)], [case["event"]])
        shown = next((json.loads(text) for text, _ in got.values()), None)
        if case["gets"] == {"truck": "<pseudonym>"}:
            assert len(bytes.fromhex(shown["truck"])) == 16
        else:
            assert shown == case["gets"], case["name"]


def test_one_orgs_policies_can_be_expired_ahead_of_the_batchs_time():
    world = World(readers=[Identity("port", "app")])
    world.subscribe(0, "all", [])
    for org in ("acme", "shop"):
        world.grant(org, "p", {"group": "*", "expires": "1970-01-01T00:00:01Z"})
    runs = [Run(1, 1, 0, "acme", "truck", None), Run(1, 2, 0, "shop", "truck", None)]
    [hits] = world.match(runs, [{}, {}], expired_ns={"acme": 10**9}).hits
    assert hits.events == [1]


def test_no_event_is_projected_for_a_reader_that_asks_only_for_other_publishers():
    world = World(readers=[Identity("port", "app")])
    world.grant("acme", "p", {"group": "*", "fields": [{"path": "n", "round": 0}]})
    runs, events = [Run(1, 1, 0, "acme", "truck", None)], [{"n": [0.5] * 1000}]
    steps = {}
    for org in ("acme", "shop"):
        world.subscribe(0, "s", [rule("$publisher", "eq", org)])
        assert bool(world.answered(runs, events)) == (org == "acme")
        steps[org] = world.steps()
    assert steps["shop"] < 1000 < steps["acme"]


def steps_with_customers(count, ref, document):
    """The steps for ten loads that each concern the same five customers."""
    world = World(readers=[Identity(f"c{n}", "app") for n in range(count)])
    own = {"key": "customer", "op": "eq", "ref": ref}
    policy = {
        "group": "partner:customer",
        "filter": [{**own, "key": "load.customer"}],
        "fields": [{"path": "load", "where": [own]}],
    }
    world.grant("acme", "p", policy)
    for n in range(count):
        world.register("acme", f"c{n}", {"tags": ["customer"], "values": {"names": [f"c{n}"]}})
        world.subscribe(n, "s", document)
    events = [{"load": [{"customer": f"c{n}", "kg": 5} for n in range(5)]}] * 10
    assert len(world.answered([Run(10, 1, 0, "acme", "truck", None)], events)) == 50
    return world.steps()


@pytest.mark.parametrize("ref", ["subscriber.org", "partner.names"])
@pytest.mark.parametrize("document", [[], [rule("load.kg", "gt", 1)]])
def test_customers_whom_an_event_does_not_concern_cost_nothing(ref, document):
    assert steps_with_customers(300, ref, document) == steps_with_customers(40, ref, document)


@pytest.mark.parametrize("entry", [{"round": 0}, {"pseudonym": "ids"}])
def test_filters_on_transformed_fields_are_indexed(entry):
    def steps_with(count):
        world = World(readers=[Identity("port", "app")])
        world.grant("acme", "p", {"group": "*", "fields": [{"path": "id", **entry}]})
        runs, events = [Run(1, 1, 0, "acme", "truck", None)], [{"id": 0.25}]
        shown = world.view(0, envelopes_of(runs)[0], events[0]).cut(events[0])["id"]
        for n in range(count):
            world.subscribe(0, f"s{n}", [rule("id", "eq", n or shown)])
        assert list(world.answered(runs, events)) == [(0, 0, "s0")]
        return world.steps()

    assert steps_with(2000) < 2 * steps_with(100)


def test_nothing_is_left_once_all_contracts_have_ended():
    rng = random.Random(0)
    world = new_world(rng)
    for _ in range(5):
        sharing.change_contracts(world, rng)
    for remove, keys in [
        (world.revoke, world.policies),
        (world.deregister, world.partners),
        (world.forget_erasure, world.erasures),
    ]:
        assert keys
        for key in list(keys):
            remove(*key)
    engine = world.engine
    assert not engine.grants._by_org
    assert not engine.erasures._by_org
    assert not engine.registers._entries
    assert not engine.registers._index
