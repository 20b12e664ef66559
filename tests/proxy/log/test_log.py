import asyncio
import sqlite3
from contextlib import aclosing, closing
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.entries import Published
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.log_start import LogStart
from pubsub_proxy.log.positions import position_of
from pubsub_proxy.log.records import encode_content
from pubsub_proxy.log.sealing import LogDamaged, Sealer, digest_of, key_id_of
from pubsub_proxy.log.sqlite import SqliteStore, mark_of
from pubsub_proxy.log.store import LostRace, StoreFailed
from pubsub_schemas.errors import ForeignCursor, InvalidCursor, InvalidSetting
from support.stores import events_of

KEYS = LogKeys.generate()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.sqlite"


@pytest.fixture
def with_store(path):
    def run(test):
        async def main():
            async with aclosing(SqliteStore(path)) as store:
                return await test(store)

        return asyncio.run(main())

    return run


def entries(n):
    return [Published(n, "acme", "truck", 1, 7, None, None, None)], [b'{"n":%d}' % n]


async def write_three(store):
    log = Log(store, KEYS)
    for n in (1, 2, 3):
        await log.append(*entries(n))
    return await log.cursor_at(position_of(3, 1))


async def catch_up(log):
    records = []
    while log.head_number < await log.look_ahead():
        records += await log.advance()
    return records


async def read_all(store, keys=KEYS):
    return [event for record in await catch_up(Log(store, keys)) for event in events_of(record)]


def edit(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    mark_of(path).unlink()  # As a host would, to hide what it did.


def test_one_process_owns_the_file(with_store, path):
    async def test(_):
        with pytest.raises(StoreFailed, match="another broker"):
            SqliteStore(path)

    with_store(write_three)
    with_store(test)


def test_a_later_format_is_refused(with_store, path):
    with_store(write_three)
    edit(path, "PRAGMA user_version = 2")
    with pytest.raises(StoreFailed, match="upgrade"):
        with_store(read_all)


def test_records_come_back_in_order(with_store):
    with_store(write_three)
    assert with_store(read_all) == [b'{"n":1}', b'{"n":2}', b'{"n":3}']


DAMAGE = {
    "altered": "SET sealed = CAST(substr(sealed, 1, 70) || 'xx' || substr(sealed, 73) AS BLOB)",
    "cut": "SET sealed = substr(sealed, 1, 10)",
    "dropped": "SET number = 0",
    "repeated": "SET sealed = (SELECT sealed FROM records WHERE number = 1)",
    "moved": "SET number = 4",
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_named(with_store, path, kind):
    with_store(write_three)
    edit(path, f"UPDATE records {DAMAGE[kind]} WHERE number = 2")
    with pytest.raises(LogDamaged, match="record 2 "):
        with_store(read_all)


def test_another_logs_keys_open_nothing(with_store):
    with_store(write_three)
    with pytest.raises(LogDamaged, match="record 1 "):
        with_store(lambda store: read_all(store, LogKeys.generate()))


def test_an_attempt_that_lost_its_race_cannot_be_passed_off_as_the_winner(with_store):
    async def test(store):
        await write_three(store)
        log = Log(store, KEYS, cache_bytes=0)
        await catch_up(log)
        blobs = await store.read(1, 1000)
        loser = Sealer(KEYS).seal(2, digest_of(blobs[0]), encode_content(*entries(99)))

        async def lying_read(first, _):
            return [blobs[0], loser, blobs[2]][first - 1 : first + 1]

        store.read = lying_read
        assert [record.number for record in await log.read(1)] == [1]
        with pytest.raises(LogDamaged, match="does not follow"):
            await log.read(2)

    with_store(test)


def test_nor_can_one_at_the_head(with_store):
    async def test(store):
        log = Log(store, KEYS, cache_bytes=0)
        await log.append(*entries(1))
        sealer = Sealer(KEYS)
        loser = sealer.seal(1, sealer.genesis, encode_content(*entries(99)))
        successor = sealer.seal(2, digest_of(loser), encode_content(*entries(2)))

        async def lying_read(first, _):
            return [loser, successor][first - 1 :]

        store.read = lying_read
        with pytest.raises(LogDamaged, match="record 1 of the log was replaced"):
            await log.read(1)
        with pytest.raises(LogDamaged, match="record 2 of the log does not follow"):
            await log.advance()

    with_store(test)


def test_a_log_that_shrinks_under_its_reader_is_named(with_store, path):
    with_store(write_three)
    log = Log(None, KEYS)

    async def follow(store):
        log.store = store
        await catch_up(log)

    with_store(follow)
    edit(path, "DELETE FROM records WHERE number = 3")
    with pytest.raises(LogDamaged, match="record 3 of the log is gone"):
        with_store(follow)


def test_a_writer_never_takes_anothers_record_for_its_own(with_store):
    async def test(store):
        winner, loser = Log(store, KEYS), Log(store, KEYS)
        await winner.append(*entries(1))
        with pytest.raises(LostRace):
            await loser.append(*entries(1))
        assert loser.head_number == 0

    with_store(test)


@pytest.mark.parametrize("stored", [True, False])
def test_after_a_failed_append_the_store_says_what_happened(with_store, stored):
    async def test(store):
        log, append = Log(store, KEYS), store.append

        async def failing_append(number, blob):
            if stored:
                await append(number, blob)
            raise StoreFailed("timed out", "try again")

        store.append = failing_append
        outcome = await asyncio.gather(log.append(*entries(1)), return_exceptions=True)
        assert isinstance(outcome[0], StoreFailed) is not stored
        assert log.head_number == len(await read_all(store)) == int(stored)

    with_store(test)


def test_no_two_sealings_share_a_key_and_nonce():
    sealers = [Sealer(KEYS), Sealer(KEYS)]
    sealed = {sealer.seal(1, bytes(32), bytes(64))[-80:-16] for sealer in sealers * 2}
    assert len(sealed) == 4


def test_a_sealed_record_opens_by_its_description_alone():
    sealer, number, predecessor = Sealer(KEYS), 7, digest_of(b"before")
    _, blob = (sealer.seal(number, predecessor, b"content") for _ in range(2))
    header, writer_id = blob[:61], blob[5:21]
    assert header == b"\1" + (1).to_bytes(4) + writer_id + (1).to_bytes(8) + predecessor
    derivation = HKDF(SHA256(), 32, KEYS.log_id, b"pubsub-sgx writer " + writer_id)
    cipher = AESGCM(derivation.derive(KEYS.sealing_keys[1]))
    context = header + KEYS.log_id + number.to_bytes(8) + b"record"
    assert cipher.decrypt((1).to_bytes(12), blob[61:], context) == b"content"


def test_a_record_opens_only_unchanged_and_in_its_own_place():
    """With no known predecessor, as when a reader starts in the middle."""

    def refusal(blob, number=7, sealer=None):
        with pytest.raises(LogDamaged) as raised:
            list((sealer or Sealer(KEYS)).open_chain(number, [blob], None))
        return raised.value.detail

    blob = Sealer(KEYS).seal(7, bytes(32), b"content")
    assert list(Sealer(KEYS).open_chain(7, [blob], None)) == [(digest_of(blob), b"content")]
    flipped = [refusal(blob[:i] + bytes([blob[i] ^ 2]) + blob[i + 1 :]) for i in range(len(blob))]
    assert "upgrade" in flipped[0]
    assert all("unknown key" in each for each in flipped[1:5])
    assert all("is altered" in each for each in flipped[5:])
    assert "moved" in refusal(blob, number=8)
    assert "moved" in refusal(blob, sealer=Sealer(KEYS, "checkpoint part"))
    assert "another log" in refusal(blob, sealer=Sealer(replace(KEYS, log_id=bytes(16))))


def test_a_staged_key_opens_but_does_not_seal_until_the_rotation():
    staged = KEYS.staged()
    blobs = [Sealer(keys).seal(1, bytes(32), b"content") for keys in (staged, staged.rotated())]
    assert list(map(key_id_of, blobs)) == [1, 2]
    assert list(Sealer(staged).open_chain(1, blobs[1:], None))
    assert staged.rotated().ticket_keys() == staged.ticket_keys()[1:]


def test_no_change_of_keys_drops_one_that_seals():
    rotated = KEYS.rotated()
    KEYS.check_successor(rotated)
    rotated.check_successor(rotated.without(1))
    for key_id in (1, 2):
        with pytest.raises(InvalidSetting, match="not an old key"):
            KEYS.staged().without(key_id)
    for wrong, words in [
        (rotated.without(1), "lacks key 1"),
        (replace(KEYS, sealing_keys={1: bytes(32)}), "lacks key 1"),
        (replace(KEYS, log_id=bytes(16)), "another log"),
        (replace(KEYS, cursor_key=bytes(32)), "another log"),
    ]:
        with pytest.raises(InvalidSetting, match=words):
            KEYS.check_successor(wrong)


def test_cursors(with_store, path):
    cursor = with_store(write_three)

    async def locate(store, text=cursor):
        log = Log(store, KEYS)
        await catch_up(log)
        return await log.locate(text, "after")

    assert with_store(locate) == position_of(3, 1)
    with pytest.raises(InvalidCursor):
        with_store(lambda store: locate(store, "12"))
    with pytest.raises(ForeignCursor):
        with_store(lambda store: locate(store, cursor[::-1]))

    async def write_another_third(store):
        log = Log(store, KEYS)
        await catch_up(log)
        await log.append(*entries(3))

    edit(path, "DELETE FROM records WHERE number = 3")
    with pytest.raises(ForeignCursor):
        with_store(locate)
    with_store(write_another_third)
    with pytest.raises(ForeignCursor):
        with_store(locate)


def test_only_a_cursor_that_is_known_to_have_passed_every_dropped_event_is_spared_a_gap(with_store):
    async def test(store):
        log = Log(store, KEYS)
        await log.append(*entries(1))
        digests = [(await log.append([], [])).digest for _ in range(3)]
        last_event, unproven, proven = position_of(1, 1), position_of(2), position_of(3)
        cursors = {at: await log.cursor_at(at) for at in (last_event, unproven, proven)}
        log.start = log_start = LogStart(3, digests[1], last_event)
        starts = [log_start.skip_to(await log.locate(each, "after")) for each in cursors.values()]
        assert starts == [last_event - 1, last_event - 1, proven]
        assert log_start.skip_to(last_event) == log_start.position
        log.start = log_start._replace(digest=digest_of(b"another history"))
        with pytest.raises(ForeignCursor):
            await log.locate(cursors[proven], "after")

    with_store(test)


def test_a_quiet_log_does_not_repeat_its_cursor(with_store):
    async def test(store):
        log = Log(store, KEYS)
        cursors = {await log.cursor_at(log.head) for _ in range(5)}
        assert len(cursors) > 1
        assert {await log.locate(cursor, "after") for cursor in cursors} == {log.head}

    with_store(test)


def test_a_record_of_zeros_is_damage_and_not_a_later_releases():
    with pytest.raises(LogDamaged, match=r"zeros; restore a backup"):
        list(Sealer(KEYS).open_chain(1, [bytes(200)], None))
