import random

from pubsub_proxy.state.retained import Last, RetainedTopics
from pubsub_schemas.topics import topic_matches
from support.cases import topic_filters, topics


def test_it_lists_the_topics_that_a_filter_matches_while_they_come_and_go():
    rng, table, records = random.Random(0), RetainedTopics(), {}
    for number in range(1, 9):
        added = rng.sample(topics(), 30)
        table.add("acme", added, Last(number, "x"))
        table.trim(number - 3)
        records |= dict.fromkeys(added, number)
        kept = sorted(topic for topic, record in records.items() if record > number - 3)
        for topic_filter in topic_filters():
            after = rng.choice(["", rng.choice(topics())])
            wanted = [each for each in kept if each > after and topic_matches(topic_filter, each)]
            assert list(filter(None, table.by_org["acme"].matching(topic_filter, after))) == wanted
    table.trim(8)
    assert (table.by_org, table.encoded_bytes) == ({}, 0)


def test_it_leaps_over_the_topics_that_cannot_match():
    table = RetainedTopics()
    table.add("acme", [f"{kind}/{n}/cmd" for kind in "ab" for n in range(5000)], Last(1, "x"))
    pauses = len(list(table.by_org["acme"].matching("c/#", "")))
    assert pauses > 100, "the first search sorts the topics, a few between two pauses"
    for topic_filter in ("b/1/cmd", "b/1/#", "+/1/+", "+", "c/#"):
        assert len(list(table.by_org["acme"].matching(topic_filter, ""))) < 12
