"""A noisy neighbour: an org that tries to use as much matcher time as it can.

It subscribes with many `contains` filters, and publishes events of the largest size to itself.
"""

from __future__ import annotations

import asyncio
import itertools
import ssl
import string
from random import Random
from time import perf_counter

import orjson
from websockets.exceptions import ConnectionClosed, InvalidStatus

from pubsub_loadgen.broker.connection import connections
from pubsub_loadgen.broker.deployment import Deployment, client_tls, open_stream, subscribe
from pubsub_loadgen.broker.driver import sleep_until
from pubsub_loadgen.broker.errors import RunFailed, WrongDelivery
from pubsub_loadgen.broker.request_source import SEQ
from pubsub_loadgen.workloads import Filter
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import KIB

EVENTS_PER_S = 20

_TEXT_BYTES = 512 * KIB - 64
_ENDING = "the-end"
_OVER_BUDGET, _TOO_MANY_REQUESTS = 4429, 429
_RETRY_S = 0.1  # A noisy neighbour deliberately ignores Retry-After.


class NoisyNeighbour:
    """Makes every filter scan all of each event's text, and checks its own deliveries.

    The first filter matches at the very end of the text, and the others never match.
    """

    def __init__(self, broker: Deployment, org: str) -> None:
        self._port = broker.port
        identity = Identity(org, "app", roles=frozenset({"publish", "subscribe"}))
        self._tls: ssl.SSLContext = client_tls(broker.folder, identity)
        self._random = Random(1)
        self._text = self._letters(_TEXT_BYTES - len(_ENDING)) + _ENDING
        self._query = ""  # With no cursor, a stream starts where its subscriptions do.
        self.published = self.delivered = self.closings = 0

    async def subscribe(self, count: int) -> None:
        needles = [_ENDING, *(f"{self._letters(3)}-{self._letters(4)}" for _ in range(count - 1))]
        filters: list[Filter] = [[{"key": "text", "op": "contains", "val": n}] for n in needles]
        await subscribe(self._port, self._tls, filters)

    async def run(self, seconds: float) -> None:
        async with asyncio.TaskGroup() as tasks:
            work = tasks.create_task(self._publish()), tasks.create_task(self._keep_reading())
            await asyncio.sleep(seconds)
            for task in work:
                task.cancel()

    async def _publish(self) -> None:
        async with connections(1, self._port, self._tls) as [connection]:
            start_s = perf_counter()
            for seq in itertools.count():
                await sleep_until(start_s + seq / EVENTS_PER_S)
                await connection.publish(orjson.dumps({SEQ: seq, "text": self._text}))
                self.published += 1

    async def _keep_reading(self) -> None:
        """Reads, and reconnects whenever the broker closes or refuses the stream as over budget."""
        while True:
            try:
                await self._read()
            except ConnectionClosed as closed:
                if closed.rcvd is None or closed.rcvd.code != _OVER_BUDGET:
                    raise RunFailed(
                        f"a stream ended ({closed})", "see if the broker died"
                    ) from None
                self.closings += 1
            except InvalidStatus as refusal:
                if refusal.response.status_code != _TOO_MANY_REQUESTS:
                    raise
                await asyncio.sleep(_RETRY_S)

    async def _read(self) -> None:
        async with await open_stream(self._port, self._tls, query=self._query) as stream:
            while True:
                frame = orjson.loads(await stream.recv(decode=False))
                for event in frame.get("events", ()):
                    wanted = {SEQ: self.delivered, "text": self._text}
                    if (event["subscriptions"], event["data"]) != (["0"], wanted):
                        raise WrongDelivery(f"event {self.delivered} was lost or came wrongly")
                    self.delivered += 1
                self._query = f"after={frame['cursor']}"

    def _letters(self, count: int) -> str:
        return "".join(self._random.choices(string.ascii_lowercase, k=count))
