"""The part of the state that is about webhooks: what each is to do, and how far it has got."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from pubsub_proxy.log import entries
from pubsub_proxy.state.model import WebhookChanged
from pubsub_proxy.state.table import Tables
from pubsub_schemas.identity import Owner


class Target(NamedTuple):
    """What a webhook sends, and where: all that its owner states, apart from where to start."""

    url: str
    subscription: str | None  # None for all of its owner's.
    ca: str | None  # PEM
    every_s: int | None
    by: str | None
    delay_s: float


class Principal(NamedTuple):
    """What is kept of the credential that put a webhook. Nobody could authenticate with it."""

    id: str
    groups: list[str]
    issued_at_s: float
    expires_at_s: float
    anchor: str  # See `Authenticator.anchor_of`.


class StoredWebhook(NamedTuple):
    id: str
    target: Target
    principal: Principal
    secret: str  # Drawn at random, so it also tells it from an earlier one with that id.

    @classmethod
    def of_row(cls, webhook_id: str, target: Any, principal: Any, secret: str) -> StoredWebhook:
        return cls(webhook_id, Target(*target), Principal(*principal), secret)

    @property
    def size(self) -> int:
        texts = self.target.url, self.target.ca, self.target.by, *self.principal.groups
        return sum(len(each or "") for each in texts)


class Progress(NamedTuple):
    """It changes with every frame, so it is kept apart from the webhook, which may be large."""

    id: str  # The webhook's.
    position: int | None  # The receiver has all up to here. None until it has been started.
    acked_ns: int  # When that position was stored.
    error: str | None  # Why the last try failed.

    @property
    def size(self) -> int:
        return len(self.error or "")


class WebhookRegister:
    def __init__(self) -> None:
        self.stored: Tables[Owner, StoredWebhook] = Tables()
        self.progress: Tables[Owner, Progress] = Tables()
        self.counts = Counter[str]()  # By org.
        self._carried = Counter[tuple[Owner, str | None]]()  # By their `subscription`.

    def carries(self, owner: Owner, subscription_id: str) -> bool:
        return (owner, None) in self._carried or (owner, subscription_id) in self._carried

    def add(self, owner: Owner, webhook: StoredWebhook) -> StoredWebhook | None:
        """Returns the one that it replaces."""
        self._count(owner, webhook, 1)
        if old := self.stored.put(owner, webhook):
            self._count(owner, old, -1)
        return old

    def put(self, entry: entries.WebhookPut) -> WebhookChanged:
        owner, row = Owner(entry.org, entry.name), (entry.target, entry.principal, entry.secret)
        self.progress.put(owner, self.progress_after(entry))
        old = self.add(owner, new := StoredWebhook.of_row(entry.id, *row))
        return WebhookChanged(owner, entry.id, (old or new).target.subscription)

    def progress_after(self, entry: entries.WebhookPut) -> Progress:
        old = self.progress.find(Owner(entry.org, entry.name), entry.id)
        first = Progress(entry.id, entry.start, entry.time_ns, None)
        return first if old is None else old._replace(error=None)

    def delete(self, entry: entries.WebhookDeleted) -> WebhookChanged:
        owner = Owner(entry.org, entry.name)
        self.progress.pop_all(owner, [entry.id])
        [old] = self.stored.pop_all(owner, [entry.id])
        self._count(owner, old, -1)
        return WebhookChanged(owner, entry.id, old.target.subscription)

    def advance(self, entry: entries.WebhooksProgressed) -> None:
        by_name = defaultdict[str, list[Progress]](list)
        for name, *row in entry.rows:
            by_name[name].append(Progress._make(row))
        for name, rows in by_name.items():
            self.progress.put_all(Owner(entry.org, name), rows)

    def redate(self, new_time: Callable[[int], int]) -> None:
        for owner, table in self.progress.items():
            rows = [each._replace(acked_ns=new_time(each.acked_ns)) for each in table.snapshot()]
            self.progress.put_all(owner, rows)

    def _count(self, owner: Owner, webhook: StoredWebhook, step: int) -> None:
        key = owner, webhook.target.subscription
        self.counts[owner.org] += step
        self._carried[key] += step
        if not self.counts[owner.org]:
            del self.counts[owner.org]
        if not self._carried[key]:
            del self._carried[key]
