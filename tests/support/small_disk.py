"""A broker on a real file system that is small enough to fill."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.limits import MIB
from support.broker import Broker, problem

BULK = "x" * 100_000


@contextmanager
def small_disk(mount_point, size_mib):
    """Gives the command that runs another where the disk is, and the disk's path from outside.

    The disk lasts as long as the process that holds its namespace, and so outlives a broker.
    """
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("a small disk needs Linux's mount namespaces")
    mount_point.mkdir(exist_ok=True)
    script = f'mount -t tmpfs -o size={size_mib}m small "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, mount_point]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("a small disk needs Linux's mount namespaces")
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        yield enter, Path(f"/proc/{holder.pid}/root{mount_point}")


@contextmanager
def broker_on_small_disk(folder, size_mib, *flags):
    """Only its log is on that disk, which is at `broker.disk`."""
    Folder(folder / "broker").fill()
    with (
        small_disk(folder / "data", size_mib) as (enter, disk),
        Broker(folder, "--data-dir", folder / "data", *flags, under=enter) as broker,
    ):
        broker.disk = disk
        yield broker


def fill(disk):
    """As another program would, to the last byte. Gives the file that does it."""
    with (
        (filler := disk / "filler").open("ab", buffering=0) as file,
        pytest.raises(OSError, match="No space"),
    ):
        file.writelines(bytes(MIB) for _ in range(1000))
    return filler


def publish_until_full(publisher):
    """Gives the number of events that were stored."""
    for n in range(1000):
        answer = publisher.http.post("/v1/events", json={"n": n, "bulk": BULK})
        if not answer.is_success:
            assert answer.headers["Retry-After"]
            problem(answer, 503, "log_full")
            return n
    raise AssertionError("the disk never filled")
