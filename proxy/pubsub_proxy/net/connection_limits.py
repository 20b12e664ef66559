"""Decides which connections stay, when there are more than `max_connections`.

A connection starts as a stranger, and becomes a member with its first valid credential or stream.
The two kinds have separate seats, so no flood of strangers can put a member out, and a newcomer can
always be heard. Strangers have few, because uvloop gives every TLS connection a buffer of 256 KiB
from the moment that it is accepted.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Protocol

from pubsub_schemas.errors import Unavailable

_STRANGERS_MIN = 256  # Enough for the handshakes that are under way at once.


class Guest(Protocol):
    abort: Callable[[], None]
    waiting_since_s: float | None
    """Since when it has been the client's turn. None during an answer or a stream."""


class ConnectionLimits:
    """Overflow: the guest of that kind who has kept us waiting longest is put out.

    Among strangers that is from the address that has the most, so a flood from one place displaces
    only itself. If every member is being served, a new one gets 503.
    """

    def __init__(self, count: int) -> None:
        self._strangers_max = max(1, min(count // 2, max(count // 10, _STRANGERS_MIN)))
        self._members_max = max(1, count - self._strangers_max)
        self._strangers: dict[Guest, str] = {}  # With their addresses, oldest first.
        self._crowds = Counter[str]()
        self._members: set[Guest] = set()
        # Sorted only when it runs out, so that requests need not keep it in order.
        self._idle: list[tuple[float, Guest]] = []
        self.shed_count = 0

    @property
    def open_count(self) -> int:
        return len(self._strangers) + len(self._members)

    def arrive(self, guest: Guest, address: str) -> None:
        if len(self._strangers) >= self._strangers_max:
            most = max(self._crowds.values())
            self._put_out(next(g for g, at in self._strangers.items() if self._crowds[at] == most))
        self._strangers[guest] = address
        self._crowds[address] += 1

    def admit(self, guest: Guest) -> None:
        if guest not in self._strangers:  # It is a member, or has gone.
            return
        if len(self._members) >= self._members_max:
            self._put_out(self._longest_idle())
        self.leave(guest)
        self._members.add(guest)

    def leave(self, guest: Guest) -> None:
        self._members.discard(guest)
        if (address := self._strangers.pop(guest, None)) is not None:
            self._crowds[address] -= 1
            if not self._crowds[address]:
                del self._crowds[address]

    def _put_out(self, guest: Guest) -> None:
        self.shed_count += 1
        self.leave(guest)
        guest.abort()

    def _longest_idle(self) -> Guest:
        while self._idle or self._list_idle():
            since_s, guest = self._idle.pop()
            if guest in self._members and guest.waiting_since_s == since_s:
                return guest
        problem, fix = "the broker has no room for another connection", "try again"
        raise Unavailable(problem, fix, code="too_many_connections")

    def _list_idle(self) -> bool:
        idle = ((s, guest) for guest in self._members if (s := guest.waiting_since_s) is not None)
        self._idle = sorted(idle, key=lambda pair: pair[0], reverse=True)
        return bool(self._idle)
