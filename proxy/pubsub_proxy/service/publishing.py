"""What the role `publish` allows."""

from __future__ import annotations

from typing import ClassVar

from pubsub_proxy.ingest.ingest import Publish
from pubsub_proxy.service.roles import Role


class Publisher(Role):
    ROLE: ClassVar[str] = "publish"

    def prepare(self, to: list[str], idempotency_key: bytes | None = None) -> Publish:
        """Starts one request. Give its body to the function that this returns.

        There are two steps so that a request can be refused before its body is read.
        """
        if to:  # Naming recipients shares the events, as a policy would.
            self._credential.require("grant")
        return self._broker.ingest.prepare(self._credential, to, idempotency_key)
