from pubsub_policy.audience import EVERYONE, parse_audience
from pubsub_proxy.delivery import invalidations
from pubsub_proxy.matching.readers import Reader
from pubsub_schemas.identity import Identity, Owner


class Stream:
    identity, shard = Identity("shop", "ann"), None


ANN = Reader(0, Stream())
FRAME = [(1, b"", "acme", b"", b"a bc", b"{}")]


def test_only_a_change_that_could_have_granted_or_matched_a_delivery_concerns_it():
    concerning = [
        invalidations.of_policy("acme", {EVERYONE}),
        invalidations.of_subscriptions(ANN.owner, ["x", "bc"]),
        invalidations.of_subscriptions(ANN.owner, [f"x{i}" for i in range(1000)]),
    ]
    others = [
        invalidations.of_policy("acme", set()),
        invalidations.of_policy("acme", {parse_audience("org:port", "acme", "group")}),
        invalidations.of_policy("acm", {EVERYONE}),
        invalidations.of_subscriptions(ANN.owner, ["b"]),
        invalidations.of_subscriptions(Owner("shop", "bob"), ["a"]),
    ]
    assert [test(ANN, FRAME) for test in concerning + others] == [True] * 3 + [False] * 5


def test_only_later_changes_count_and_so_do_any_that_were_forgotten():
    recent = invalidations.Invalidations()
    recent.add(1, invalidations.of_policy("acme", {EVERYONE}))
    assert [recent.concern(ANN, revision, FRAME) for revision in (0, 1)] == [True, False]
    for revision in range(2, 2000):
        recent.add(revision, invalidations.of_policy("other", {EVERYONE}))
    assert [recent.concern(ANN, revision, FRAME) for revision in (0, 1500)] == [True, False]
