"""Has PyPy compile the code for a small batch while the matcher is idle.

PyPy compiles code only after it has run thousands of times. At tens of events a second that takes
many minutes, during which a batch takes several times as long, and then each compilation delays an
event. So for a short while, each small batch is matched again in the idle time after it, with the
JIT's thresholds lowered. Real batches are used because compiled code is specific to the types and
branches that it has seen.
"""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable, Mapping

# A matcher that gets fewer small batches than this never pays for the warm-up.
BATCHES_BEFORE = 30
BATCHES = 60
REPEATS = 10  # Of each batch, unless a request arrives first.
# The proxy may need this core to deliver the answer, and a busy one sends its next request sooner.
IDLE_MS = 2

# The usual thresholds are restored afterwards, as these would also compile code that is seldom run.
_EAGER = {"threshold": 25, "function_threshold": 25, "trace_eagerness": 25}


class WarmUp:
    """The progress of one process, all of whose connections share its compiled code."""

    def __init__(self, set_eager: Callable[[bool], None]) -> None:
        self._set_eager = set_eager
        self._is_eager = False
        self._batches = 0
        self._lock = threading.Lock()  # Each proxy's connection has its own threads.

    def repeats(self, is_small: bool) -> int:
        """Counts an answered batch, and returns how many times it should be matched again."""
        with self._lock:
            if self._batches > BATCHES_BEFORE + BATCHES:
                return 0
            if is_small or self._batches > BATCHES_BEFORE:
                self._batches += 1
            if self._batches <= BATCHES_BEFORE:
                return 0
            is_warming = self._is_eager = self._batches <= BATCHES_BEFORE + BATCHES
            self._set_eager(is_warming)
        return REPEATS if is_small and is_warming else 0

    def suspend(self) -> None:
        """Call it when requests queue up. It restores the thresholds until the next idle time.

        A busy matcher may have no idle time for minutes. With low thresholds it would spend most
        of those in the compiler, and so stay busy.
        """
        if self._is_eager:
            with self._lock:
                self._is_eager = False
                self._set_eager(False)


def for_this_process() -> WarmUp | None:
    """Returns None if the interpreter has no JIT."""
    if "pypyjit" not in sys.builtin_module_names:
        return None
    jit = importlib.import_module("pypyjit")
    usual: Mapping[str, int] = {name: jit.defaults[name] for name in _EAGER}
    return WarmUp(lambda is_eager: jit.set_param(**(_EAGER if is_eager else usual)))
