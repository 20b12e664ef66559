"""What the routes of every kind of editable item share: ETags, preconditions and answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Generic

import orjson
from flask import Response

from pubsub_proxy.adapters.http.conditions import body_precondition, header_preconditions
from pubsub_proxy.adapters.http.control.call import Call, answer, no_content
from pubsub_proxy.state.preconditions import Guard, guarded
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import T
from pubsub_proxy.state.writer import Command
from pubsub_schemas.documents import member
from pubsub_schemas.errors import Invalid, NotFound
from pubsub_schemas.filter_warnings import DocumentWarning, warnings_field

WITH_ETAG = ("with_etag",)  # The query parameters of every route that answers with items.


class Resources(Generic[T]):
    """The caller's items of one kind, such as policies, for the length of one request.

    `find` raises NotFound for an id that the caller has no item of. `show` gives a JSON object.
    """

    def __init__(
        self,
        call: Call,
        noun: str,
        find: Callable[[State, str], T],
        etag: Callable[[T], str],
        show: Callable[[T], bytes],
    ) -> None:
        self._call, self._noun = call, noun
        self._find, self._etag, self._show = find, etag, show
        self._preconditions = header_preconditions(call.scope["headers"])
        self._with_etag = call.flag("with_etag")

    def get(self, item_id: str) -> Response:
        item = self._call.read(lambda state: self._find(state, item_id))
        etag = self._etag(item)
        for precondition in self._preconditions:
            if not precondition.must_match and not precondition.holds(etag):
                return Response(status=304, headers={"ETag": etag, "Cache-Control": "no-store"})
            precondition.check(self._noun, etag)
        return answer(self._document(item), etag=etag)

    def page(self, items: Callable[[State], Iterable[T]]) -> Response:
        return self._call.page(items, self._document)

    def delete(self, item_id: str, command: Command[None]) -> Response:
        """A missing item is 404 whatever the preconditions, as RFC 9110, section 13.2.1 says."""
        guard = Guard(self._noun, partial(self._current_etag, item_id), self._preconditions)
        self._call.write(partial(guarded, [guard], command))
        return no_content()

    def put_guard(self, item_id: str | None, etag: object, place: str = "") -> Guard:
        """For a write to that id, or to a new one. `etag` is the one in the body, or None."""
        preconditions = self._preconditions
        if etag is not None:
            preconditions = [*preconditions, body_precondition(etag, member(place, "etag"))]
        noun = f"{self._noun} for {place}" if place else self._noun
        return Guard(noun, partial(self._etag_if_any, item_id), preconditions)

    def put_answer(
        self, item: T, is_new: bool, location: str, warnings: Iterable[DocumentWarning]
    ) -> Response:
        document = self._document(item, warnings)
        return answer(document, 201 if is_new else 200, location, self._etag(item))

    def _current_etag(self, item_id: str, state: State) -> str:
        return self._etag(self._find(state, item_id))

    def _etag_if_any(self, item_id: str | None, state: State) -> str | None:
        try:
            return None if item_id is None else self._current_etag(item_id, state)
        except NotFound:
            return None

    def _document(self, item: T, warnings: Iterable[DocumentWarning] = ()) -> orjson.Fragment:
        shown = self._show(item)
        etag = {"etag": self._etag(item)} if self._with_etag else {}
        # The two objects are joined as text, which saves parsing an item that may be megabytes.
        if members := etag | warnings_field(warnings):
            shown = shown[:-1] + b"," + orjson.dumps(members)[1:]
        return orjson.Fragment(shown)


def take_id(document: Any, item_id: str, error: type[Invalid] = Invalid) -> None:
    """Removes the `id` that an answer has, so that what a read gave can be put back as it is."""
    if isinstance(document, dict) and document.pop("id", item_id) != item_id:
        raise error("id", "it is not the id in the path", "PUT to that id, or leave it out")
