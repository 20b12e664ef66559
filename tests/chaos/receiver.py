"""Receives one webhook, from whichever proxy has it, and now and then fails a request.

Each of the broker's connections goes into the history as a stream's would. It owes all that follows
the last frame which the receiver has acknowledged, and may repeat what came before.
"""

from __future__ import annotations

import asyncio
import ssl
from contextlib import suppress
from math import inf

import orjson
from standardwebhooks import Webhook, WebhookVerificationError

from chaos.history import Connection, Frame
from chaos.reader import read_delivery

FLAGS = "--webhook-hosts", "127.0.0.1", "--max-webhook-pause-s", 1, "--webhook-timeout-s", 5

_FAILURE_CHANCE = 0.05
_PUT_PAUSE_S = 4


class Receiver:
    def __init__(self, harness, name, stream):
        self.name, self.stream, self._harness = name, stream, harness
        self._random = harness.random(name)
        self._secret = asyncio.Future()
        self._failed_s = -inf
        self._writers = set()
        self.reached = 0
        self.hurries = False  # It stops failing, so that the run need not wait for it.

    async def run(self):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self._harness.folder.server_certificate(["127.0.0.1"]))
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls)
        try:
            await self._keep_putting(server.sockets[0].getsockname()[1])
        finally:
            server.close()
            for writer in self._writers:
                writer.transport.abort()

    async def _keep_putting(self, port):
        """As an owner does whose tokens are short-lived."""
        harness, (identity, subscription, *_) = self._harness, self.stream
        document = {"url": f"https://127.0.0.1:{port}/", "subscription": subscription}
        document["ca"] = harness.folder.ca.read_text()
        while True:
            proxy, path = self._random.choice(harness.proxies), f"/v1/webhooks/{self.name}"
            answer, _ = await harness.retry_until_answered(
                identity, proxy, "PUT", path, json=document
            )
            if not answer.is_success:
                harness.report("wrong_answer", f"PUT {path} got {answer.text}")
            elif not self._secret.done():
                self._secret.set_result(answer.json()["secret"])
            await asyncio.sleep(self._harness.paced(self._random.uniform(0, 2 * _PUT_PAUSE_S)))

    async def _serve(self, reader, writer):
        self._writers.add(writer)
        # A proxy that connects after a failure has matched its first frame after that failure.
        connection, written_after_s = None, self._failed_s
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while frame := await self._read(reader, written_after_s):
                connection = connection or self._begin(frame)
                connection.frames.append(frame)
                await asyncio.sleep(0 if self.hurries else self._random.uniform(0, 0.05))
                written_after_s = self._harness.now()
                if not self.hurries and self._random.random() < _FAILURE_CHANCE:
                    self._failed_s = written_after_s
                    writer.write(self._random.choice([b"HTTP/1.1 503 No\r\n\r\n", b""]))
                    break
                self.reached = max(self.reached, frame.position)
                writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        self._writers.remove(writer)
        writer.transport.abort()

    async def _read(self, reader, written_after_s):
        harness = self._harness
        _, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        body = await reader.readexactly(int(headers["content-length"]))
        try:
            Webhook(await asyncio.shield(self._secret)).verify(body, headers, json_parse=False)
        except WebhookVerificationError as error:
            return harness.report("wrong_answer", f"{self.name} got a request with: {error}")
        document = orjson.loads(body)
        kind = f"gap:{document['reason']}" if document["type"] == "gap" else document["type"]
        events = document.get("events", [])
        deliveries = tuple(read_delivery(each, harness.position(each["cursor"])) for each in events)
        position = harness.position(document["cursor"])
        return Frame(kind, position, harness.now(), len(body), deliveries, written_after_s)

    def _begin(self, frame):
        """The broker may have passed over an event at any time, so it counts as opened at 0."""
        first = frame.deliveries[0].position if frame.deliveries else frame.position
        connection = Connection(
            self.name, self.stream, "any proxy", min(self.reached, first - 1), 0
        )
        self._harness.history.connections.append(connection)
        return connection
