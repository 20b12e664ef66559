"""What may be written while the time is in doubt, and the command that rewinds the log's time.

The log's time is that of its last entry. It decides which policies cover an event, and only a
rewind sets it back.

The time is in doubt just after the clock has stepped, and while the log's time is well ahead of the
clock. In the second case a proxy cannot tell which is wrong: its clock may have fallen behind, or a
clock may have been ahead when an earlier entry was written. Only an operator can.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable

from pubsub_proxy.log import entries
from pubsub_proxy.state import rewinding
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


def check_unambiguous(bounds_ns: Callable[[], list[int]], pending: PendingRecord) -> None:
    """Refuses a write whose effect depends on which of the times in doubt is right.

    `bounds_ns` gives the `since` and `until` values that matter to the write, in order.
    """
    earliest_ns = pending.time_ns - lead_ns(pending.time_ns, pending.now_ns)
    latest_ns = max(pending.time_ns, pending.now_ns + pending.doubt_ns if pending.doubt_ns else 0)
    if earliest_ns < latest_ns and (bounds := bounds_ns()):
        first_later = bisect_right(bounds, earliest_ns)
        if first_later < len(bounds) and bounds[first_later] <= latest_ns:
            problem = "the broker is unsure of the time, and a policy may or may not be in force"
            fix = "its operator must check its clock; deleting a policy still works"
            raise Unavailable(problem, fix, code="time_in_doubt")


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
    to_ns = pending.now_ns - pending.now_ns % entries.TICK_NS
    end_ns = rewinding.plan(state, pending.number, to_ns).end_ns
    pending.add(entries.TimeRewound(end_ns, "", "", to_ns))
    pending.close()
    return state.time_ns, end_ns
