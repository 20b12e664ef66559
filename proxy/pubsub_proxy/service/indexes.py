"""What the role `grant` allows with the org's indexes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from pubsub_proxy.indexes.index import IndexName
from pubsub_proxy.service.roles import Role
from pubsub_proxy.state.indexes import delete_index, find_index, put_index
from pubsub_proxy.state.model import StoredIndex
from pubsub_proxy.state.preconditions import Guard, Precondition, guarded, index_etag
from pubsub_proxy.state.state import State
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import Invalid
from pubsub_schemas.filter_parser import check_key
from pubsub_schemas.paths import Meta
from pubsub_schemas.requests import check_id


class IndexStatus(NamedTuple):
    id: str
    path: str
    etag: str  # Of the definition alone.
    ready: bool  # On this proxy, since each builds its own.

    @property
    def size(self) -> int:
        return len(self.path)


class IndexKeeper(Role):
    ROLE = "grant"

    async def indexes(self) -> list[IndexStatus]:
        stored = await self._read(lambda state: state.indexes(self._owner.org).snapshot())
        return list(map(self._status, stored))

    async def get(self, name: str) -> IndexStatus:
        return self._status(await self._read(lambda s: find_index(s, self._owner.org, name)))

    async def put(
        self, name: str, document: Any, preconditions: Sequence[Precondition]
    ) -> tuple[IndexStatus, bool]:
        """Returns the index, and whether it is new. It ignores `ready`, which a GET has."""

        def etag_if_any(state: State) -> str | None:
            found = state.index_tables.find(self._owner.org, name)
            return None if found is None else index_etag(found)

        check_object(document, "", ["path"], ["ready"])
        if isinstance(check_key(document["path"], "path", self._broker.settings, Invalid), Meta):
            raise Invalid("path", "this is not a field of the event", "give a path such as `truck`")
        index = StoredIndex(check_id(name, "name"), document["path"])
        guards = [Guard("index", etag_if_any, preconditions)]
        command = partial(guarded, guards, partial(put_index, self._owner, index))
        is_new = await self._write_unwitnessed(command)
        return self._status(index), is_new

    async def delete(self, name: str, preconditions: Sequence[Precondition] = ()) -> None:
        def etag(state: State) -> str:
            return index_etag(find_index(state, self._owner.org, name))

        guards = [Guard("index", etag, preconditions)]
        command = partial(guarded, guards, partial(delete_index, self._owner, name))
        await self._write_unwitnessed(command)

    def _status(self, index: StoredIndex) -> IndexStatus:
        is_ready = self._broker.indexes.is_ready(IndexName(self._owner.org, index.path))
        return IndexStatus(index.id, index.path, index_etag(index), is_ready)
