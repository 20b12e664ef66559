import random

from pubsub_schemas import substrings


def test_it_finds_what_str_find_does(monkeypatch):
    monkeypatch.setattr(substrings, "_FIND_IS_LINEAR", False)
    monkeypatch.setattr(substrings, "_SHORT_CHARS", 1)
    rng, found = random.Random(1), 0
    for _ in range(5000):
        text, part = ("".join(rng.choices("aaé", k=rng.randrange(size))) for size in (40, 8))
        start, end = sorted(rng.choices(range(len(text) + 1), k=2))
        assert substrings.find(text, part, start, end) == text.find(part, start, end)
        found += text.find(part, start, end) > start
    assert found > 500
