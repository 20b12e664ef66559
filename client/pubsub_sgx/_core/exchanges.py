"""How a request is made: its retries, what a lost answer means, and following a list's pages."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Generic, TypeVar, cast
from urllib.parse import urlencode

from pubsub_sgx._core import codec, conditions, targets
from pubsub_sgx._core.retry import Backoff, may_have_applied
from pubsub_sgx._core.steps import Answer, Clock, Failure, Request, Sleep, Steps
from pubsub_sgx._errors import PubSubError, UnavailableError
from pubsub_sgx._models import Document

OUTCOME_UNKNOWN = "outcome_unknown"

T = TypeVar("T")


class Pages(Generic[T]):
    """Fetches one of the API's paginated lists, a page at a time."""

    def __init__(self, call: Callable[[str, str], Steps[dict[str, Any]]], collection: str) -> None:
        self._call = call
        self._collection = self._target = collection
        self.has_more = True

    def fetch(self) -> Steps[list[T]]:
        answer = yield from self._call("GET", self._target)
        self.has_more = answer["next"] is not None
        separator = "&" if "?" in self._collection else "?"
        self._target = f"{self._collection}{separator}{urlencode({'after': answer['next']})}"
        return cast(list[T], answer["items"])


@dataclass(frozen=True)
class Exchanges:
    """`proved` returns the facts of the latest attestation."""

    url: str
    anonymous: bool
    retry_for_s: float
    batch_bytes: int
    clock: Clock
    proved: Callable[[], dict[str, Any]]

    def _call(self, method: str, target: str, body: object = None) -> Steps[dict[str, Any]]:
        return self._exchange(Request(method, target, None if body is None else codec.encode(body)))

    def _put(
        self,
        item: str,
        document: Document,
        headers: dict[str, str],
        is_as_sent: Callable[[dict[str, Any], Any], bool],
    ) -> Steps[dict[str, Any]]:
        """PUT a document, and find out what happened to a conditional write whose answer was lost.

        If such a write succeeded, its retry fails the precondition. So the item is then read, and
        the write counts as made if the item equals what was sent.
        """
        body = codec.encode(document)
        is_edit = "If-Match" in headers or (isinstance(document, Mapping) and "etag" in document)
        target = targets.with_etag(item, is_edit)
        try:
            return (yield from self._exchange(Request("PUT", target, body, headers)))
        except UnavailableError as error:
            if error.code != OUTCOME_UNKNOWN:
                raise
            with suppress(PubSubError):
                stored = yield from self._call("GET", targets.with_etag(item, True))
                if is_as_sent(stored, codec.decode(body)):
                    # Putting back what is stored changes nothing, and gives the lost warnings.
                    return (yield from self._call("PUT", target, stored))
            raise

    def _delete(self, item: str, if_match: str | None) -> Steps[dict[str, Any]]:
        return self._exchange(Request("DELETE", item, None, conditions.condition_headers(if_match)))

    def _exchange(
        self,
        request: Request,
        *,
        repeatable: bool = True,
        events: int = 0,
        doubt: str = "",
        is_gone_when_done: bool = True,
    ) -> Steps[dict[str, Any]]:
        """Make a request until it is answered, refused, or out of time.

        If it fails and may have taken effect all the same, `doubt` makes that an `outcome_unknown`
        with this advice.
        """
        backoff = Backoff(self.url, self.retry_for_s)
        in_doubt = False
        try:
            while True:
                outcome: Answer | Failure = yield request
                if isinstance(outcome, Answer):
                    if HTTPStatus.OK <= outcome.status < HTTPStatus.MULTIPLE_CHOICES:
                        in_doubt = True
                        return self._document(outcome)
                    gone = request.method == "DELETE" and outcome.status == HTTPStatus.NOT_FOUND
                    if gone and in_doubt and is_gone_when_done:
                        return {}  # The try whose answer was lost deleted it.
                    if outcome.status == HTTPStatus.PRECONDITION_FAILED and in_doubt:
                        raise UnavailableError(
                            "an answer was lost, and the item is no longer as it was read, so this "
                            "write may or may not have been made; read what is stored now",
                            OUTCOME_UNKNOWN,
                        )
                in_doubt = in_doubt or may_have_applied(outcome)
                if in_doubt and not repeatable:
                    backoff.reset_deadline(retry_for_s=0)
                yield Sleep(backoff.pause_s(outcome, self.clock()))
        except PubSubError as error:
            if in_doubt and doubt:
                raise UnavailableError(f"{error}. So {doubt}", OUTCOME_UNKNOWN) from None
            error.in_doubt = events if in_doubt else 0
            raise

    def _document(self, answer: Answer) -> dict[str, Any]:
        with suppress(ValueError):
            document = codec.decode(answer.body or b"{}")
            if isinstance(document, dict):
                return document
        raise UnavailableError(f"{self.url} does not answer as a broker does; check the URL")
