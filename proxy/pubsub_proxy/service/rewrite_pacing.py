"""Makes an org that keeps rewriting its policies for one audience pause now and then. No I/O.

Each rewrite or delete voids the unsent matches of that org's events for that audience. If the next
always came before they had been matched again, a stream with such an event next would never move.

So rewrites go in short bursts, with pauses between. A pause must outlast that matching, whose
length is unknown, so pauses are PAUSE_S times 1, 2, 1, 4, 1, 2, 1, 8 and so on: mostly short, and
at times long. Bursts are counted from the log, so they hold for all proxies together.
"""

from __future__ import annotations

import math
from collections import OrderedDict

from pubsub_policy.audience import EVERYONE, Audience, audience_of_org, enclosing_audience
from pubsub_proxy.state.model import Change, EventsErased, PartnerChanged, PolicyChanged

BURST_S, PAUSE_S = 0.01, 0.08
_PAUSE_FACTOR_MAX = 16
_FORGOTTEN_S = 2  # An org starts afresh after this long without a rewrite.
_AUDIENCES_KEPT = 1024  # More than any one stream can be in.


def voided_by(change: Change) -> tuple[str, Audience] | None:
    """The org and audience whose unsent matches the change voids. Any such change is a rewrite."""
    match change:
        case PolicyChanged(org, _, old) if old is not None:
            return org, enclosing_audience(old.audience)
        case PartnerChanged(org, partner_org):
            return org, audience_of_org(partner_org)
        case EventsErased(org):
            return org, EVERYONE
    return None


class _Rewrites:
    def __init__(self) -> None:
        self.audiences = OrderedDict[Audience, None]()
        self.bursts = 0  # There is none until an audience is rewritten for the second time.
        self.burst_began_s = self.last_s = -math.inf

    @property
    def pause_s(self) -> float:
        return PAUSE_S * min(self.bursts & -self.bursts, _PAUSE_FACTOR_MAX)


class RewritePacing:
    def __init__(self) -> None:
        self._by_org = OrderedDict[str, _Rewrites]()  # The latest to have rewritten comes last.

    def follow(self, org: str, audience: Audience, now_s: float) -> None:
        """Call it for each rewrite that the log has taken."""
        while self._by_org and next(iter(self._by_org.values())).last_s < now_s - _FORGOTTEN_S:
            self._by_org.popitem(last=False)
        own = self._by_org.setdefault(org, _Rewrites())
        self._by_org.move_to_end(org)
        # A write that was let in at the end of a burst comes a little after it, and starts none.
        follows_pause = now_s - own.last_s >= own.pause_s / 2
        is_late = now_s > own.burst_began_s + BURST_S
        if is_late and follows_pause and (own.bursts or audience in own.audiences):
            own.bursts, own.burst_began_s = own.bursts + 1, now_s
        own.last_s = now_s
        own.audiences[audience] = None
        if len(own.audiences) > _AUDIENCES_KEPT:
            own.audiences.popitem(last=False)

    def is_paced(self, org: str, now_s: float) -> bool:
        own = self._by_org.get(org)
        return own is not None and own.bursts > 0 and now_s < own.last_s + _FORGOTTEN_S

    def delay_s(self, org: str, now_s: float) -> float:
        """How long the org's next write of a policy must wait. Ask again after that."""
        own = self._by_org.get(org)
        if own is None or now_s <= own.burst_began_s + BURST_S:
            return 0
        return max(0, own.last_s + own.pause_s - now_s)
