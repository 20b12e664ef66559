import asyncio
import json

import pytest

from pubsub_loadgen.broker.driver import Load, Route, drive
from pubsub_loadgen.broker.errors import WrongDelivery, run
from pubsub_loadgen.broker.usage import Meter

pytestmark = pytest.mark.processes


class Pipe:
    """Acknowledges at once, and delivers one request's events a millisecond."""

    def __init__(self, lose=None, stall_s=0):
        self.requests = self.most_waiting = 0
        self._lose, self._stall_s = lose, stall_s
        self._waiting = asyncio.Queue()

    def drive(self, load):
        route = Route([self._send] * load.connections, self._receive, [[]], Meter({}))
        return run(drive(route, [{"n": 1}], load))

    async def _send(self, body):
        self.requests += 1
        if self.requests != self._lose:
            self._waiting.put_nowait([(json.loads(line)["seq"], []) for line in body.splitlines()])
        self.most_waiting = max(self.most_waiting, self._waiting.qsize())
        await asyncio.sleep(self._stall_s if self.requests == 1 else 0)

    async def _receive(self):
        await asyncio.sleep(0.001)
        return await self._waiting.get()


def test_flat_out_holds_the_backlog_to_its_bound():
    pipe, load = Pipe(), Load(batch=500, connections=2, seconds=0.3, warm_up_s=0)
    assert pipe.drive(load).events_per_s > 0
    assert pipe.most_waiting <= load.backlog + 1  # The last request is sent regardless.


def test_requests_that_a_stall_holds_up_are_still_sent_and_timed_from_when_they_were_due():
    load = Load(batch=1, connections=1, seconds=0.195, warm_up_s=0, rate=100)
    latency = Pipe(stall_s=0.4).drive(load).latency
    assert latency.samples == 20
    assert latency.p50_ms > 200  # A slower machine only raises it.


def test_a_lost_request_fails_the_run():
    with pytest.raises(WrongDelivery, match="request 3 never arrived"):
        Pipe(lose=3).drive(Load(batch=1, connections=1, seconds=0.1, warm_up_s=0, rate=100))
