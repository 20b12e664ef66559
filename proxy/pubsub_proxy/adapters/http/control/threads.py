"""Runs Flask in threads, of which each org gets only a share."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

from a2wsgi import WSGIMiddleware
from flask import Flask

from pubsub_proxy.adapters.http.control.call import ControlCall
from pubsub_proxy.base.workers import Workers
from pubsub_proxy.net.http.replies import Reply
from pubsub_proxy.net.http.request import Message, Receive

# A thread waits while its write is committed, so this many control requests can share a commit.
_THREADS = 32
_ORG_THREADS = 12  # So that one org's slow writes cannot delay another's revocation.


class Threads:
    """Overflow: a request waits for a thread. The limit on connections bounds how many wait."""

    def __init__(self, flask: Flask, workers: Workers) -> None:
        self._flask = flask
        self._workers = workers
        self._asgi: Any = WSGIMiddleware(self._wsgi, workers=_THREADS)
        self._free = asyncio.Semaphore(_THREADS)
        self._shares = WeakValueDictionary[str, asyncio.Semaphore]()

    async def answer(self, call: ControlCall, receive: Receive) -> Reply:
        messages: list[Message] = []

        async def collect(message: Message) -> None:
            messages.append(message)

        # HEAD runs as GET, whose Content-Length it must have. uvicorn then leaves out the body.
        method = "GET" if call.scope["method"] == "HEAD" else call.scope["method"]
        org = call.caller.identity.org
        share = self._shares.setdefault(org, asyncio.Semaphore(_ORG_THREADS))
        # The thread is reserved first. A worker that waited for one during its slice would keep
        # those that have the threads from getting the slices that they need to finish.
        async with share, self._free, self._workers.start(org, len(call.body)) as call.worker:
            await self._asgi({**call.scope, "method": method, "call": call}, receive, collect)
        start, *parts = messages
        kept = [header for header in start["headers"] if header[0] != b"content-length"]
        return Reply(
            start["status"], kept, b"".join(part["body"] for part in parts), call.error_code
        )

    def _wsgi(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        call: ControlCall = environ["asgi.scope"]["call"]
        return call.worker.call(self._flask, environ, start_response)
