"""`AsyncResults`: performs the steps of `_core.queries`, in the task that reads."""

from collections.abc import Awaitable
from typing import Self

from pubsub_sgx._base import BaseResults
from pubsub_sgx._core.steps import run_async
from pubsub_sgx._models import Event


class AsyncResults(BaseResults[Awaitable[object]]):
    """`Results` for asyncio. Cancelling a read loses no event."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if (event := await run_async(self._query.next_event(), self._perform)) is None:
            raise StopAsyncIteration
        return event
