"""Decides which connection to evict when there are more than `max_connections`.

A connection is unauthenticated until its first valid credential or stream. The two kinds have
separate limits, so a flood of unauthenticated connections cannot evict an authenticated one, and a
new client always gets the chance to authenticate. The limit on unauthenticated ones is low, because
each holds buffers for TLS and for its request before anyone can be charged for them.
"""

from __future__ import annotations

from collections import Counter
from typing import Protocol

from pubsub_schemas.errors import Unavailable

_UNAUTHENTICATED_MIN = 256  # Enough for the handshakes that are under way at once.


class Evictable(Protocol):
    """What the limits need of a `Connection`."""

    waiting_since_s: float | None
    """Since when the proxy has waited for the client. None during a response or a stream."""

    def evict(self) -> None: ...


class _OrgConnections:
    def __init__(self) -> None:
        self.members: dict[Evictable, None] = {}  # Oldest first.
        # The idle ones, longest idle last. The list is rebuilt only when it runs out, so that
        # requests need not keep it in order. Stale entries are skipped.
        self._idle: list[tuple[float, Evictable]] = []

    def longest_idle(self) -> Evictable | None:
        while self._idle or self._list_idle():
            since_s, connection = self._idle.pop()
            if connection in self.members and connection.waiting_since_s == since_s:
                return connection
        return None

    def _list_idle(self) -> bool:
        idle = ((s, c) for c in self.members if (s := c.waiting_since_s) is not None)
        self._idle = sorted(idle, key=lambda pair: pair[0], reverse=True)
        return bool(self._idle)


class ConnectionLimits:
    """Overflow: a connection of the same kind as the new one is evicted.

    Among unauthenticated connections, that is the oldest from the address that has the most, so a
    flood from one address displaces only itself. Authenticated ones are shared between orgs. The
    org that has the most gives up its longest idle one, or else its oldest. An org that would then
    have the most can only replace an idle one of its own, and otherwise gets 503.
    """

    def __init__(self, count: int) -> None:
        self._unauthenticated_max = max(1, min(count // 2, max(count // 10, _UNAUTHENTICATED_MIN)))
        self._authenticated_max = max(1, count - self._unauthenticated_max)
        self._unauthenticated: dict[Evictable, str] = {}  # With their addresses, oldest first.
        self._count_by_address = Counter[str]()
        self._authenticated: dict[Evictable, str] = {}  # With their orgs.
        self._by_org: dict[str, _OrgConnections] = {}
        self.shed_count = 0

    @property
    def open_count(self) -> int:
        return len(self._unauthenticated) + len(self._authenticated)

    def add(self, connection: Evictable, address: str) -> None:
        if len(self._unauthenticated) >= self._unauthenticated_max:
            counts, most = self._count_by_address, max(self._count_by_address.values())
            self._evict(next(c for c, at in self._unauthenticated.items() if counts[at] == most))
        self._unauthenticated[connection] = address
        self._count_by_address[address] += 1

    def admit(self, connection: Evictable, org: str) -> None:
        if connection not in self._unauthenticated:  # It is authenticated already, or has closed.
            return
        if len(self._authenticated) >= self._authenticated_max:
            self._evict(self._displaced_by(org))
        self.remove(connection)
        self._authenticated[connection] = org
        self._by_org.setdefault(org, _OrgConnections()).members[connection] = None

    def remove(self, connection: Evictable) -> None:
        if (org := self._authenticated.pop(connection, None)) is not None:
            del self._by_org[org].members[connection]
            if not self._by_org[org].members:
                del self._by_org[org]
        if (address := self._unauthenticated.pop(connection, None)) is not None:
            self._count_by_address[address] -= 1
            if not self._count_by_address[address]:
                del self._count_by_address[address]

    def _evict(self, connection: Evictable) -> None:
        self.shed_count += 1
        self.remove(connection)
        connection.evict()

    def _displaced_by(self, org: str) -> Evictable:
        own = self._by_org.get(org) or _OrgConnections()
        largest = max(self._by_org.values(), key=lambda each: len(each.members))
        if len(largest.members) > len(own.members) + 1:
            return largest.longest_idle() or next(iter(largest.members))
        larger = (each for each in self._by_org.values() if len(each.members) > len(own.members))
        for each in (own, *larger):
            if idle := each.longest_idle():
                return idle
        problem = "the broker has no room for another connection, and your org has its share"
        raise Unavailable(problem, "close one, or try again", code="too_many_connections")
