"""A baseline ASGI app that only parses each request body.

It runs on the same web server and TLS settings as the proxy, so its rate is an upper bound on the
proxy's. `measure` starts it as `python -m pubsub_loadgen.broker.bare_app FOLDER`.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import orjson
import uvicorn

from pubsub_loadgen.broker.connection import HOST, connections
from pubsub_loadgen.broker.deployment import PUBLISHER, client_tls
from pubsub_loadgen.broker.driver import Load, Result, Route, drive
from pubsub_loadgen.broker.server_process import running, temporary_folder
from pubsub_loadgen.broker.usage import Meter
from pubsub_loadgen.workloads import Event
from pubsub_proxy.app.settings import Settings
from pubsub_proxy.base.addresses import Address
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.net.http.protocol import HttpProtocol
from pubsub_proxy.net.http.request import Receive, Scope, Send
from pubsub_proxy.net.http.server import listen, tls_context

_RESPONSE = b'{"accepted":1}'
_HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(_RESPONSE))]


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


async def _app(scope: Scope, receive: Receive, send: Send) -> None:
    body, more = b"", True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            return
        body, more = body + message["body"], message["more_body"]
    orjson.loads(body)
    await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
    await send({"type": "http.response.body", "body": _RESPONSE})


def _serve(folder: Folder) -> None:
    tls = tls_context(folder.ca, folder.server_certificate([HOST]))
    config = uvicorn.Config(
        _app,
        loop="uvloop",
        http=HttpProtocol,
        timeout_keep_alive=Settings.request_timeout_s,
        lifespan="off",
        ssl_context_factory=lambda *_: tls,
        proxy_headers=False,
        server_header=False,
        log_level="error",
        access_log=False,
    )
    with listen(Address(HOST, 0)) as listener:
        print(f"Ready on port {listener.getsockname()[1]}", flush=True)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    _serve(Folder(Path(sys.argv[1])))
