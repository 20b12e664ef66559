"""The one place where a caller's role is checked.

Each operation that an adapter can call is a method of a subclass of `Role`, whose constructor
refuses a credential without that role. An adapter is never given the `Backend`, so it has no other
way to read, write or stream.

A role's coroutines run on the event loop, which owns the broker's state. A method that takes a
`Worker` is for that worker's thread: it does its parsing there, and waits for the loop.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import ClassVar, NamedTuple, TypeVar

from pubsub_proxy.identity.authenticator import Authenticator
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.service.broker import Broker
from pubsub_proxy.service.transient import TransientSubscriptions
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import Command
from pubsub_schemas.identity import Owner

T = TypeVar("T")


class Backend(NamedTuple):
    broker: Broker
    authenticator: Authenticator
    scrape: Callable[[], Awaitable[bytes]]  # Returns the metrics, in Prometheus's text format.
    transient: TransientSubscriptions


class Role:
    # It has no default, so a subclass that forgets it cannot be constructed. None: no role needed.
    ROLE: ClassVar[str | None]
    ALLOWS_ANONYMOUS: ClassVar[bool] = False

    def __init__(self, backend: Backend, credential: Credential) -> None:
        if self.ROLE is not None:
            credential.require(self.ROLE, or_anonymous=self.ALLOWS_ANONYMOUS)
        elif not self.ALLOWS_ANONYMOUS:
            credential.require_identity()
        self._backend = backend
        self._broker = backend.broker
        self._credential = credential

    @property
    def _owner(self) -> Owner:
        return self._credential.identity.owner

    async def _read(self, query: Callable[[State], T]) -> T:
        return await self._broker.read(self._credential, query)

    async def _write(self, command: Command[T]) -> T:
        return await self._broker.write(self._credential, command)

    async def _write_unwitnessed(self, command: Command[T]) -> T:
        """For a command that never changes access, so that not even its refusal needs a witness."""
        return await self._broker.write_unwitnessed(self._credential, command)
