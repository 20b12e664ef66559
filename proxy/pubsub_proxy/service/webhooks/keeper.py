"""What the role `subscribe` allows with the caller's webhooks."""

from __future__ import annotations

import base64
import secrets
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from pubsub_proxy.base.workers import Worker
from pubsub_proxy.delivery.session import StreamRequest
from pubsub_proxy.service.roles import Role
from pubsub_proxy.service.webhooks import checks
from pubsub_proxy.service.webhooks.requests import WebhookRequest, check_size, parse_webhook
from pubsub_proxy.service.webhooks.status import status_of
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.preconditions import Guard, Precondition, guarded, webhook_etag
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Page, page_of
from pubsub_proxy.state.webhook_commands import delete_webhook, find_webhook, put_webhook
from pubsub_proxy.state.webhooks import Progress, StoredWebhook
from pubsub_schemas.errors import Forbidden, Invalid
from pubsub_schemas.meter import metered
from pubsub_schemas.requests import check_id

SECRET_PREFIX = "whsec_"

_SECRET_BYTES = 32


class ShownWebhook(NamedTuple):
    id: str
    etag: str  # Of the target alone.
    fields: dict[str, Any]  # As docs/reference/webhooks.md lists them, without the secret.
    size: int


class WebhookKeeper(Role):
    """A caller that lacks one of a webhook's groups can only delete it.

    The URL and the secret would let it pose as the broker to the receiver, and the status would
    tell it of events that it may not see.
    """

    ROLE = checks.ROLE

    def page(self, after: str, limit: int, worker: Worker) -> Page[ShownWebhook]:
        def snapshot(state: State) -> tuple[list[StoredWebhook], dict[str, Progress]]:
            register = state.webhooks
            progress = {each.id: each for each in register.progress.of(self._owner).snapshot()}
            return register.stored.of(self._owner).snapshot(), progress

        async def show_all(webhooks: list[StoredWebhook]) -> list[ShownWebhook]:
            return [await self._show(each, progress[each.id]) for each in webhooks]

        stored, progress = worker.wait(self._read(snapshot))
        readable = list(filter(self._has_groups_of, metered(stored, worker)))
        page = page_of(readable, after, limit, worker)
        return Page(worker.wait(show_all(page.items)), page.next)

    async def get(self, webhook_id: str) -> ShownWebhook:
        webhook = await self._read(lambda state: find_webhook(state, self._owner, webhook_id))
        self._check_groups(webhook)
        progress = self._broker.state.webhooks.progress.of(self._owner)[webhook_id]
        return await self._show(webhook, progress)

    def put(
        self, webhook_id: str, document: Any, preconditions: Sequence[Precondition], worker: Worker
    ) -> tuple[ShownWebhook, bool]:
        """Returns the webhook, with its secret, and whether it is new."""
        self._checks.hosts.check_on()
        request = parse_webhook(document, self._broker.settings)
        self._checks.check_target(request.target)
        secret = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(_SECRET_BYTES)).decode()
        principal = self._checks.principal_of(self._credential)
        webhook = StoredWebhook(check_id(webhook_id, "id"), request.target, principal, secret)
        check_size("body", webhook.size, self._broker.settings)
        return worker.wait(self._put(webhook, request, preconditions))

    async def delete(self, webhook_id: str, preconditions: Sequence[Precondition] = ()) -> None:
        def etag(state: State) -> str:
            return webhook_etag(find_webhook(state, self._owner, webhook_id))

        command = partial(delete_webhook, self._owner, webhook_id)
        await self._write(partial(guarded, [Guard("webhook", etag, preconditions)], command))

    @cached_property
    def _checks(self) -> checks.Checks:
        return checks.Checks(self._broker, self._backend.authenticator)

    def _has_groups_of(self, webhook: StoredWebhook) -> bool:
        return self._credential.identity.groups.issuperset(webhook.principal.groups)

    def _check_groups(self, webhook: StoredWebhook) -> None:
        if not self._has_groups_of(webhook):
            problem = "this webhook was put by a credential with a group that yours lacks"
            fix = "use one that has its groups, or delete the webhook and create it again"
            raise Forbidden(problem, fix, code="not_yours")

    async def _put(
        self, webhook: StoredWebhook, request: WebhookRequest, preconditions: Sequence[Precondition]
    ) -> tuple[ShownWebhook, bool]:
        def find(state: State) -> StoredWebhook | None:
            if old := state.webhooks.stored.find(self._owner, webhook.id):
                self._check_groups(old)
            return old

        def etag_if_any(state: State) -> str | None:
            return None if (old := find(state)) is None else webhook_etag(old)

        def command(state: State, pending: PendingRecord) -> tuple[StoredWebhook, Progress, bool]:
            current = find(state) or webhook
            if request.secret not in (None, current.secret):
                raise Invalid("secret", "the broker draws it", "leave it out, and read the answer")
            return put_webhook(self._owner, webhook, start, state, pending)

        await self._broker.log_writer.read_barrier()
        # A put that is repeated after a restore must not fail for a cursor that it would ignore.
        after = None if find(self._broker.state) else request.after
        wanted = StreamRequest(after=after, delay_s=request.target.delay_s)
        start = await self._broker.streams.locate(self._owner.org, wanted)
        guards = [Guard("webhook", etag_if_any, preconditions)]
        stored, progress, is_new = await self._write(partial(guarded, guards, command))
        shown = await self._show(stored, progress)
        return shown._replace(fields={**shown.fields, "secret": stored.secret}), is_new

    async def _show(self, webhook: StoredWebhook, progress: Progress) -> ShownWebhook:
        broker, org, position = self._broker, self._owner.org, progress.position
        await broker.scheduler.turn(org)
        with broker.scheduler.timing(org):
            status = status_of(self._checks, self._owner, webhook, progress)
        fields = {
            "id": webhook.id,
            **webhook.target._asdict(),
            "state": status.state,
            "cursor": None if position is None else await broker.log.cursor_at(position),
            "lag_s": await status.lag_s(broker, org),
            "expires": status.expires,
            "last_error": status.last_error,
        }
        return ShownWebhook(webhook.id, webhook_etag(webhook), fields, webhook.size)
