"""Publishes through any proxy, and repeats a request under its idempotency key."""

from __future__ import annotations

import itertools

import orjson

from chaos import workload
from chaos.harness import back_off
from chaos.history import Request

_PAUSE_S = 0.12
_PATIENCE_S = (
    2  # Shorter than many faults, so a try is often alive in one proxy as the next begins.
)


class Publisher:
    def __init__(self, harness, identity):
        self._harness, self._identity = harness, identity
        self._random = harness.random(identity.owner.id)
        self._numbers = itertools.count()

    async def run(self):
        random = self._random
        while await self._harness.goes_on_after(random.expovariate(1 / _PAUSE_S)):
            large = random.random() < 0.01
            await self.publish(
                workload.LARGE_COUNT if large else random.choice([1, 1, 2, 5, 12]),
                large=large,
                to=workload.recipients(random) if random.random() < 0.1 else (),
                gives_up=random.random() < 0.1,
                repeats=random.random() < 0.1,
            )

    async def publish(self, count, *, large=False, to=(), gives_up=False, repeats=False):
        """`gives_up` makes one short try. `repeats` sends it again, as if the answer were lost."""
        harness, key = self._harness, f"{self._identity.owner.id}/{next(self._numbers)}"
        events = [workload.event(self._random, f"{key}.{i}", large=large) for i in range(count)]
        body = orjson.dumps(events)
        request = Request(self._identity.owner, events, harness.now(), to, len(body))
        harness.history.requests.append(request)
        options = {"key": key, "content": body, "params": {"to": to}}
        timeout_s = self._random.choice([0.003, 0.01, 0.3]) if gives_up else None
        if (first := await self._send(options, timeout_s)) is None:
            return
        request.answered_s, request.position = harness.now(), harness.position(first["cursor"])
        if first["accepted"] != count:
            harness.report("wrong_answer", f"request {key} of {count} events got {first}")
        if repeats and (again := await self._send(options)) != {**first, "duplicate": True}:
            harness.report("wrong_answer", f"request {key} got {first}, and then {again}")

    async def _send(self, options, only_for_s=None):
        harness, random = self._harness, self._harness.random(options["key"])
        for tries in itertools.count(1):
            route = self._identity, random.choice(harness.proxies), "POST", "/v1/events"
            timeout_s = only_for_s or _PATIENCE_S * min(tries, 5)
            answer = await harness.attempt(*route, timeout_s=timeout_s, **options)
            if answer is not None or only_for_s:
                break
            await back_off(tries)
        if answer is not None and answer.status_code != 200:
            harness.report("wrong_answer", f"request {options['key']} got {answer.text}")
            return None
        return answer and answer.json()
