"""Runs Flask in threads, of which each org gets only a share."""

from __future__ import annotations

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from weakref import WeakValueDictionary
from wsgiref.types import WSGIEnvironment

from flask import Flask
from werkzeug.test import run_wsgi_app

from pubsub_proxy.adapters.http.control.call import ENVIRON_KEY, ControlCall
from pubsub_proxy.base.workers import Workers
from pubsub_proxy.net.http.replies import Reply

# A thread waits while its write is committed, so this many control requests can share a commit.
_THREADS = 32
_ORG_THREADS = 12  # So that one org's slow writes cannot delay another's revocation.


class Threads:
    """Overflow: a request waits for a thread. The limit on connections bounds how many wait."""

    def __init__(self, flask: Flask, workers: Workers) -> None:
        self._flask = flask
        self._workers = workers
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="control")
        self._free = asyncio.Semaphore(_THREADS)
        self._shares = WeakValueDictionary[str, asyncio.Semaphore]()

    async def answer(self, call: ControlCall) -> Reply:
        org, loop = call.caller.identity.org, asyncio.get_running_loop()
        share = self._shares.setdefault(org, asyncio.Semaphore(_ORG_THREADS))
        # The thread is reserved first. A worker that waited for one during its slice would keep
        # those that have the threads from getting the slices that they need to finish.
        async with share, self._free, self._workers.start(org, len(call.body)) as call.worker:
            run = partial(call.worker.call, self._run_flask, call)
            # The context tells the route's writes that the wait for witnesses comes afterwards.
            return await loop.run_in_executor(self._pool, copy_context().run, run)

    def _run_flask(self, call: ControlCall) -> Reply:
        parts, status, given = run_wsgi_app(self._flask, _environ_of(call), buffered=True)
        headers = [
            (name.lower().encode("latin-1"), value.encode("latin-1"))
            for name, value in given
            if name.lower() != "content-length"
        ]
        return Reply(int(status[:3]), headers, b"".join(parts), call.error_code)


def _environ_of(call: ControlCall) -> WSGIEnvironment:
    """What Flask needs to pick a route. The route takes the query and the body from the call."""
    http = call.http
    host, port = http.connection.server_address
    headers = {
        "HTTP_" + name.decode("latin-1").upper().replace("-", "_"): value.decode("latin-1")
        for name, value in http.headers.items()
    }
    return {
        **headers,
        ENVIRON_KEY: call,
        # HEAD runs as GET, whose Content-Length it must have. The server leaves out the body.
        "REQUEST_METHOD": "GET" if http.method == "HEAD" else http.method,
        "PATH_INFO": http.path.encode().decode("latin-1"),
        "SERVER_NAME": host,
        "SERVER_PORT": str(port),
        "wsgi.url_scheme": "https",
    }
