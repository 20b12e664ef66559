"""What the role `publish` allows."""

from __future__ import annotations

from typing import ClassVar

from pubsub_proxy.ingest.ingest import Publish
from pubsub_proxy.service.roles import Role
from pubsub_proxy.state.id_windows import WindowUsage


class Publisher(Role):
    ROLE: ClassVar[str] = "publish"

    def prepare(
        self, to: list[str], idempotency_key: bytes | None = None, id_path: str | None = None
    ) -> Publish:
        """Starts one request. Give its body to the function that this returns.

        There are two steps so that a request can be refused before its body is read.
        """
        if to:  # Naming recipients shares the events, as a policy would.
            self._credential.require("grant")
        return self._broker.ingest.prepare(self._credential, to, idempotency_key, id_path)

    async def id_window(self) -> WindowUsage:
        owner = self._owner
        return await self._read(
            lambda s: WindowUsage(owner.name, len(s.id_windows.of(owner)), s.limits.id_window)
        )
