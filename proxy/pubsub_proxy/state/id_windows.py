"""The id windows: for each identity, the ids of the latest events that it published with `?id=`.

A window is a least-recently-used set. An id that is sent again counts as new, even though its event
is skipped. Otherwise an import could push out old ids of its own, and its repeat would store those
events twice.

One request can bring a whole window of ids, in a step that cannot be interrupted. So what is done
for each id is left to built-in functions.
"""

from __future__ import annotations

import base64
import re
from collections import Counter, deque
from collections.abc import Iterable
from itertools import repeat, starmap
from typing import Any, NamedTuple

from pubsub_proxy.state.table import encoded_size
from pubsub_schemas.identity import Owner

ID_BYTES = 16  # An id is a hash, which `ingest.event_ids` defines.
PACKED_ID_BYTES = 22  # About what one takes in a record or a checkpoint.

_ID = re.compile(b".{%d}" % ID_BYTES, re.DOTALL)
_HEADING_BYTES = 40  # What a window takes in a checkpoint, beside its owner and ids.


def pack(ids: Iterable[bytes]) -> str:
    """The form in which records and checkpoints hold ids."""
    return base64.b64encode(b"".join(ids)).decode()


def unpack(packed: str) -> list[bytes]:
    return _ID.findall(base64.b64decode(packed))


class WindowUsage(NamedTuple):
    id: str  # The identity's name.
    ids: int

    @property
    def size(self) -> int:
        return len(self.id)


class IdWindow:
    """One identity's ids, as a queue made of two stacks. Only `IdWindows` changes it.

    A dict gives up only its last key in constant time, and an `OrderedDict` needs far more memory.
    So `_older` has its oldest id last, and is filled from `_newer` whenever it runs out.
    """

    __slots__ = ("_newer", "_older")

    def __init__(self) -> None:
        self._older: dict[bytes, None] = {}
        self._newer: dict[bytes, None] = {}

    def __len__(self) -> int:
        return len(self._older) + len(self._newer)

    def without_known(self, events: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """Those of these events, which are by id, whose ids it does not have."""
        new = events.copy()
        for stack in self._older, self._newer:
            _remove(new, stack if len(stack) < len(new) else filter(stack.__contains__, events))
        return new

    def oldest_first(self) -> list[bytes]:
        return [*reversed(self._older), *self._newer]

    def _add(self, ids: list[bytes]) -> None:
        for stack in filter(None, (self._older, self._newer)):
            _remove(stack, ids)
        self._newer.update(zip(ids, repeat(None)))

    def _shrink_to(self, count: int) -> None:
        if len(self._newer) >= count:
            self._older = {}
            if len(self._newer) > count:
                kept = zip(reversed(self._newer), repeat(None, count), strict=False)
                self._older, self._newer = dict(kept), {}
        else:
            deque(starmap(self._older.popitem, repeat((), len(self) - count)), maxlen=0)


class IdWindows:
    def __init__(self) -> None:
        self._by_org: dict[str, dict[str, IdWindow]] = {}
        self.ids_by_org = Counter[str]()
        self.encoded_bytes = 0  # About what all take in a checkpoint.

    def of(self, owner: Owner) -> IdWindow:
        return self.of_org(owner.org).get(owner.name) or IdWindow()

    def of_org(self, org: str) -> dict[str, IdWindow]:
        """Its windows, by name. None is empty."""
        return self._by_org.get(org, {})

    def usage_of(self, org: str) -> list[WindowUsage]:
        return [WindowUsage(name, len(each)) for name, each in self.of_org(org).items()]

    def items(self) -> Iterable[tuple[Owner, IdWindow]]:
        for org, windows in self._by_org.items():
            yield from ((Owner(org, name), window) for name, window in windows.items())

    def add(self, owner: Owner, packed: str, count_max: int | None = None) -> None:
        """Makes these the owner's latest ids, and drops its oldest past `count_max`."""
        if not (ids := unpack(packed)):
            return
        window = self.of(owner)
        if not (before := len(window)):
            self._by_org.setdefault(owner.org, {})[owner.name] = window
            self.encoded_bytes += encoded_size(owner) + _HEADING_BYTES
        if len(ids) == count_max:  # None of the old ids stays, so they need not be searched.
            window._older, window._newer = {}, {}
        window._add(ids)
        if count_max is not None:
            window._shrink_to(count_max)
        self._count(owner.org, len(window) - before)

    def delete(self, owner: Owner) -> None:
        self._count(owner.org, -len(self._by_org[owner.org].pop(owner.name)))
        self.encoded_bytes -= encoded_size(owner) + _HEADING_BYTES
        if not self._by_org[owner.org]:
            del self._by_org[owner.org], self.ids_by_org[owner.org]

    def _count(self, org: str, more: int) -> None:
        self.ids_by_org[org] += more
        self.encoded_bytes += more * PACKED_ID_BYTES


def _remove(table: dict[bytes, Any], ids: Iterable[bytes]) -> None:
    deque(map(table.pop, ids, repeat(None)), maxlen=0)
