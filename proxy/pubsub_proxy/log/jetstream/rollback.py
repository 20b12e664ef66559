"""Keeps a running proxy from writing to a log that has gone back, as after a restore.

The expected sequence is not enough. If a restarted proxy writes the shortened log up to the old
length, a record of ours would be accepted on top of another history, and break the chain for good.
"""

from __future__ import annotations

from pubsub_proxy.log.jetstream.stream import NatsStream
from pubsub_proxy.log.store import StoreFailed

_FIX = "if it was restored or lost data, restart every proxy"


class RollbackGuard:
    def __init__(self, records: NatsStream) -> None:
        self.in_doubt = False
        self._records = records
        self._number, self._body = 0, b""  # The latest message that this proxy has built on.

    def note(self, number: int, body: bytes) -> None:
        if number > self._number and not self.in_doubt:
            self._number, self._body = number, body

    async def check(self, known: int, last: int) -> None:
        """`known` existed before the leader was asked, and `last` is its answer."""
        if last < known:
            self.in_doubt = True
            problem = f"the log on NATS ends at record {last}, but had reached {known}"
            raise StoreFailed(problem, _FIX)
        # It may only have been a deposed leader's answer.
        if self.in_doubt and self._number:
            found = await self._records.run(self._number, 1, 1)
            if found and found != [self._body]:
                raise StoreFailed(f"record {self._number} of the log on NATS was replaced", _FIX)
        self.in_doubt = False
