import itertools

import pytest

from pubsub_schemas.errors import Invalid, InvalidFilter
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import Owner
from pubsub_schemas.limits import Limits
from pubsub_schemas.topics import check_topic, topic_matches, with_topic
from support.cases import rule, topic_filters, topics

PARTIES = Parties(Owner("acme", "x"), Owner("acme", "x"))


@pytest.mark.parametrize(
    ("topic_filter", "matched", "others"),
    [
        ("a/b", ["a/b"], ["a", "a/b/", "A/b", "a/bc"]),
        ("a/#", ["a", "a/", "a/b/c"], ["ab", "/a"]),
        ("a/+", ["a/", "a/b"], ["a", "a/b/c"]),
        ("+/+", ["/a", "/"], ["a", "$from/acme"]),
        ("#", ["a", "/"], ["$from/acme"]),
        ("$from/+/#", ["$from/acme", "$from/acme/a"], ["$from"]),
    ],
)
def test_what_a_topic_filter_matches(topic_filter, matched, others):
    assert [each for each in matched + others if topic_matches(topic_filter, each)] == matched


def test_the_operator_agrees_with_the_plain_definition():
    parsed = {
        each: parse_filter([rule("$topic", "topic_filter", each)]) for each in topic_filters()
    }
    for (text, constraints), topic in itertools.product(parsed.items(), topics()):
        assert matches(constraints, with_topic({}, topic), PARTIES) == topic_matches(text, topic)
    assert not matches(parsed["#"], {"$topic": "a"}, PARTIES)


@pytest.mark.parametrize("topic", ["/", " ", "a$", "é" * 512, "a\u00a0\u200d\U0001f69a", '{"a"}'])
def test_topics_that_are_valid(topic):
    assert check_topic(topic, Limits()) == topic


@pytest.mark.parametrize(
    "topic",
    ["", 7, "$a", "a+", "#", "é" * 513, "\0", "a\n", "\x85", "\ud800", "\U0010ffff"],
    ids=ascii,
)
def test_topics_that_are_not(topic):
    with pytest.raises(Invalid, match=r"^topic: "):
        check_topic(topic, Limits())


@pytest.mark.parametrize(
    "constraint",
    [
        *(
            rule("$topic", "topic_filter", val)
            for val in ["", 7, "a+", "+a", "a#", "#/", "/" * 2000]
        ),
        rule("topic", "topic_filter", "a"),
        rule("$topic", "topic_filter", "a", "lowercase"),
        rule("$topic", "any", []),
        rule("$topic.a", "eq", 1),
        rule("loads", "any", [{"not": [rule("$topic", "eq", "a")]}]),
    ],
)
def test_filters_that_are_refused(constraint):
    with pytest.raises(InvalidFilter):
        parse_filter([constraint])


def test_a_topic_of_ascii_is_judged_like_any_other():
    def is_valid(topic):
        try:
            return check_topic(topic, Limits()) == topic
        except Invalid:
            return False

    for character in map(chr, range(128)):
        for topic in (character, f"a{character}"):
            assert is_valid(topic) == is_valid(f"{topic}é"), topic
