"""Publishes through any proxy, and repeats a request under its idempotency key."""

from __future__ import annotations

import itertools

import orjson

from chaos import cast
from chaos.history import Request
from chaos.stage import back_off

_PAUSE_S = 0.12
_PATIENCE_S = (
    2  # Shorter than many faults, so a try is often alive in one proxy as the next begins.
)


class Publisher:
    def __init__(self, stage, identity):
        self._stage, self._identity = stage, identity
        self._random = stage.random(identity.owner.id)
        self._numbers = itertools.count()

    async def run(self):
        random = self._random
        while await self._stage.goes_on_after(random.expovariate(1 / _PAUSE_S)):
            large = random.random() < 0.01
            await self.publish(
                cast.LARGE_COUNT if large else random.choice([1, 1, 2, 5, 12]),
                large=large,
                to=cast.recipients(random) if random.random() < 0.1 else (),
                gives_up=random.random() < 0.1,
                repeats=random.random() < 0.1,
            )

    async def publish(self, count, *, large=False, to=(), gives_up=False, repeats=False):
        """One that `gives_up` tries once, and briefly. One that `repeats` mislays its answer."""
        stage, key = self._stage, f"{self._identity.owner.id}/{next(self._numbers)}"
        events = [cast.event(self._random, f"{key}.{i}", large=large) for i in range(count)]
        body = orjson.dumps(events)
        request = Request(self._identity.owner, events, stage.now(), to, len(body))
        stage.history.requests.append(request)
        options = {"key": key, "content": body, "params": {"to": to}}
        timeout_s = self._random.choice([0.003, 0.01, 0.3]) if gives_up else None
        if (first := await self._send(options, timeout_s)) is None:
            return
        request.answered_s, request.position = stage.now(), stage.position(first["cursor"])
        if first["accepted"] != count:
            stage.report("wrong_answer", f"request {key} of {count} events got {first}")
        if repeats and (again := await self._send(options)) != {**first, "duplicate": True}:
            stage.report("wrong_answer", f"request {key} got {first}, and then {again}")

    async def _send(self, options, only_for_s=None):
        stage, random = self._stage, self._stage.random(options["key"])
        for tries in itertools.count(1):
            route = self._identity, random.choice(stage.proxies), "POST", "/v1/events"
            timeout_s = only_for_s or _PATIENCE_S * min(tries, 5)
            answer = await stage.attempt(*route, timeout_s=timeout_s, **options)
            if answer is not None or only_for_s:
                break
            await back_off(tries)
        if answer is not None and answer.status_code != 200:
            stage.report("wrong_answer", f"request {options['key']} got {answer.text}")
            return None
        return answer and answer.json()
