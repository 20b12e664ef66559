"""Events that are listed inside a document."""

import json
import random

import pytest

from pubsub_files import text
from pubsub_files.errors import InvalidFile
from pubsub_schemas.paths import values_at
from support.files import read

EVENTS = [{"type": "ObjectEvent", "epcList": [f"urn:{n}"], "note": '"]}'} for n in range(50)]
DOCUMENT = {
    "@context": ["https://example.com/context"],
    "epcisHeader": {"eventList": [{"not": "this"}]},
    "epcisBody": {"eventList": EVENTS, "after": 1.5},
    "type": "EPCISDocument",
}
PATH = ("epcisBody", "eventList")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_document_may_be_far_larger_than_one_event_may(indent, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK_BYTES", 7)
    monkeypatch.setattr(text, "RECORD_CHARS_MAX", 200)
    assert read(json.dumps(DOCUMENT, indent=indent), each=PATH) == (EVENTS, [])


def test_a_path_leads_where_it_does_in_a_filter():
    rng = random.Random(1)

    def some(make):
        return make() if rng.random() < 0.5 else [some(make) for _ in range(rng.randrange(3))]

    for _ in range(100):
        documents = [{"a": some(lambda: {"b": some(lambda: {"n": rng.random()})})} for _ in "xy"]
        expected = [event for each in documents for event in values_at(each, ("a", "b"))]
        for data in (json.dumps(documents), "\n".join(map(json.dumps, documents))):
            assert read(data, each=("a", "b")) == (expected, [])


def test_documents_without_the_path_get_one_warning():
    events, (warned,) = read('{"a": [{"n": 1}]}\n{"b": 1}\n{}\n{"a": {"n": 2}}', each=("a",))
    assert events == [{"n": 1}, {"n": 2}]
    assert warned.startswith('line 2: what starts here has no "a"')


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('{"A": [{}]}', 'line 1: what starts here has no "a"'),
        ('{"a": [{},\n5]}', "line 2, item 2: this is not an object"),
        ('{"a": [{}], "a": []}', "this key is repeated"),
        ('{"a": [{}, {}', "the array from line 1 is not closed"),
        ('{"a": [{}]', "the object from line 1 is not closed"),
        ('{"a": [{}],}', "a comma comes before this bracket"),
        ('{"a": [] "b": 1}', "a comma or a closing bracket is missing"),
        ('{"a" []}', "a colon is missing"),
        ('{"b":', "a value is missing"),
        ("{'a': []}", "only straight double quotes"),
        ("{a: []}", "a key is missing"),
        ('{"a":' + "[" * 5000, "nested too deeply"),
        ("a,b\n1,2\n", "this is a table of text"),
    ],
    ids=lambda each: each[:20],
)
def test_faults_are_named_with_their_place(data, message):
    with pytest.raises(InvalidFile, match=message):
        read(data, each=("a",))
