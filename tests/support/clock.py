"""A wall clock that a test can move, for the Python processes that it starts.

    clock = Clock(tmp_path)
    with Broker(tmp_path, env=clock.env) as broker:
        with clock.shifted(60 * DAY_S):
            ...
    run_command("doctor", **clock.env)

It shifts `time.time` and `time.time_ns`. The monotonic clock, `datetime.now`, OpenSSL and the
test's own process keep the true time.
"""

import struct
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from pubsub_proxy.state.clock import SteadyClock

DAY_S = 86400
YEAR_S = 365 * DAY_S

_OFFSET = struct.Struct("q")  # Nanoseconds.

# Python imports `sitecustomize` before any other code, so `from time import time` is covered too.
_SITECUSTOMIZE = """\
import mmap, os, struct, time

with open(os.path.join(os.path.dirname(__file__), "offset"), "rb") as file:
    offset = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
true_time_ns = time.time_ns
time.time_ns = lambda: true_time_ns() + struct.unpack_from("q", offset)[0]
time.time = lambda: time.time_ns() / 1e9
"""


class Clock:
    def __init__(self, folder: Path):
        home = folder / "clock"
        home.mkdir()
        (home / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        self._offset = home / "offset"
        self._offset.write_bytes(_OFFSET.pack(0))
        self.offset_s = 0
        self.env = {"PYTHONPATH": str(home)}

    def set(self, offset_s):
        """Running processes see it at once. A negative offset puts their clock behind."""
        self.offset_s = offset_s
        with self._offset.open("r+b") as file:  # In place, since they have the file mapped.
            file.write(_OFFSET.pack(round(offset_s * 1e9)))

    @contextmanager
    def shifted(self, offset_s):
        self.set(offset_s)
        try:
            yield
        finally:
            self.set(0)


def following(read_ns):
    """A proxy's clock that believes whatever `read_ns` says, for a `LogWriter` in this process."""
    readings = chain([(0, 0)], ((0, read_ns()) for _ in count()))
    return SteadyClock(readings.__next__, settle_s=0)
