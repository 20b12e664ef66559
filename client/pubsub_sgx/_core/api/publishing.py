"""Publishing events, and the ids that the broker remembers of them."""

import hashlib
from collections.abc import Iterable, Mapping

from pubsub_sgx._core import flat, targets
from pubsub_sgx._core.batch import EventBatch, split
from pubsub_sgx._core.exchanges import Exchanges, Pages
from pubsub_sgx._core.steps import Request, Steps
from pubsub_sgx._core.targets import Groups, events_target, new_id
from pubsub_sgx._errors import InputError, PubSubError, UnavailableError
from pubsub_sgx._models import (
    Document,
    IdWindow,
    Receipt,
)


class PublishingApi(Exchanges):
    def publish(
        self,
        events: Document | Iterable[Document],
        *,
        to: Groups = None,
        idempotency_key: str | None = None,
        flatten: bool = False,
        id: str | None = None,  # noqa: A002
        topic: str | None = None,
    ) -> Steps[Receipt]:
        """Store one event, or any number in order, and return once they are on disk.

        Many events go as several requests, each all or nothing; an error says how many were
        `stored`. With `to`, those groups get the events whole and no standing policy applies.
        Repeating a call with its `idempotency_key`, within 10 minutes, stores only what is missing.
        `flatten` sends {"a": {"b": 1}} as {"a_b": 1}, and refuses keys that would collide.
        `id` is a path. An event is skipped if this identity has lately sent its value there.
        `topic` is given to each of the events.
        """
        target = events_target(to, id, topic)
        if isinstance(events, str | bytes) or not isinstance(events, Iterable):
            raise InputError(f"publish takes a dict or dicts, not {type(events).__name__}")
        many = [events] if isinstance(events, Mapping) else events
        stored, skipped, cursor = 0, 0, None
        try:
            for batch in split(many, self.batch_bytes, flat.encoder(flatten), topic):
                key = None if idempotency_key is None else _batch_key(idempotency_key, stored)
                receipt = yield from self.send_batch(batch, target, key)
                cursor = receipt.cursor or cursor
                skipped += receipt.skipped
                stored += len(batch.events)
        except Exception as error:
            if isinstance(error, PubSubError):
                error.stored = stored
            if stored:
                error.add_note(f"The first {stored} events were stored.")
            raise
        return Receipt(stored - skipped, cursor, skipped)

    def send_batch(self, batch: EventBatch, target: str, key: str | None = None) -> Steps[Receipt]:
        headers = {
            "Idempotency-Key": key or new_id(),
            "Content-Type": "application/x-ndjson",
        }
        request = Request("POST", target, batch.body(), headers)
        answer = yield from self._exchange(request, events=len(batch.events))
        accepted, skipped = answer.get("accepted"), answer.get("skipped", 0)
        if not isinstance(skipped, int) or accepted != len(batch.events) - skipped:
            error = UnavailableError(f"{self.url} did not confirm the events; check the URL")
            error.in_doubt = len(batch.events)
            raise error
        return Receipt(answer["accepted"], answer["cursor"], skipped)

    def list_id_windows(self) -> Pages[IdWindow]:
        """The id windows of the org's identities, fetched a page at a time."""
        return Pages(self._call, targets.ID_WINDOWS)

    def delete_id_window(self, name: str) -> Steps[None]:
        """Forget the ids that an identity of the org has sent. Its repeats are stored again."""
        yield from self._call("DELETE", targets.item(targets.ID_WINDOWS, name))


def _batch_key(key: str, offset: int) -> str:
    """A key for the request that starts at this event, fit for a header whatever `key` holds."""
    return hashlib.sha256(f"{offset}:{key}".encode(errors="surrogatepass")).hexdigest()
