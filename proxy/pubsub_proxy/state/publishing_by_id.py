"""The commands behind `?id=`: to publish only events whose ids are new, and to delete a window."""

from __future__ import annotations

from typing import NamedTuple

from pubsub_proxy.log import entries
from pubsub_proxy.state import commands
from pubsub_proxy.state.dedup import DedupEntry
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Usage
from pubsub_schemas.errors import NotFound, OverQuota
from pubsub_schemas.identity import Owner

_WAY_OUT = "have an admin delete one that is no longer needed (`pubsub-sgx id-window list`)"


class RequestIds(NamedTuple):
    """The ids of one request's events."""

    events: dict[bytes, bytes]  # The first event with each id, in the request's order.
    latest: str  # The ids that were sent last, as many as a window holds, packed oldest first.


class Outcome(NamedTuple):
    position: int  # Of the last event that was stored, if any was.
    accepted: int
    size: int  # The bytes of the accepted events.


def publish(
    owner: Owner,
    request: commands.Publication,
    ids: RequestIds,
    state: State,
    pending: PendingRecord,
) -> Outcome | DedupEntry:
    """As `commands.publish`, but leaves out each event whose id is in the owner's window.

    The events and their ids go into one entry, so neither is ever stored without the other.
    """
    pending.check_room(size := len(request.lines) + len(ids.latest))
    if first := commands.find_repeat(owner, request, state, pending):
        return first
    # A request that fills the record by itself is spared claiming its many ids.
    fills_record = size > pending.bytes_free
    if not fills_record:
        pending.claim(("ids", owner), ids.events)
    new = state.id_windows.of(owner).without_known(ids.events)
    accepted = len(new)
    growth = _check_quotas(owner, accepted, state, pending)
    commands.check_publishable(owner, request.to, state, pending)
    lines = request.lines if accepted == request.event_count else b"\n".join(new.values())
    entry = entries.PublishedWithIds(
        *(pending.time_ns, *owner, accepted, len(lines)),
        *(request.to, request.key, request.fingerprint),
        skipped=request.event_count - accepted,
        ids=ids.latest,
        window=state.limits.max_ids,
    )
    pending.add(entry, len(ids.latest))
    pending.add_events(lines, accepted)
    pending.grow(("ids", owner), growth)
    pending.grow(("ids", owner.org), growth)
    if fills_record:
        pending.close()
    return Outcome(pending.position, accepted, len(lines))


def delete_window(by: Owner, name: str, state: State, pending: PendingRecord) -> None:
    if name not in state.id_windows.of_org(by.org):
        raise NotFound("this identity has no id window", "see GET /v1/id-windows")
    pending.add(entries.IdWindowDeleted(pending.time_ns, *by, name))
    pending.close()  # So that no event is skipped for an id that has just been deleted.


def _check_quotas(owner: Owner, new_ids: int, state: State, pending: PendingRecord) -> Usage:
    """Returns by how many windows (`items`) and ids (`size`) the org would grow, if it may.

    Room is never made by dropping ids that a window still promises. What does not grow is never
    refused, so a full window and a repeated import go on working in an org that is at its limit.
    """
    limits, windows = state.limits, state.id_windows
    before = len(windows.of(owner)) + pending.growth(("ids", owner)).size
    growth = Usage(int(new_ids > 0 and not before), max(0, min(new_ids, limits.max_ids - before)))
    of_org = Usage(len(windows.of_org(owner.org)), windows.ids_by_org[owner.org])
    after = of_org.plus(pending.growth(("ids", owner.org))).plus(growth)
    if growth.items and after.items > limits.max_id_windows:
        problem = f"your org would have over {limits.max_id_windows} id windows"
        raise OverQuota(problem, f"{_WAY_OUT}, or the operator raise `max_id_windows`", field="id")
    if growth.size and after.size > limits.max_org_ids:
        problem = f"your org's id windows would hold over {limits.max_org_ids} ids"
        raise OverQuota(problem, f"{_WAY_OUT}, or the operator raise `max_org_ids`", field="id")
    return growth
