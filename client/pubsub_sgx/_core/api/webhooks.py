"""The caller's webhooks."""

from typing import cast

from pubsub_sgx._core import conditions, targets
from pubsub_sgx._core.exchanges import Exchanges, Pages
from pubsub_sgx._core.steps import Steps
from pubsub_sgx._models import Webhook


class WebhookApi(Exchanges):
    def put_webhook(
        self,
        webhook_id: str,
        url: str,
        *,
        subscription: str | None = None,
        after: str | None = None,
        ca: str | None = None,
        every_s: int | None = None,
        by: str | None = None,
        delay_s: float | None = None,
        if_match: str | None = None,
        if_none_match: str | None = None,
    ) -> Steps[Webhook]:
        """Have the broker POST events to `url`, for as long as this client's credential is valid.

        It carries one `subscription`, or else all of the identity's. The answer has the `secret`
        that signs its requests. `ca` is PEM text, and is trusted in place of the system's CAs.
        `after` counts only for a new webhook: one that exists keeps its position, and its secret
        unless this credential has more groups than the one that last put it.
        """
        fields = {"url": url, "subscription": subscription, "after": after, "ca": ca}
        stored = yield from self._put(
            targets.item(targets.WEBHOOKS, webhook_id),
            targets.given({**fields, "every_s": every_s, "by": by, "delay_s": delay_s}),
            conditions.condition_headers(if_match, if_none_match),
            conditions.is_webhook_as_sent,
        )
        return cast(Webhook, stored)

    def get_webhook(self, webhook_id: str, *, with_etag: bool = False) -> Steps[Webhook]:
        """Read one of the identity's webhooks, with its `state`, `lag_s` and `last_error`."""
        target = targets.with_etag(targets.item(targets.WEBHOOKS, webhook_id), with_etag)
        return cast(Webhook, (yield from self._call("GET", target)))

    def list_webhooks(self, *, with_etag: bool = False) -> Pages[Webhook]:
        """The identity's webhooks, fetched a page at a time."""
        return Pages(self._call, targets.with_etag(targets.WEBHOOKS, with_etag))

    def delete_webhook(self, webhook_id: str, *, if_match: str | None = None) -> Steps[None]:
        """Remove a webhook, with its position and its secret."""
        yield from self._delete(targets.item(targets.WEBHOOKS, webhook_id), if_match)
