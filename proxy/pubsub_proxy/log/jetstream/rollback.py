"""Keeps a running proxy from writing to a log that has gone back, as after a restore.

JetStream's check of the expected sequence is not enough. If a restarted proxy writes the shortened
log up to its old length, this proxy's next record would be accepted on top of a different history,
and break the hash chain for good.
"""

from __future__ import annotations

from pubsub_proxy.log.jetstream.stream import NatsStream
from pubsub_proxy.log.store import StoreFailed

_FIX = "if it was restored or lost data, restart every proxy"


class RollbackGuard:
    def __init__(self, records: NatsStream) -> None:
        self.in_doubt = False  # The log has seemed shorter than before; `check` before appending.
        self._records = records
        self._number, self._body = 0, b""  # The latest message that this proxy read or wrote.

    def note(self, number: int, body: bytes) -> None:
        if number > self._number and not self.in_doubt:
            self._number, self._body = number, body

    async def check(self, known: int, last: int) -> None:
        """`last` is the leader's last record; `known` is one that existed before it was asked."""
        if last < known:
            self.in_doubt = True
            problem = f"the log on NATS ends at record {last}, but had reached {known}"
            raise StoreFailed(problem, _FIX)
        # The log is long enough again. The short answer may have been a deposed leader's, so go on
        # if the latest message that this proxy knows is unchanged.
        if self.in_doubt and self._number:
            found = await self._records.run(self._number, 1, 1)
            if found and found != [self._body]:
                raise StoreFailed(f"record {self._number} of the log on NATS was replaced", _FIX)
        self.in_doubt = False
