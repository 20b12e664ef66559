"""What may be written while the log's time is ahead of the clock, and the command that ends that.

A proxy cannot tell which of the two is wrong: its clock may have fallen behind, or a clock may have
been ahead when an earlier entry was written. Only an operator can.
"""

from __future__ import annotations

from bisect import bisect_right

from pubsub_proxy.log import records
from pubsub_proxy.state.pending_record import MustWait, PendingRecord
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import Conflict, Unavailable
from pubsub_schemas.times import SECOND_NS, format_time

# A smaller lead comes from proxies' clocks that differ a little, and ends by itself in that time.
_LEAD_MAX_NS = 600 * SECOND_NS
_CALLERS_SKEW_MAX_NS = 60 * SECOND_NS

FIX = "correct the clock or, if it is right, run `pubsub-sgx cluster rewind-time`"


def lead_ns(log_time_ns: int, now_ns: int) -> int:
    """How far the log's time is ahead of the clock; 0 if they agree, or the clock is ahead."""
    return lead if (lead := log_time_ns - now_ns) > _LEAD_MAX_NS else 0


def check_grants_are_certain(org: str, state: State, pending: PendingRecord) -> None:
    """Refuses events whose recipients depend on whether the log's time or the clock is right."""
    if not lead_ns(pending.time_ns, pending.now_ns):
        return
    bounds_ns = state.policy_bounds_ns(org)
    if bisect_right(bounds_ns, pending.now_ns) != bisect_right(bounds_ns, pending.time_ns):
        problem = "the log's time is ahead of the clock, and a policy starts or ends in between"
        raise Unavailable(problem, f"the broker's operator must {FIX}", code="time_in_doubt")


def rewind(callers_now_ns: int, state: State, pending: PendingRecord) -> tuple[int, int]:
    """Sets the log's time back to the clock's, if it is ahead. Gives it before and after.

    A rewind to a wrong time would put events under policies that had ended before them, and cannot
    be undone. So the caller's clock must agree with the proxy's.
    """
    if abs(callers_now_ns - pending.now_ns) > _CALLERS_SKEW_MAX_NS:
        problem = f"by the proxy's clock it is {format_time(pending.now_ns)}"
        fix = "correct whichever clock is wrong first"
        raise Conflict(problem, fix, field="now", code="clocks_differ")
    if not lead_ns(state.time_ns, pending.now_ns):
        return state.time_ns, state.time_ns
    if pending.entries:  # A rewind corrects the records before its own, so it needs one to itself.
        raise MustWait
    to_ns = pending.now_ns - pending.now_ns % records.TICK_NS
    end_ns = state.plan_rewind(pending.number, to_ns).end_ns
    pending.add(records.TimeRewound(end_ns, "", "", to_ns))
    pending.close()
    return state.time_ns, end_ns
