"""Keeps a second Gramine instance out of a folder that the first is writing.

Gramine implements file locks and Unix sockets itself, so they hold only within one instance. IP
sockets are the host's. The lock is therefore a UDP socket, bound to a loopback address that
belongs to the folder, and never used. The kernel lets one process bind an address, keeps it for a
process that is paused, and frees it when the process ends in any way.

The address is chosen at random by the first instance, and kept as the name of an empty directory.
A file would not do: Gramine takes an encrypted file that another instance is writing for one left
by a crash, and rolls it back as soon as it is opened, or even listed.

Loopback addresses belong to a network namespace, so the lock does not reach into another.
"""

from __future__ import annotations

import errno
import logging
import os
import re
import secrets
import socket
import time
from pathlib import Path

from pubsub_schemas.enclaves import under_gramine
from pubsub_schemas.errors import Invalid

ADDRESSES_FOLDER = ".instance-lock"
# Every version must use the same port. It is above those that Linux gives to outgoing sockets.
PORT = 61443
WAIT_S = 10  # Long enough for an instance that has been told to stop.

_RETRY_S = 0.1
_ADDRESS = re.compile(r"127(\.[0-9]{1,3}){3}")

logger = logging.getLogger(__name__)


class VaultInUse(Invalid):
    code = "vault_in_use"


class VaultLock:
    """Held from `acquire` until `release`, or until the process ends.

    Outside Gramine it does nothing, since file locks work there.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Descriptors, since the garbage collector would close a socket object.
        self._held: list[int] = []

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def acquire(self, wait_s: float = WAIT_S) -> None:
        """Call it before listing the folder, or looking at any file that its owner writes."""
        if not under_gramine():
            return
        deadline_s = time.monotonic() + wait_s
        try:
            for address in self._addresses():
                self._held.append(self._wait_for(address, deadline_s))
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        while self._held:
            os.close(self._held.pop())

    def _addresses(self) -> list[str]:
        """One, unless several instances were the first at the same moment and each chose its own.

        Each lists them after adding its own, so all see the earliest. All are bound in the same
        order, so two instances cannot wait for each other.
        """
        folder = self._folder / ADDRESSES_FOLDER
        folder.mkdir(exist_ok=True)
        if not _addresses_in(folder):
            octets = (str(1 + secrets.randbelow(254)) for _ in range(3))
            (folder / ".".join(["127", *octets])).mkdir(exist_ok=True)
        return _addresses_in(folder)

    def _wait_for(self, address: str, deadline_s: float) -> int:
        if (descriptor := _bind(address)) is None:
            logger.warning("waiting for another instance to leave %s", self._folder)
        while descriptor is None:
            if time.monotonic() >= deadline_s:
                problem = f"another instance is using it (UDP {address}:{PORT} is taken)"
                fix = f"stop that one; if this is a copy of its vault, delete {ADDRESSES_FOLDER}"
                raise VaultInUse(str(self._folder), problem, f"{fix} in the copy")
            time.sleep(_RETRY_S)
            descriptor = _bind(address)
        return descriptor


def _addresses_in(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir() if _ADDRESS.fullmatch(path.name))


def _bind(address: str) -> int | None:
    """The descriptor of a socket with that address, or None if the address is taken."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as lock:
        try:
            lock.bind((address, PORT))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return None
        return lock.detach()
