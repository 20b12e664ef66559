"""Keeps changing one policy or one subscription."""

from __future__ import annotations

import asyncio

from chaos import cast
from chaos.history import Version

_STRAGGLER_S = 0.5  # For an earlier try that the proxy read along with the one that it answered.


class Editor:
    def __init__(self, stage, identity, path, versions, draw, *, deletes=True):
        self._stage, self._identity, self._path = stage, identity, path
        self._versions, self._draw, self._deletes = versions, draw, deletes
        self._random = stage.random(f"{identity.owner.id}{path}")

    @classmethod
    def of_policy(cls, stage, identity, name, draw=cast.policy):
        versions = stage.history.policies.setdefault((identity.org, name), [])
        path = f"/v1/policies/{name}"
        return cls(stage, identity, path, versions, lambda r: draw(r, list(stage.recent_times)))

    @classmethod
    def of_subscription(cls, stage, identity, name):
        versions = stage.history.subscriptions.setdefault((identity.owner, name), [])
        path, deletes = f"/v1/subscriptions/{name}", name != cast.LASTING
        return cls(stage, identity, path, versions, cast.subscription, deletes=deletes)

    async def run(self, pause_s):
        while await self._stage.goes_on_after(pause_s * self._random.uniform(0.1, 1.9)):
            deletes = self._random.random() < 0.5 and self._deletes and self._current
            await (self.change(None) if deletes else self.put_any())

    async def put_any(self):
        # The same body again would keep the old `since`.
        while (document := self._draw(self._random)) == self._current:
            pass
        await self.change(document)

    async def change(self, document):
        stage, existed = self._stage, self._current is not None
        version = Version(document, self._random.choice(stage.proxies), stage.now())
        self._versions.append(version)
        route = self._identity, version.proxy, "PUT" if document else "DELETE", self._path
        answer, repeated = await stage.insist(*route, json=document)
        version.answered_s = stage.now()
        first, second = (200 if existed else 201, 200) if document else (204, 404)
        if answer.status_code not in (first, second if repeated else first):
            got = f"{answer.status_code} {answer.text}"
            stage.report("wrong_answer", f"{self._identity.owner.id}: {self._path} got {got}")
        elif document and "group" in document and "since" not in document:
            version.since = answer.json()["since"]
        if repeated:
            await asyncio.sleep(_STRAGGLER_S)

    @property
    def _current(self):
        return self._versions[-1].document if self._versions else None
