"""Lets the proxies of a shared log slow each other's publishers.

The ingress limiter holds an org back while its events pile up in this proxy's lane. They can also
pile up on another proxy, which has the subscribers. So that proxy keeps announcing the org, and all
hold it back for as long as it does. Announcements are not stored, and only speed depends on them.
"""

from __future__ import annotations

import asyncio
import hashlib
import time
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NoReturn

from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.cursors import Mark

_PERIOD_S = 0.02
_HOLD_S = 5 * _PERIOD_S  # An announcement lasts this long, in case the next is late or lost.
_ORGS_MAX = 1024


class Congestion:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._until_s: dict[bytes, float] = {}  # By an org's pseudonym.

    def holds_back(self, org: str) -> bool:
        return bool(self._until_s) and self._pseudonym(org) in self._until_s

    async def run(
        self, congested_here: Callable[[], Iterable[str]], on_release: Callable[[], None]
    ) -> NoReturn:
        self._log.store.on_announcement = self._hear
        while True:
            await asyncio.sleep(_PERIOD_S)
            if orgs := list(islice(congested_here(), _ORGS_MAX)):
                await self._log.store.announce(b" ".join(map(self._pseudonym, orgs)))
            now_s, before = time.monotonic(), len(self._until_s)
            self._until_s = {name: s for name, s in self._until_s.items() if s > now_s}
            if len(self._until_s) < before:
                on_release()

    def _hear(self, announcement: bytes) -> None:
        for name in announcement.split(b" ", _ORGS_MAX)[:_ORGS_MAX]:
            if len(self._until_s) < _ORGS_MAX or name in self._until_s:
                self._until_s[name] = time.monotonic() + _HOLD_S

    def _pseudonym(self, org: str) -> bytes:
        """The store is not trusted with the name, so its hash is encrypted as a cursor is."""
        return self._log.cursors.encode(Mark(0, hashlib.sha256(org.encode()).digest())).encode()
