"""A segment's file gives back what was written, and nothing once a host has changed it."""

import random

import pytest

from pubsub_proxy.indexes import segment
from pubsub_proxy.indexes.postings import HASH_BYTES, posting
from pubsub_proxy.indexes.segment import Coverage, Segment, Unreadable
from pubsub_proxy.log.keys import LogKeys
from support.stores import finish

KEYS = LogKeys.generate()
COVERAGE = Coverage("acme", "truck", 0, 2**40, "ab", 0)
PAGE = 4091  # Sealed.


def written(folder, runs):
    return finish(segment.write(folder, KEYS, COVERAGE, runs))


def some_postings(rng, count):
    """One key has a third of them, so that it spans many pages."""
    hashes = [rng.randbytes(HASH_BYTES) for _ in range(count // 4 + 1)]
    hashes += hashes[:1] * (len(hashes) // 2)
    return sorted(posting(rng.choice(hashes), at) for at in rng.sample(range(2**40), count))


def flat(pages):
    return [each for page in pages for each in page]


@pytest.mark.parametrize("count", [0, 1, 222, 223, 224, 446, 223 * 223, 223 * 223 + 1, 60_000])
def test_lookups_equal_a_scan(tmp_path, count):
    rng = random.Random(count)
    postings = some_postings(rng, count)
    made = Segment(written(tmp_path, [postings[:7], [], postings[7:]]).file, KEYS)
    assert made.coverage == COVERAGE
    assert flat(made.pages()) == postings
    present = [*postings[:1], *postings[-1:], *rng.sample(postings, min(count, 20))]
    hashes = {each[:HASH_BYTES] for each in present} | {b"\0" * HASH_BYTES, b"\xff" * HASH_BYTES}
    for low, high in (0, 2**41), sorted(rng.sample(range(2**40), 2)):
        bounds = [(posting(each, low), posting(each, high)) for each in sorted(hashes)]
        wanted = [each for each in postings if each[:HASH_BYTES] in hashes]
        expected = [each for each in wanted if low <= int.from_bytes(each[HASH_BYTES:]) <= high]
        assert b"".join(made.within(bounds)) == b"".join(expected)


def test_a_merge_has_all_postings_in_order(tmp_path):
    rng = random.Random(0)
    sources = [some_postings(rng, count) for count in (0, 1, 223, 900, 5000)]
    merged = segment.merged(written(tmp_path, [each]).pages() for each in sources)
    assert flat(written(tmp_path, merged).pages()) == sorted(flat(sources))


CHANGES = {
    "a flipped bit": lambda own, _: own[:100] + bytes([own[100] ^ 1]) + own[101:],
    "swapped pages": lambda own, _: own[PAGE : 2 * PAGE] + own[:PAGE] + own[2 * PAGE :],
    "another file's page": lambda own, other: other[:PAGE] + own[PAGE:],
    "another file": lambda _, other: other,
    "a missing page": lambda own, _: own[PAGE:],
    "a missing end": lambda own, _: own[:-1],
    "an empty file": lambda *_: b"",
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_file_is_unreadable(tmp_path, change):
    postings = some_postings(random.Random(0), 1000)
    own, other = (written(tmp_path, [postings]).file for _ in range(2))
    own.write_bytes(CHANGES[change](own.read_bytes(), other.read_bytes()))
    with pytest.raises(Unreadable):
        flat(Segment(own, KEYS).pages())


def test_a_file_is_sealed_and_opens_only_with_its_logs_keys(tmp_path):
    postings = some_postings(random.Random(0), 10)
    file = written(tmp_path, [postings]).file
    assert not any(each in file.read_bytes() for each in [b"acme", b"truck", *postings])
    assert flat(Segment(file, KEYS.rotated()).pages()) == postings
    for keys in LogKeys.generate(), KEYS.rotated().without(1):
        with pytest.raises(Unreadable):
            Segment(file, keys)


def test_a_write_that_fails_leaves_no_file(tmp_path):
    def runs():
        yield some_postings(random.Random(0), 1000)
        raise OSError("no space")

    with pytest.raises(OSError, match="no space"):
        written(tmp_path, runs())
    assert not list(tmp_path.iterdir())
