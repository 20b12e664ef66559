"""What the routes for stored items share: ETags, preconditions and responses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import orjson
from flask import Response

from pubsub_proxy.adapters.http.conditions import body_precondition, header_preconditions
from pubsub_proxy.adapters.http.control.call import ControlCall, answer
from pubsub_proxy.service.values import Precondition
from pubsub_schemas.documents import member
from pubsub_schemas.errors import Invalid
from pubsub_schemas.filter_warnings import DocumentWarning, warnings_field

T = TypeVar("T")

WITH_ETAG = ("with_etag",)  # The query parameters of every route that answers with items.


class Resources(Generic[T]):
    """One request's handling of one kind of item. `show` renders an item as a JSON object."""

    def __init__(
        self, call: ControlCall, noun: str, etag: Callable[[T], str], show: Callable[[T], bytes]
    ) -> None:
        self._noun, self._etag, self._show = noun, etag, show
        self._from_headers = header_preconditions(call.http.header_lines)
        self._with_etag = call.flag("with_etag")

    def preconditions(self, body_etag: object = None, place: str = "") -> list[Precondition]:
        """Those of the headers, and that of the `etag` which the body has at `place`, if any."""
        if body_etag is None:
            return self._from_headers
        return [*self._from_headers, body_precondition(body_etag, member(place, "etag"))]

    def answer_get(self, item: T) -> Response:
        etag = self._etag(item)
        for precondition in self._from_headers:
            if not precondition.must_match and not precondition.holds(etag):
                return Response(status=304, headers={"ETag": etag, "Cache-Control": "no-store"})
            precondition.check(self._noun, etag)
        return answer(self.document(item), etag=etag)

    def answer_put(
        self, item: T, is_new: bool, location: str, warnings: Iterable[DocumentWarning]
    ) -> Response:
        document = self.document(item, warnings)
        return answer(document, 201 if is_new else 200, location, self._etag(item))

    def document(self, item: T, warnings: Iterable[DocumentWarning] = ()) -> orjson.Fragment:
        shown = self._show(item)
        etag = {"etag": self._etag(item)} if self._with_etag else {}
        # The two objects are joined as text, which saves parsing an item that may be megabytes.
        if members := etag | warnings_field(warnings):
            shown = shown[:-1] + b"," + orjson.dumps(members)[1:]
        return orjson.Fragment(shown)


def take_id(document: Any, item_id: str, error: type[Invalid] = Invalid, name: str = "id") -> None:
    """Removes the document's id, so that the response to a GET can be PUT back unchanged."""
    if isinstance(document, dict) and document.pop(name, item_id) != item_id:
        problem = f"it is not the {name} in the path"
        raise error(name, problem, f"PUT to that {name}, or leave it out")
