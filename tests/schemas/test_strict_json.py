import itertools

import pytest

from pubsub_schemas import strict_json
from pubsub_schemas.errors import InvalidJson


@pytest.mark.parametrize(
    ("text", "field", "words"),
    [
        ('{"a":1,\n "b":{"a":2},\n "\\u0061":3}', "line 3, column 2", "repeated"),
        ('{"a":"NaN","b":NaN}', "line 1, column 16", "NaN"),
        ("[-Infinity]", "line 1, column 2", "Infinity"),
        ("[1e308, 1e309]", "line 1, column 9", "float64"),
        ("[" + "9" * 5000 + "]", "line 1, column 2", "float64"),
        ('["\\ud83d\\ude00", "\\ude00"]', "line 1, column 18", "surrogate"),
        ('{"\\ud800":1}', "line 1, column 2", "surrogate"),
        ("[" * 100_000, "line 1, column 257", "nested"),
        ("[" * 257 + "]" * 257, "line 1, column 257", "nested"),
        ('{"a":\n tru}', "line 2, column ", "not JSON"),
        ("{} {}", "line 1, column 4", "more follows"),
        (" ", "line 1, column 1", "no JSON"),
        (b'{"a":\n"caf\xe9"}', "line 2, column 5", "UTF-8"),
    ],
    ids=lambda each: repr(each)[:30],
)
def test_a_fault_is_named_with_its_place(text, field, words):
    with pytest.raises(InvalidJson, match=words) as refusal:
        strict_json.loads(text)
    assert refusal.value.field.startswith(field)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_values_survive_in_every_encoding(encoding):
    text = '{"n":100000000000000000001,"x":0.1,"z":-0.0,"s":"é😀\\\\ud800"}'
    assert strict_json.dumps(strict_json.loads(text.encode(encoding))) == text


def test_a_list_read_by_its_elements_is_the_same_list():
    def outcome(read, text):
        try:
            return list(read(text))
        except InvalidJson:
            return None

    for pieces in itertools.product(["[", "]", ",", " ", "1", "{}"], repeat=5):
        text = " [" + "".join(pieces)
        assert outcome(strict_json.elements, text) == outcome(strict_json.loads, text), text


def test_nesting_counts_objects_and_lists():
    assert [strict_json.nesting(each) for each in (1, {}, {"a": 1}, {"a": [1, {}]})] == [0, 1, 1, 3]
    assert strict_json.loads("[[[]]]", 3) == [[[]]]
    with pytest.raises(InvalidJson, match="nested"):
        strict_json.loads("[[[]]]", 2)


@pytest.mark.parametrize("sort_keys", [False, True])
def test_a_large_value_is_written_in_steps_and_as_the_same_text(sort_keys):
    class Counter:
        steps = 0

        def spend(self, steps):
            self.steps += steps

    points = [[n / 7, -1e22 * n, 2**70 + n] for n in range(5000)]
    value, meter = {"z": {"é\n": points}, "a": [True, None, {}, []]}, Counter()
    written = strict_json.dumps(value, sort_keys=sort_keys, meter=meter)
    assert written == strict_json.dumps(value, sort_keys=sort_keys)
    assert meter.steps > len(points)
