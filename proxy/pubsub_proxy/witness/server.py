"""The witness's server: a websocket on which each request gets one signed answer."""

from __future__ import annotations

import asyncio
import logging
import socket
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import cast

from websockets.asyncio.server import Server, ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from pubsub_proxy.witness import messages
from pubsub_proxy.witness.allowance import BoundedConnection
from pubsub_proxy.witness.ledger import Ledger
from pubsub_proxy.witness.messages import BadMessage
from pubsub_schemas.errors import Unavailable

_IDLE_S = 30  # A proxy asks every few seconds.
_CLOSE_S = 1

logger = logging.getLogger(__name__)
# The library logs a traceback for each connection that is not a websocket, such as a port scan.
_silent = logging.Logger(__name__, logging.CRITICAL)


class _Connection(BoundedConnection, ServerConnection):
    pass


async def start_server(ledger: Ledger, listener: socket.socket, connections_max: int) -> Server:
    def admit(connection: ServerConnection, _: Request) -> Response | None:
        if len(connection.server.connections) >= connections_max:
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, "Too many connections.\n")
        return None

    return await serve(
        partial(_converse, ledger),
        sock=listener,
        process_request=admit,
        compression=None,
        ping_interval=None,
        close_timeout=_CLOSE_S,
        create_connection=_Connection,
        logger=_silent,
    )


async def _converse(ledger: Ledger, connection: ServerConnection) -> None:
    """A caller that names a log which the keeper has not accepted gets one answer, and no more."""
    with suppress(ConnectionClosed, TimeoutError):
        try:
            while await _answer(ledger, connection):
                pass
        except BadMessage as error:
            await connection.close(CloseCode.POLICY_VIOLATION, f"you {error}")
        except Unavailable as error:
            logger.error("%s", error)
            await connection.close(CloseCode.INTERNAL_ERROR)


async def _answer(ledger: Ledger, connection: ServerConnection) -> bool:
    """The sync blocks the event loop, which has nothing to do but wait for that same disk."""
    async with asyncio.timeout(_IDLE_S):
        request = await connection.recv(decode=False)
        held = ledger.update(*messages.decode_request(request))
        cast(_Connection, connection).begin_exchange()  # The next may follow this answer at once.
        await connection.send(messages.encode_answer(ledger.signer, request, held))
    await asyncio.sleep(0)  # One caller's backlog of requests must not starve the others.
    return held is not None
