"""Adds, drains and removes matchers through /v1/cluster, as an operator would."""

from __future__ import annotations

from chaos.workload import OPERATOR

_MATCHERS = "/v1/cluster/matchers"
_OWN_MATCHERS_MAX = 4


class Rescaler:
    """A change that would leave too many matchers, or none, is preceded by its opposite."""

    def __init__(self, deployment, harness):
        self._deployment, self._harness = deployment, harness
        self._random = harness.random("rescaling")
        self.changes = {
            "add matcher": self._add,
            "drain matcher": self._drain,
            "remove matcher": self._remove,
        }

    async def _add(self, _=None):
        states = await self._states()
        if self._deployment.matchers:
            addresses = [each.address for each in self._deployment.matchers]
            idle = [each for each in addresses if states.get(each) != "active"]
            address = self._random.choice(idle) if idle else await self._remove()
            await self._call("POST", _MATCHERS, [201], json={"address": address})
        else:
            if len(states) >= _OWN_MATCHERS_MAX:
                await self._remove()
            await self._call("POST", _MATCHERS, [201], json={})

    async def _drain(self, _):
        name = await self._dispensable(["active"])
        await self._call("POST", f"{_MATCHERS}/{name}/drain", [200])

    async def _remove(self, _=None):
        name = await self._dispensable(["active", "drained"])
        await self._call("DELETE", f"{_MATCHERS}/{name}", [204])
        return name

    async def _dispensable(self, wanted):
        while True:
            states = await self._states()
            has_spare = list(states.values()).count("active") > 1
            names = [n for n, s in states.items() if s in wanted and (has_spare or s != "active")]
            if names:
                return self._random.choice(names)
            await self._add()

    async def _states(self):
        cluster = (await self._call("GET", "/v1/cluster", [200])).json()
        return {matcher["name"]: matcher["state"] for matcher in cluster["matchers"]}

    async def _call(self, method, path, statuses, **options):
        proxy = self._random.choice(self._harness.proxies)
        answer, repeated = await self._harness.retry_until_answered(
            OPERATOR, proxy, method, path, **options
        )
        # The first try may have worked, or a new `serve` may have started other matchers.
        if answer.status_code not in ([*statuses, 404, 409] if repeated else statuses):
            self._harness.report("wrong_answer", f"{method} {path} got {answer.text}")
        return answer
