"""`Results`: performs the steps of `_core.queries`, in the thread that reads."""

from typing import Self

from pubsub_sgx._base import BaseResults
from pubsub_sgx._core.steps import run
from pubsub_sgx._models import Event


class Results(BaseResults[object]):
    """A query's events, fetched a page at a time; for one reader.

    Reading raises GapError where events are missing. After any error, it can go on from there.
    """

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if (event := run(self._query.next_event(), self._perform)) is None:
            raise StopIteration
        return event
