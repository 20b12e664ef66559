"""A baseline server that only parses each request body.

It runs on the same web server and TLS settings as the proxy, so its rate is an upper bound on the
proxy's. `measure` starts it as `python -m pubsub_loadgen.broker.bare_app FOLDER`.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path

import orjson
import uvloop

from pubsub_loadgen.broker.connection import HOST, connections
from pubsub_loadgen.broker.deployment import PUBLISHER, client_tls
from pubsub_loadgen.broker.driver import Load, Result, Route, drive
from pubsub_loadgen.broker.server_process import running, temporary_folder
from pubsub_loadgen.broker.usage import Meter
from pubsub_loadgen.workloads import Event
from pubsub_proxy.base.addresses import Address
from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.net.acceptor import PortContext, new_connection_limits
from pubsub_proxy.net.http.replies import ok
from pubsub_proxy.net.http.request import Request
from pubsub_proxy.net.http.server import HttpServer, listen, tls_context
from pubsub_proxy.net.settings import NetSettings

_REPLY = ok({"accepted": 1})


async def measure(events: Sequence[Event], load: Load) -> Result:
    """Starts the app and loads it.

    It parses one JSON value a request, so `load.batch` must be 1.
    """
    with temporary_folder() as folder:
        command = [sys.executable, "-m", __name__, str(folder.path)]
        with running(command, r"Ready on port (\d+)\n", folder) as server:
            tls, meter = client_tls(folder, PUBLISHER), Meter({"server": server.pid})
            async with connections(load.connections, server.port, tls) as opened:
                senders = [connection.publish for connection in opened]
                return await drive(Route(senders, None, [None], meter), events, load)


async def _handle(request: Request) -> None:
    while not request.is_whole:
        await request.wait_for_body()
    orjson.loads(request.body)
    request.respond(_REPLY)


async def _serve(folder: Folder) -> None:
    tls, settings = tls_context(folder.ca, folder.server_certificate([HOST])), NetSettings()
    context = PortContext(tls, settings, new_connection_limits(settings), FairScheduler())
    with listen(Address(HOST, 0)) as listener:
        print(f"Ready on port {listener.getsockname()[1]}", flush=True)
        await HttpServer(_handle, context).serve_until(asyncio.Event(), listener)


if __name__ == "__main__":
    uvloop.run(_serve(Folder(Path(sys.argv[1]))))
