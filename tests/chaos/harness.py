"""What all clients of a run share: the way to each proxy, the clock, and the history."""

from __future__ import annotations

import asyncio
import ssl
import time
from collections import deque
from functools import cache
from random import Random

import httpx
from websockets.asyncio.client import connect

from chaos.history import History, Violation
from chaos.relay import small_socket
from chaos.workload import ORGS
from pubsub_proxy.base.waiting import wait_at_most
from pubsub_proxy.log.cursors import Cursors

TRY_LATER = (429, 503)

_VALID_FOR_S = 7 * 86400


async def back_off(failures):
    await asyncio.sleep(min(0.05 * (1 + failures), 0.4))


def is_in_doubt(answer):
    """Whether a step of the proxy's clock leaves open if a time in the request has passed."""
    return answer.status_code == 503 and answer.json()["code"] == "time_in_doubt"


class Harness:
    """Clients speak plain HTTPS and websockets, so they share no mistake with the project's own."""

    def __init__(self, seed, folder, ports, load=1):
        self.seed, self._load = seed, load
        keys = folder.log_keys()
        self.history = History(time.time_ns(), {org: keys.pseudonym_key(org) for org in ORGS})
        self.proxies = list(ports)
        self.ending = asyncio.Event()  # Writers finish what they began, and stop.
        self.recent_times = deque(maxlen=20)  # The times of the latest events.
        self.folder = folder
        self._ports = ports
        self._began_s = time.monotonic()
        self._cursors = Cursors(keys.cursor_key)
        self.token = cache(lambda identity: folder.issue_token(identity, _VALID_FOR_S))
        self._tls = ssl.create_default_context(cafile=folder.ca)
        self._http = httpx.AsyncClient(verify=self._tls, trust_env=False)

    async def aclose(self):
        await self._http.aclose()

    def now(self):
        return time.monotonic() - self._began_s

    def random(self, name):
        """A generator for each client, so that timing cannot change the numbers that it gets."""
        return Random(f"{self.seed}/{name}")

    def report(self, kind, detail):
        self.history.incidents.append(Violation(kind, f"{detail} at {self.now():.3f} s"))

    def position(self, cursor):
        """Deciphers a cursor with the log's key, to tell which events a `gap` or an ack covers."""
        return self._cursors.decode(cursor, "cursor").position

    def paced(self, pause_s):
        """A client's pause between two actions, which is longer under a lighter load."""
        return pause_s / self._load

    async def goes_on_after(self, pause_s):
        return not await wait_at_most(self.paced(pause_s), self.ending)

    async def attempt(self, identity, proxy, method, path, *, timeout_s=30, key=None, **options):
        """The answer, or None if the caller is to try again.

        A PUT that is refused with `time_in_doubt` is not to be: that can last for minutes.
        """
        url = f"https://127.0.0.1:{self._ports[proxy]}{path}"
        headers = self._headers(identity) | ({"Idempotency-Key": key} if key else {})
        try:
            answer = await self._http.request(
                method, url, headers=headers, timeout=timeout_s, **options
            )
        except (httpx.TransportError, ssl.SSLError):
            return None
        if answer.status_code not in TRY_LATER or (method == "PUT" and is_in_doubt(answer)):
            return answer
        if "Retry-After" not in answer.headers:
            self.report("wrong_answer", f"{method} {path} gave no Retry-After with {answer.text}")
        return None

    async def retry_until_answered(self, identity, proxy, method, path, **options):
        """The answer, and whether it took more than one try.

        It stays with one proxy, which takes requests in turn. A try left behind at another could
        take effect at any later time, and undo a change that followed.
        """
        failures = 0
        while (answer := await self.attempt(identity, proxy, method, path, **options)) is None:
            failures += 1
            await back_off(failures)
        return answer, failures > 0

    async def dial(self, identity, proxy, query):
        url = httpx.URL(f"wss://127.0.0.1:{self._ports[proxy]}/v1/stream", params=query)
        return await self._dial(url, additional_headers=self._headers(identity))

    async def dial_mqtt(self, proxy):
        url = httpx.URL(f"wss://127.0.0.1:{self._ports[proxy]}/mqtt")
        return await self._dial(url, subprotocols=["mqtt"])

    async def _dial(self, url, **options):
        sock = small_socket()
        try:
            await asyncio.get_running_loop().sock_connect(sock, (url.host, url.port))
        except BaseException:
            sock.close()
            raise
        return await connect(
            str(url),
            sock=sock,
            ssl=self._tls,
            proxy=None,
            max_size=None,
            max_queue=0,
            ping_interval=None,
            open_timeout=3,
            close_timeout=1,
            **options,
        )

    def _headers(self, identity):
        return {"Authorization": f"Bearer {self.token(identity)}"}
