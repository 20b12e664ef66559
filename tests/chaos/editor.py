"""Keeps changing one policy, partner or subscription, or erasing one org's events."""

from __future__ import annotations

import asyncio
from functools import partial

from chaos import workload
from chaos.harness import is_in_doubt
from chaos.history import Version
from pubsub_policy.partners import DEFAULT_ENTRY

# After a retry, the proxy may still be working on an earlier try. This long lets it finish.
_STRAGGLER_S = 0.5


class Editor:
    def __init__(self, harness, identity, path, versions, draw, *, deletes=0.5):
        """`deletes` is the chance that what exists is deleted, and not replaced."""
        self._harness, self._identity, self._path = harness, identity, path
        self._versions, self._draw, self._deletes = versions, draw, deletes
        self._random = harness.random(f"{identity.owner.id}{path}")

    @classmethod
    def of_policy(cls, harness, identity, name, draw=workload.policy, deletes=0.5):
        versions = harness.history.policies.setdefault((identity.org, name), [])
        path = f"/v1/policies/{name}"
        return cls(harness, identity, path, versions, _with_times(harness, draw), deletes=deletes)

    @classmethod
    def of_partner(cls, harness, identity, org):
        versions = harness.history.partners.setdefault((identity.org, org), [])
        chance = 0.2 if identity in workload.OWNERS else 0.5
        path, draw = f"/v1/partners/{org}", partial(workload.partner, suspension_chance=chance)
        draw = workload.default_entry if org == DEFAULT_ENTRY else draw
        return cls(harness, identity, path, versions, _with_times(harness, draw), deletes=0.15)

    @classmethod
    def of_subscription(cls, harness, identity, name, draw=workload.subscription):
        versions = harness.history.subscriptions.setdefault((identity.owner, name), [])
        path, deletes = f"/v1/subscriptions/{name}", 0 if name == workload.LASTING else 0.5
        return cls(harness, identity, path, versions, draw, deletes=deletes)

    async def run(self, pause_s):
        while await self._harness.goes_on_after(pause_s * self._random.uniform(0.1, 1.9)):
            deletes = self._random.random() < self._deletes and self._current
            await (self.change(None) if deletes else self.put_any())

    async def put_any(self):
        # The same body again would keep the old `since`.
        while (document := self._draw(self._random)) == self._current:
            pass
        await self.change(document)

    async def change(self, document):
        harness, existed = self._harness, self._current is not None
        version = Version(document, self._random.choice(harness.proxies), harness.now())
        self._versions.append(version)
        route = self._identity, version.proxy, "PUT" if document else "DELETE", self._path
        answer, repeated = await harness.retry_until_answered(*route, json=document)
        version.answered_s = harness.now()
        first, second = (200 if existed else 201, 200) if document else (204, 404)
        if is_in_doubt(answer) and "expires" in document and harness.history.clock_steps:
            self._versions.pop()
        elif answer.status_code not in (first, second if repeated else first):
            got = f"{answer.status_code} {answer.text}"
            harness.report("wrong_answer", f"{self._identity.owner.id}: {self._path} got {got}")
        elif document and "group" in document and "since" not in document:
            version.since = answer.json()["since"]
        if repeated:
            await asyncio.sleep(_STRAGGLER_S)

    @property
    def _current(self):
        return self._versions[-1].document if self._versions else None


async def keep_erasing(harness, identity, pause_s):
    versions = harness.history.erasures.setdefault(identity.org, [])
    random = harness.random(f"{identity.owner.id}/erasures")
    while await harness.goes_on_after(pause_s * random.uniform(0.1, 1.9)):
        version = Version(workload.erasure(random), random.choice(harness.proxies), harness.now())
        versions.append(version)
        answer, version.was_repeated = await harness.retry_until_answered(
            identity, version.proxy, "POST", "/v1/erasures", json=version.document
        )
        version.answered_s = harness.now()
        if answer.status_code != 201:
            harness.report("wrong_answer", f"{identity.owner.id}: an erasure got {answer.text}")


def _with_times(harness, draw):
    return lambda random: draw(random, list(harness.recent_times))
