"""A log that has lost its end must not start as if it were whole: that undoes revocations."""

import shutil

import pytest

from support.broker import Broker
from support.in_process import run


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """The folder of a broker that was killed just after it deleted a policy."""
    with Broker(tmp_path_factory.mktemp("killed")) as broker:
        desk = broker.caller("desk", "acme")
        desk.grant("p", group="*")
        desk.publish({})
        desk.ok("DELETE", "/v1/policies/p")
        broker.kill()
    return broker.dir


@pytest.fixture
def copy(killed, tmp_path):
    return shutil.copytree(killed, tmp_path / "broker")


def flip_a_bit_in_the_wal(folder):
    content = bytearray((wal := folder / "log.sqlite-wal").read_bytes())
    content[-100] ^= 1
    wal.write_bytes(content)


def delete_the_wal(folder):
    (folder / "log.sqlite-wal").unlink()


def empty_the_file(folder):
    (folder / "log.sqlite").write_bytes(b"")


def delete_the_file(folder):
    (folder / "log.sqlite").unlink()


@pytest.mark.parametrize(
    "loss", [flip_a_bit_in_the_wal, delete_the_wal, empty_the_file, delete_the_file]
)
def test_it_stops_every_start(copy, loss):
    loss(copy)
    for _ in range(2):
        with pytest.raises(AssertionError, match="is gone, though the log had reached record 3"):
            Broker(copy.parent).start()


@pytest.mark.parametrize("command", [["log", "verify"], ["backup", "backup"]], ids=" ".join)
def test_it_is_not_verified_or_backed_up(copy, command, monkeypatch):
    monkeypatch.chdir(copy.parent)
    flip_a_bit_in_the_wal(copy)
    result = run(*command, "--dir", copy)
    assert (result.status, "record 3 of the log is gone" in result.stderr) == (1, True)


def test_the_operator_can_accept_the_loss(copy):
    flip_a_bit_in_the_wal(copy)
    (copy / "log.sqlite-mark").unlink()
    with Broker(copy.parent) as broker:
        assert broker.caller("desk", "acme").ok("GET", "/v1/policies/p")


def test_an_empty_file_without_a_mark_is_refused_and_its_wal_is_kept(copy):
    empty_the_file(copy)
    (copy / "log.sqlite-mark").unlink()
    with pytest.raises(AssertionError, match=r"log\.sqlite is empty"):
        Broker(copy.parent).start()
    assert (copy / "log.sqlite-wal").stat().st_size


def test_a_mark_that_a_power_cut_tore_stops_nothing(copy):
    (mark := copy / "log.sqlite-mark").write_bytes(mark.read_bytes()[:9] + b"\xff" * 12)
    with Broker(copy.parent) as broker:
        assert broker.caller("desk", "acme").ok("GET", "/v1/policies")["items"] == []
    assert "cannot tell if the log has lost its end" in broker.output


def test_a_restore_into_the_same_folder_needs_only_the_database_moved_away(copy, tmp_path):
    assert run("backup", tmp_path / "backup", "--dir", copy).status == 0
    with Broker(copy.parent) as broker:
        broker.caller("desk", "acme").publish({})
    (copy / "log.sqlite").unlink()
    assert run("restore", tmp_path / "backup", "--dir", copy).status == 0
    with Broker(copy.parent) as broker:
        assert broker.caller("desk", "acme").ok("GET", "/v1/policies")["items"] == []
