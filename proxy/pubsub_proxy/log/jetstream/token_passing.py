"""Passes the writer token between proxies, in core NATS messages. `writer_token` has the rules.

Proxies take turns to append by this token, so that they seldom race for a record. It is advisory:
only speed and fairness depend on it. A notice is `want WRITER LOSSES` or `give WRITER LAST`. LOSSES
counts the races that the writer has lately lost. LAST is the highest record number that the sender
has heard of, so that a notice which a later record has overtaken can be ignored.
"""

from __future__ import annotations

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from pubsub_proxy.base.waiting import wait_at_most
from pubsub_proxy.log.jetstream.tail import Tail
from pubsub_proxy.log.jetstream.writer_token import SILENCE_S, WriterToken

_REPEAT_S = SILENCE_S / 4
_WAIT_S_MAX = 5  # If no record is appended for this long, even a live holder loses the token.
_WRITER = re.compile(r"[0-9a-f]{16}")
_NOTICE = re.compile(rb"(want|give) ([0-9a-f]{16}) (\d{1,20})")


class TokenPassing:
    def __init__(self, tail: Tail, send: Callable[[bytes], Awaitable[None]]) -> None:
        self._tail = tail
        self._send = send
        self._token = WriterToken(secrets.token_hex(8))
        self._taking = 0  # Calls of `_take` that are under way.
        self._holding = 0  # Blocks of `held` that are under way.
        self._named_by = 0  # The latest record that named a successor.
        self._shown_s = 0.0  # When the others last heard that this writer has the token.
        self._granted = asyncio.Event()
        self._changed = asyncio.Event()  # Wakes `run`.

    @property
    def successor(self) -> str:
        return self._token.successor

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """The token goes to the next writer with the block's record, or else when it ends."""
        await self._take()
        self._holding += 1
        try:
            yield
        finally:
            self._holding -= 1
            self._wake()

    def on_outcome(self, *, won: bool) -> None:
        self._token.on_outcome(won)

    def on_record(self, number: int, successor: str) -> None:
        """Each record names the next holder, and counts only once.

        A writer hears of its own record by the ack and again by the republished copy, and may have
        passed the token on in between.
        """
        if number > self._named_by and _WRITER.fullmatch(successor):
            self._named_by = number
            self._on_given(successor)

    def on_notice(self, body: bytes) -> None:
        if not (notice := _NOTICE.fullmatch(body)):
            return
        if notice[1] == b"want":
            self._token.on_wanted(notice[2].decode(), int(notice[3]))
            self._wake()
        elif (last := int(notice[3])) >= self._tail.heard:
            self._named_by = max(self._named_by, min(last, self._tail.heard + 1))
            self._on_given(notice[2].decode())

    async def run(self) -> None:
        """While others wait for the token, passes it on, or tells them that it is still in use."""
        token = self._token
        while True:
            self._changed.clear()
            if not (token.mine and token.contested) or self._taking:
                await self._changed.wait()
            elif self._holding:
                if time.monotonic() >= self._shown_s + _REPEAT_S:
                    await self._give(token.me)
                await wait_at_most(_REPEAT_S, self._changed)
            else:
                await self._give(token.successor)

    async def _take(self) -> None:
        """Waits for the token behind other writers, or takes it from a holder that is silent."""
        token, heard, moved_s = self._token, self._tail.heard, time.monotonic()
        self._taking += 1
        try:
            if token.mine and token.contested:
                await self._give(token.successor)
            asked_s = -_REPEAT_S
            while wait_s := token.wait_s(now_s := time.monotonic()):
                if heard < self._tail.heard:
                    heard, moved_s = self._tail.heard, now_s
                elif now_s > moved_s + _WAIT_S_MAX:
                    break
                self._granted.clear()
                if now_s >= asked_s + _REPEAT_S:
                    asked_s = now_s
                    await self._notify(f"want {token.me} {token.losses}")
                await wait_at_most(min(wait_s, _REPEAT_S), self._granted)
            if not token.mine:
                await self._give(token.me)
        finally:
            self._taking -= 1
            self._wake()

    def _wake(self) -> None:
        if self._token.contested:
            self._changed.set()

    def _on_given(self, writer: str) -> None:
        self._token.on_given(writer, time.monotonic())
        if self._token.mine:
            self._shown_s = time.monotonic()
            self._granted.set()
            self._wake()

    async def _give(self, writer: str) -> None:
        self._on_given(writer)
        await self._notify(f"give {writer} {self._tail.heard}")

    async def _notify(self, notice: str) -> None:
        with suppress(ConnectionError):
            await self._send(notice.encode())
