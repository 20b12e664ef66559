"""A query's state: the next page to ask for, and the events not yet handed out."""

import math
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import Any

from pubsub_sgx._core import codec
from pubsub_sgx._core.retry import logger
from pubsub_sgx._core.steps import Request, Steps
from pubsub_sgx._core.targets import given
from pubsub_sgx._errors import GapError, InputError, RefusedError
from pubsub_sgx._models import Event, Time

# The broker's default maximum. Each page of `latest` scans the log again, so few pages are best.
_PAGE_ITEMS = 1000
# By default the broker lets a page wait 10 s for its turn, and then run for as long.
_WORK_S = 20


class Query:
    """The state machine behind `Results` and `AsyncResults`.

    All state lives here, none in a generator, so a read that raised can be tried again.
    """

    def __init__(
        self,
        exchange: Callable[[Request], Steps[dict[str, Any]]],
        route: str,
        body: dict[str, object],
        limit: int | None,
    ) -> None:
        if limit is not None and (type(limit) is not int or limit < 1):
            raise InputError("limit must be a whole number, 1 or more")
        self._exchange = exchange
        self._route = route
        self._body = body
        self._items_left = limit or math.inf
        self._page_items = _PAGE_ITEMS
        self._has_more = True
        self._pending = deque[Event | GapError]()
        self.cursor: str | None = None

    def next_event(self) -> Steps[Event | None]:
        """None after the last. Raises GapError at the place where events are missing."""
        while not self._pending and self._has_more:
            self._accept((yield from self._fetch()))
        item = self._pending.popleft() if self._pending else None
        if isinstance(item, GapError):
            raise item
        return item

    def _fetch(self) -> Steps[dict[str, Any]]:
        while True:
            limit = int(min(self._page_items, self._items_left))
            body = codec.encode(self._body | {"limit": limit})
            try:
                return (yield from self._exchange(Request("POST", self._route, body, {}, _WORK_S)))
            except RefusedError as error:
                # The events may be too large for such a page, or the broker's maximum lower.
                if error.field != "limit" or limit == 1:
                    raise
                self._page_items = limit // 2

    def _accept(self, page: dict[str, Any]) -> None:
        if "after" not in self._body:
            for warning in page.get("warnings", []):
                logger.warning("%s", warning["detail"])
        events = [
            Event(
                each["cursor"],
                [],
                each["publisher"],
                each["time"],
                each["data"],
                each.get("sender"),
                each.get("topic"),
            )
            for each in page["items"]
        ]
        gaps = [GapError("")] if page.get("gap") else []
        if page.get("unmatchable"):
            self._pending.append(GapError("", "unmatchable"))
        if self._body.get("order") == "newest":
            # Retention drops the oldest events, so they are missed only after the last page.
            self._pending += [*events, *(gaps if page["next"] is None else [])]
        else:
            self._pending += [*gaps, *events]
            # With `from`, every later page would report the same gap, and so hide a new one.
            self._body.pop("from", None)
        self._items_left -= len(events)
        self._has_more = page["next"] is not None and self._items_left > 0
        self._body["after"] = page["next"]
        self.cursor = page.get("cursor")


def period(since: Time | None, until: Time | None) -> dict[str, object]:
    return given({"from": time_text(since, "since"), "until": time_text(until, "until")})


def time_text(time: Time | None, name: str) -> str | None:
    if time is None or isinstance(time, str):
        return time
    # Python reads a naive datetime as local time, and the broker would read it as UTC.
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise InputError(f"{name} must be ISO 8601 text, or a datetime with a time zone")
    return time.isoformat()
