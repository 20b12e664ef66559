"""The lock's logic, on the host's own sockets. tests/gramine shows that it holds in Gramine."""

import sys

import pytest

from pubsub_schemas import vault_lock
from pubsub_schemas.vault_lock import ADDRESSES_FOLDER, VaultInUse, VaultLock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Gramine runs only on Linux")


@pytest.fixture(autouse=True)
def as_under_gramine(monkeypatch):
    monkeypatch.setattr(vault_lock, "under_gramine", lambda: True)


def is_free(folder):
    lock = VaultLock(folder)
    try:
        lock.acquire(wait_s=0)
    except VaultInUse:
        return False
    lock.release()
    return True


def test_a_folder_has_one_holder_at_a_time(tmp_path):
    with VaultLock(tmp_path):
        with pytest.raises(VaultInUse, match=r"another instance is using it \(UDP 127\.\S+:61443"):
            VaultLock(tmp_path).acquire(wait_s=0)
        assert not is_free(tmp_path)
    assert is_free(tmp_path)


def test_each_folder_has_a_lock_of_its_own(tmp_path):
    (other := tmp_path / "other").mkdir()
    with VaultLock(tmp_path):
        assert is_free(other)


def test_it_waits_for_a_holder_that_leaves(tmp_path, monkeypatch):
    holder = VaultLock(tmp_path)
    holder.acquire()
    monkeypatch.setattr(vault_lock.time, "sleep", lambda _: holder.release())
    with VaultLock(tmp_path):
        assert not is_free(tmp_path)


@pytest.mark.parametrize("rival", ["127.1.0.1", "127.99.255.1"])  # Sorted first, and last.
def test_two_that_each_chose_an_address_still_exclude_each_other(tmp_path, rival):
    with VaultLock(tmp_path):
        (tmp_path / ADDRESSES_FOLDER / rival).mkdir()
        assert not is_free(tmp_path)
    assert is_free(tmp_path)  # The one that was refused has kept neither address.


def test_only_loopback_addresses_count(tmp_path):
    for name in (".DS_Store", "0.0.0.0"):
        (tmp_path / ADDRESSES_FOLDER / name).mkdir(parents=True)
    with VaultLock(tmp_path), pytest.raises(VaultInUse, match=r"UDP 127\."):
        VaultLock(tmp_path).acquire(wait_s=0)


def test_outside_gramine_it_does_nothing(tmp_path, monkeypatch):
    monkeypatch.undo()
    with VaultLock(tmp_path):
        assert is_free(tmp_path)
    assert list(tmp_path.iterdir()) == []
