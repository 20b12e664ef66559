"""What the role `operator` allows beside matchers: metrics, backups, the log's time and level."""

from __future__ import annotations

from functools import partial

from pubsub_proxy.log.chain import READ_BYTES
from pubsub_proxy.log.store import Gone
from pubsub_proxy.service.checkpoint_pages import PageStart
from pubsub_proxy.service.roles import Role
from pubsub_proxy.state import feature_level, log_time
from pubsub_schemas.errors import NotFound


class Operator(Role):
    """It reads the log only as ciphertext, to back up a store that only this process can open."""

    ROLE = "operator"

    async def metrics(self) -> bytes:
        return await self._backend.scrape()

    async def log_head(self) -> tuple[bytes, int]:
        """The log's id, and the number of its last record."""
        return self._broker.log.keys.log_id, await self._broker.log.store.last()

    async def records(self, first: int) -> list[bytes]:
        try:
            return await self._broker.log.store.read(first, READ_BYTES)
        except Gone:
            fix = "ask for one that is written and not yet trimmed"
            raise NotFound("the log has no such record", fix, code="no_record") from None

    async def checkpoint(self, start: PageStart | None) -> tuple[list[bytes], PageStart | None]:
        return await self._broker.checkpoint_pages.page(start)

    async def rewind_time(self, now_ns: int) -> tuple[int, int]:
        """Sets the log's time back, and returns what it was before and after."""
        return await self._write(partial(log_time.rewind, now_ns))

    async def raise_level(self, level: int) -> tuple[int, int]:
        """Raises the log's feature level, and returns what it was before and after."""
        return await self._write_unwitnessed(partial(feature_level.raise_to, level))
