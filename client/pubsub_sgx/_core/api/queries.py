"""Queries over retained events, and the indexes that speed them up."""

from typing import cast

from pubsub_sgx._core import conditions, targets
from pubsub_sgx._core.exchanges import Exchanges, Pages
from pubsub_sgx._core.queries import Query, period
from pubsub_sgx._core.steps import Steps
from pubsub_sgx._models import (
    Filter,
    Index,
    Order,
    Time,
)


class QueryApi(Exchanges):
    def search(
        self,
        filter: Filter = (),  # noqa: A002
        *,
        since: Time | None = None,
        until: Time | None = None,
        order: Order = "oldest",
        limit: int | None = None,
        delay_s: float = 0,
    ) -> Query:
        """The retained events that match, and were published from `since` and before `until`.

        It gives all of them, or the first `limit`. `delay_s` leaves out those that are more recent,
        so that policies with that delay count.
        """
        body = {"filter": filter, "order": order, "delay_s": delay_s, **period(since, until)}
        return Query(self._exchange, "/v1/events:search", body, limit)

    def latest(
        self,
        by: str,
        filter: Filter = (),  # noqa: A002
        *,
        having: Filter = (),
        limit: int | None = None,
        delay_s: float = 0,
    ) -> Query:
        """Of the retained events that match, the last for each publisher and value at `by`.

        Those that then fail `having` are left out. They come in log order, all as of one `cursor`.
        """
        body = {"by": by, "filter": filter, "having": having, "delay_s": delay_s}
        return Query(self._exchange, "/v1/events:latest", body, limit)

    def put_index(
        self,
        name: str,
        path: str | None = None,
        *,
        if_match: str | None = None,
        if_none_match: str | None = None,
    ) -> Steps[Index]:
        """Index the org's events by the values at `path`, which defaults to the name.

        It returns at once, and the index is `ready` when it has the retained events too. With
        `if_match`, only if that is still its `etag`; with `if_none_match="*"`, only if it is new.
        """
        stored = yield from self._put(
            targets.item(targets.INDEXES, name),
            {"path": name if path is None else path},
            conditions.condition_headers(if_match, if_none_match),
            conditions.is_index_as_sent,
        )
        return cast(Index, stored)

    def get_index(self, name: str, *, with_etag: bool = False) -> Steps[Index]:
        """Read one of the org's indexes, and whether it is `ready`."""
        target = targets.with_etag(targets.item(targets.INDEXES, name), with_etag)
        return cast(Index, (yield from self._call("GET", target)))

    def list_indexes(self, *, with_etag: bool = False) -> Pages[Index]:
        """The org's indexes, fetched a page at a time."""
        return Pages(self._call, targets.with_etag(targets.INDEXES, with_etag))

    def delete_index(self, name: str, *, if_match: str | None = None) -> Steps[None]:
        """Remove an index. Queries give the same answers without it, but read more of the log."""
        yield from self._delete(targets.item(targets.INDEXES, name), if_match)
