"""The commands that put and delete webhooks, and store their progress. See `state.commands`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from pubsub_proxy.log import entries
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_proxy.state.webhooks import Progress, StoredWebhook
from pubsub_schemas.errors import NotFound, OverQuota
from pubsub_schemas.identity import Owner

_ROW_BYTES = 128


class Report(NamedTuple):
    """What the proxy that sends a webhook has to say of it."""

    owner: Owner
    webhook: StoredWebhook  # As it was when the sending began.
    position: int | None
    error: str | None


def find_webhook(state: State, owner: Owner, webhook_id: str) -> StoredWebhook:
    if (found := state.webhooks.stored.find(owner, webhook_id)) is None:
        raise NotFound("you have no webhook with this id", "see GET /v1/webhooks")
    return found


def put_webhook(
    owner: Owner, webhook: StoredWebhook, start: int | None, state: State, pending: PendingRecord
) -> tuple[StoredWebhook, Progress, bool]:
    """Returns the webhook, its progress, and whether it is new.

    An old one keeps its secret unless its groups change. Otherwise a credential with fewer groups
    could put it first, and so know the secret under which one with more will send.

    Even a put that changes nothing is written, since it makes a failing webhook try again at once.
    """
    pending.claim(("webhooks", owner.org))
    register, limits = state.webhooks, state.limits
    if webhook.target.subscription is not None:
        state.subscription(owner, webhook.target.subscription)
    if old := register.stored.find(owner, webhook.id):
        if old.principal.groups == webhook.principal.groups:
            webhook = webhook._replace(secret=old.secret)
    elif len(register.stored.of(owner)) >= limits.max_webhooks:
        raise OverQuota(f"you have {limits.max_webhooks} webhooks already", "delete one first")
    elif register.counts[owner.org] >= limits.max_org_webhooks:
        problem = f"your org has {limits.max_org_webhooks} webhooks already"
        raise OverQuota(problem, "delete one first")
    webhook_id, target, principal, secret = webhook
    entry = entries.WebhookPut(
        pending.time_ns, *owner, webhook_id, tuple(target), tuple(principal), secret, start
    )
    pending.add(entry, webhook.size)
    return webhook, register.progress_after(entry), old is None


def delete_webhook(owner: Owner, webhook_id: str, state: State, pending: PendingRecord) -> None:
    pending.claim(("webhooks", owner.org))
    find_webhook(state, owner, webhook_id)
    pending.add(entries.WebhookDeleted(pending.time_ns, *owner, webhook_id))


def store_reports(
    org: str, reports: Iterable[Report], state: State, pending: PendingRecord
) -> None:
    """A report may be late. Its position must not move a later webhook that has the same id, which
    would skip events, and its error is out of date once the webhook has been put again.
    """
    pending.claim(("webhooks", org))
    rows = []
    for owner, webhook, position, error in reports:
        current = state.webhooks.stored.find(owner, webhook.id)
        if current is None or current.secret != webhook.secret:
            continue
        new = old = state.webhooks.progress.of(owner)[webhook.id]
        if position is not None and (old.position is None or position > old.position):
            new = new._replace(position=position, acked_ns=pending.time_ns)
        if current is webhook:
            new = new._replace(error=error)
        if new != old:
            rows.append((owner.name, *new))
    if rows:
        entry = entries.WebhooksProgressed(pending.time_ns, org, "", rows)
        pending.add(entry, _ROW_BYTES * len(rows))
