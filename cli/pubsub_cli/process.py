"""Sets up the process of a proxy or matcher: logging, memory, threads and open files."""

from __future__ import annotations

import ctypes
import gc
import resource
import sys
from contextlib import suppress

from pubsub_schemas import logs
from pubsub_schemas.limits import MIB

_OPEN_FILES = (1_048_576, 65_536, 10_240)  # macOS refuses what it calls unlimited.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.
_MALLOC_OPTIONS = {
    # glibc gives each thread a heap of its own, which stays as large as the largest body that the
    # thread has parsed. One heap serves as well, since the GIL lets one thread run at a time.
    _M_ARENA_MAX: 1,
    # A large record is copied several times while every other write waits. If glibc returned those
    # buffers to the kernel in between, page faults would take a third of that time or more.
    _M_MMAP_THRESHOLD: 32 * MIB,
    _M_TRIM_THRESHOLD: 64 * MIB,
}


def prepare_process(json_logs: bool = False) -> None:
    logs.start(json_logs)

    # A collection pauses every stream, for about a millisecond for every 2,000 objects that it
    # walks. So the two young generations are kept small. A full collection walks every subscription
    # and connection, so it comes only after some hundreds of young ones.
    gc.set_threshold(4_000, 1, 750)
    gc.freeze()  # Nor need it walk the modules that have been imported.

    # The event loop gives up the interpreter's lock at every TLS read and write. If a thread is
    # busy, the loop then waits this long to get it back. The default is 5 ms.
    sys.setswitchinterval(0.0005)

    if sys.platform == "linux":
        with suppress(AttributeError, OSError):  # Another C library.
            for option, value in _MALLOC_OPTIONS.items():
                ctypes.CDLL(None).mallopt(option, value)

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, *_OPEN_FILES):
        with suppress(ValueError, OSError):
            if wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return
