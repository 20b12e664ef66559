"""The limits on how many items an identity or an org may store, and on how large they are."""

from __future__ import annotations

from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Usage, org_of
from pubsub_schemas.errors import OverQuota
from pubsub_schemas.identity import Owner


def reserve(
    what: str,
    owner: Owner | str,
    usage: Usage,
    growth: Usage,
    count_max: int,
    state: State,
    pending: PendingRecord,
    fix: str = "delete some first",
) -> None:
    """Raises OverQuota unless a table with that usage may grow so, beside the rest of the record.

    What does not grow is never refused, so an org that is over a lowered limit can still shrink.
    """
    limits, org = state.limits, org_of(owner)
    after = usage.plus(pending.growth((what, owner))).plus(growth)
    if growth.items > 0 and after.items > count_max:
        raise OverQuota(f"this would make over {count_max} {what}", fix)
    if growth.size > 0 and after.size > limits.max_stored_bytes:
        problem = f"the {what} would take over {limits.max_stored_bytes} bytes"
        raise OverQuota(problem, fix)
    memory_bytes = state.memory_bytes(org) + pending.growth(org).plus(growth).memory_bytes
    if growth.memory_bytes > 0 and memory_bytes > limits.max_org_memory_bytes:
        problem = (
            "your org's subscriptions, policies and partners would need over "
            f"{limits.max_org_memory_bytes} bytes of memory"
        )
        raise OverQuota(problem, f"{fix}, or use shorter lists")
    pending.grow((what, owner), growth)
    pending.grow(org, growth)
