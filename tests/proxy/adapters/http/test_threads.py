import asyncio
from types import SimpleNamespace

from flask import Flask

from pubsub_proxy.adapters.http.control.call import ControlCall, current_call
from pubsub_proxy.adapters.http.control.threads import Threads
from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.base.workers import Workers
from pubsub_schemas.identity import Identity
from support.broker import WAIT_S
from support.stores import asynchronous

CONNECTION = SimpleNamespace(server_address=("localhost", 443))
GET = SimpleNamespace(method="GET", path="/", headers={}, connection=CONNECTION)


@asynchronous
async def test_more_waiting_requests_than_threads_all_finish():
    app, waiting, may_finish = Flask(__name__), [], asyncio.Event()

    @app.get("/")
    def route():
        waiting.append(1)
        current_call().wait(may_finish.wait())
        return "done"

    scheduler = FairScheduler()
    scheduler.is_contended = lambda: True
    threads = Threads(app, Workers(scheduler))
    callers = (SimpleNamespace(identity=Identity(f"org{n}", "app")) for n in range(40))
    answers = asyncio.gather(*(threads.answer(ControlCall(c, None, GET, b"")) for c in callers))
    async with asyncio.timeout(WAIT_S):
        while len(waiting) < 32:  # noqa: ASYNC110 (nothing announces it)
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        may_finish.set()
        assert [reply.body for reply in await answers] == [b"done"] * 40
