"""A connection to one witness."""

from __future__ import annotations

import asyncio
from typing import cast

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException
from websockets.protocol import State

from pubsub_proxy.witness import messages
from pubsub_proxy.witness.allowance import BoundedConnection
from pubsub_proxy.witness.messages import BadMessage, Voucher
from pubsub_proxy.witness.settings import Witness


class NoAnswer(Exception):
    """Its text follows the witness's URL in a sentence, and quotes nothing that it sent."""


class UnknownLog(NoAnswer):
    """The witness's keeper has not accepted this log."""


class _Connection(BoundedConnection, ClientConnection):
    pass


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception | str:
        """Follows no redirect, or a witness could point the proxy at any address."""
        return exc


class Link:
    """It connects when it is used, and takes one request at a time."""

    def __init__(self, witness: Witness, log_key: bytes) -> None:
        self.witness = witness
        self._log_key = log_key
        self._connection: _Connection | None = None

    async def ask(self, deadline_s: float, offer: Voucher | None = None) -> Voucher:
        """What the witness holds, after it has taken or refused the offer. Raises NoAnswer.

        The deadline is on the event loop's clock.
        """
        request = messages.encode_request(self._log_key, offer)
        try:
            async with asyncio.timeout_at(deadline_s):
                answer = await self._exchange(request)
            held = messages.decode_answer(answer, request, self.witness.key)
        except (OSError, WebSocketException, BadMessage) as error:
            self.close()  # A late answer must not be taken for that to the next request.
            raise NoAnswer(_describe(error)) from None
        if held is None:
            self.close()
            raise UnknownLog("does not know this log")
        return held

    def close(self) -> None:
        if self._connection is not None:
            self._connection.transport.abort()
        self._connection = None

    async def _exchange(self, request: bytes) -> bytes:
        if self._connection is None or self._connection.state is not State.OPEN:
            self.close()
            opened = await _Connect(
                self.witness.url,
                proxy=None,
                compression=None,
                open_timeout=None,
                ping_interval=None,
                create_connection=_Connection,
            )
            self._connection = cast(_Connection, opened)
        self._connection.begin_exchange()
        await self._connection.send(request)
        return await self._connection.recv(decode=False)


def _describe(error: Exception) -> str:
    if isinstance(error, BadMessage):
        return str(error)
    if isinstance(error, TimeoutError):
        return "does not answer in time"
    return f"is out of reach ({type(error).__name__})"
