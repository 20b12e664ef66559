"""The caller's subscriptions and consumers, and what is granted to it."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from pubsub_sgx._core import codec, conditions, targets
from pubsub_sgx._core.exchanges import Exchanges, Pages
from pubsub_sgx._core.retry import logger
from pubsub_sgx._core.steps import Request, Steps
from pubsub_sgx._core.targets import new_id
from pubsub_sgx._models import (
    Document,
    Filter,
    Grant,
    Start,
    Subscription,
)


class SubscribingApi(Exchanges):
    def create_subscription(
        self,
        filter: Filter = (),  # noqa: A002
        *,
        start: Start = "now",
        ttl_s: float | None = None,
    ) -> Steps[Subscription]:
        """Subscribe under a new id. With `ttl_s`, it ends after so long without a stream."""
        body = codec.encode(_subscription(filter, start, ttl_s))
        if not self.anonymous:
            request = Request("PUT", targets.item(targets.SUBSCRIPTIONS, new_id()), body)
            return cast(Subscription, (yield from self._exchange(request)))
        # The broker chooses the id for an anonymous caller, so a retry would make a second one.
        request = Request("POST", targets.SUBSCRIPTIONS, body)
        return cast(Subscription, (yield from self._exchange(request, repeatable=False)))

    def put_subscription(
        self,
        subscription_id: str,
        filter: Filter = (),  # noqa: A002
        *,
        start: Start = "now",
        ttl_s: float | None = None,
        if_match: str | None = None,
        if_none_match: str | None = None,
    ) -> Steps[Subscription]:
        """Subscribe under this id, or give that subscription a new filter and keep its start.

        With `if_match`, only if that is still its `etag`; the result then has the new one. With
        `if_none_match="*"`, only if there is none yet.
        """
        stored = yield from self._put(
            targets.item(targets.SUBSCRIPTIONS, subscription_id),
            _subscription(filter, start, ttl_s),
            conditions.condition_headers(if_match, if_none_match),
            conditions.is_subscription_as_sent,
        )
        return cast(Subscription, stored)

    def create_subscriptions(
        self, filters: Iterable[Filter] | Mapping[str, Filter]
    ) -> Steps[list[str]]:
        """Make many subscriptions, all or none, and return their ids. A mapping gives the ids.

        The broker's warnings go to the logger `pubsub_sgx`.
        """
        named = filters if isinstance(filters, Mapping) else {new_id(): each for each in filters}
        if not named:
            return []
        body = {"subscriptions": [{"id": key, "filter": each} for key, each in named.items()]}
        answer = yield from self._call("POST", f"{targets.SUBSCRIPTIONS}:batch", body)
        for warning in answer.get("warnings", []):
            logger.warning("%s", warning["detail"])
        return cast(list[str], answer["ids"])

    def get_subscription(
        self, subscription_id: str, *, with_etag: bool = False
    ) -> Steps[Subscription]:
        """Read one of the caller's subscriptions."""
        target = targets.with_etag(targets.item(targets.SUBSCRIPTIONS, subscription_id), with_etag)
        return cast(Subscription, (yield from self._call("GET", target)))

    def list_subscriptions(self, *, with_etag: bool = False) -> Pages[Subscription]:
        """The caller's subscriptions, fetched a page at a time."""
        return Pages(self._call, targets.with_etag(targets.SUBSCRIPTIONS, with_etag))

    def delete_subscription(
        self, subscription_id: str, *, if_match: str | None = None
    ) -> Steps[None]:
        """Remove a subscription, which ends the streams that carry only it."""
        yield from self._delete(targets.item(targets.SUBSCRIPTIONS, subscription_id), if_match)

    def list_consumers(self) -> Pages[dict[str, Any]]:
        """The `id` and `cursor` of the caller's consumers, fetched a page at a time."""
        return Pages(self._call, targets.CONSUMERS)

    def delete_consumer(self, consumer_id: str) -> Steps[None]:
        """Forget a consumer's position. The id is as `list_consumers` gives it."""
        yield from self._call("DELETE", targets.item(targets.CONSUMERS, consumer_id, slashes=True))

    def list_grants(self) -> Pages[Grant]:
        """The policies that cover the caller and have a description, fetched a page at a time."""
        return Pages(self._call, "/v1/grants")


def _subscription(constraints: Filter, start: Start, ttl_s: float | None) -> Document:
    return {"filter": constraints, "start": start} | ({} if ttl_s is None else {"ttl_s": ttl_s})
