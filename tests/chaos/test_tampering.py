"""A host that changes the stored log, against a real broker."""

import re
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest
from websockets.exceptions import InvalidStatus

from pubsub_proxy.keys.folder import Folder
from support.broker import COMMAND, WAIT_S, Broker, problem, refused_stream, wait_until
from support.logs import record_of

pytestmark = pytest.mark.processes


def stored(database, number):
    return database.execute("SELECT sealed FROM records WHERE number = ?", [number]).fetchone()[0]


def store(database, number, sealed):
    database.execute("UPDATE records SET sealed = ? WHERE number = ?", [sealed, number])


def flipped(sealed):
    return sealed[:-20] + bytes([sealed[-20] ^ 1]) + sealed[-19:]


def alter(database, number):
    store(database, number, flipped(stored(database, number)))


def drop(database, number):
    database.execute("DELETE FROM records WHERE number = ?", [number])


def repeat(database, number):
    store(database, number, stored(database, number - 1))


def swap(database, number):
    first, second = stored(database, number), stored(database, number + 1)
    store(database, number, second)
    store(database, number + 1, first)


TAMPERINGS = [alter, drop, repeat, swap]


@contextmanager
def opened(broker):
    with closing(sqlite3.connect(Folder(broker.dir).log)) as database, database:
        yield database


def refusal(broker, *command):
    """The one line with which a command gives up on the log."""
    result = subprocess.run(
        [*COMMAND, *command, "--dir", broker.dir], capture_output=True, text=True, timeout=WAIT_S
    )
    assert result.returncode == 1
    (line,) = re.findall("^Error: .*", result.stderr, re.MULTILINE)
    return line


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A stopped broker with a record an event, and their cursors before a checkpoint and after."""
    with Broker(tmp_path_factory.mktemp("original"), "--checkpoint-bytes", "200000") as broker:
        desk = broker.caller("desk", "acme")
        desk.subscribe()
        old = [desk.publish({"n": n})["cursor"] for n in range(30)]
        filler = [desk.publish({"note": "x" * 300_000})["cursor"]]

        def noted_a_checkpoint():
            filler.append(desk.publish({})["cursor"])
            return record_of(broker, filler[-1]) > record_of(broker, filler[-2]) + 1

        wait_until(noted_a_checkpoint)
        new = [desk.publish({"n": n})["cursor"] for n in range(5)]
    return broker.dir, old, new


@pytest.fixture
def copy(original, tmp_path):
    broker = Broker(tmp_path)
    shutil.copytree(original[0], broker.dir)
    return broker, *original[1:]


@pytest.mark.parametrize("tamper", TAMPERINGS)
def test_a_record_after_the_checkpoint_stops_the_start(copy, tamper):
    broker, _, new = copy
    with opened(broker) as database:
        tamper(database, number := record_of(broker, new[2]))
    assert f"record {number} of the log" in refusal(broker, "serve", "--port", "0")


def test_a_record_before_the_checkpoint_stops_the_streams_that_reach_it(copy):
    broker, old, _ = copy
    places = dict(zip(range(5, 30, 6), TAMPERINGS, strict=False))
    with opened(broker) as database:
        for n, tamper in places.items():
            tamper(database, record_of(broker, old[n]))
    with broker:
        desk = broker.caller("desk", "acme")
        for n in places:
            try:
                stream = desk.stream(after=old[n - 3])
            except InvalidStatus as refused:
                said = problem(refused.response, 503, "log_damaged")["detail"]
            else:
                assert stream.close_code() == 4500
                got = [event["data"]["n"] for event in stream.unread]
                assert got in ([n - 2], [n - 2, n - 1])
                said = broker.output
            assert f"record {record_of(broker, old[n])} of the log" in said


def test_an_altered_checkpoint_stops_the_start(copy):
    broker, _, _ = copy
    with opened(broker) as database:
        database.create_function("flipped", 1, flipped)
        changed = database.execute("UPDATE checkpoints SET sealed = flipped(sealed) WHERE part = 1")
        assert changed.rowcount == 1
    assert "checkpoint part 2 of the log" in refusal(broker, "serve", "--port", "0")


def test_a_log_cut_back_to_before_its_checkpoint_stops_the_start(copy):
    broker, old, _ = copy
    with opened(broker) as database:
        number = record_of(broker, old[10])
        database.execute("DELETE FROM records WHERE number >= ?", [number])
    assert f"record {number} of the log is gone" in refusal(broker, "serve", "--port", "0")


def test_a_cursor_exposes_a_rollback_however_the_log_has_grown_since(copy):
    broker, _, new = copy
    with opened(broker) as database:
        database.execute("DELETE FROM records WHERE number > ?", [record_of(broker, new[1])])
    (broker.dir / "log.sqlite-mark").unlink()  # As a host would, to hide the rollback.
    with broker:
        desk = broker.caller("desk", "acme")
        for n in range(5):
            assert "restore undid" in refused_stream(desk, 409, after=new[3])["detail"]
            desk.publish({"again": n})
        assert desk.stream(after=new[1]).data(5) == [{"again": n} for n in range(5)]
