"""A broker whose processes the kernel keeps within a little memory and few open files."""

from __future__ import annotations

import sys
from contextlib import contextmanager

import pytest

from support.broker import Broker

MEMORY_MIB = 640
OPEN_FILES = 512


@contextmanager
def capped_broker(folder, *flags, memory_mib=MEMORY_MIB, **settings):
    if sys.platform != "linux":
        pytest.skip("only Linux counts mapped memory against a process's data limit")
    caps = f'ulimit -d {memory_mib * 1024} && ulimit -n {OPEN_FILES} && exec "$@"'
    valued = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    with Broker(folder, *flags, *valued, under=["sh", "-c", caps, "sh"]) as broker:
        yield broker
    assert "MemoryError" not in broker.output
    assert "starting it again" not in broker.output


class Probe:
    """Another org, with a stream open. `check` shows that a flood has not affected it."""

    def __init__(self, broker):
        self._broker = broker
        self._credential = broker.issue("desk", "probe")
        self._caller = broker.caller_with(self._credential)
        self._caller.subscribe([], "all")
        self._stream = self._caller.stream()

    def check(self):
        newcomer = self._broker.caller_with(self._credential)
        assert self._stream.until(newcomer.publish({})["cursor"]) == []
        newcomer.close()
