"""Which audiences an org's events can reach, judged without looking at the events or at filters.

It may name too many, but never too few. That is enough for a stream to pass over events that cannot
be for it, and for the proxy to leave alone those that can be for none of its streams.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Set
from functools import lru_cache

from pubsub_policy.audience import Audience, audience_of_one
from pubsub_proxy.log.records import Published
from pubsub_proxy.state.model import PolicyChanged, StoredPolicy
from pubsub_schemas.identity import Owner
from pubsub_schemas.link import Run
from pubsub_schemas.meter import UNMETERED, overlap


def named_by(request: Published | Run) -> list[Audience]:
    """The audiences that get a request's events with no policy: its sender, and its `to`."""
    sender = _audience_of_sender(request.org, request.name)
    return [sender] if request.to is None else [sender, *map(Audience, request.to)]


@lru_cache(maxsize=4096)
def _audience_of_sender(org: str, name: str) -> Audience:
    return audience_of_one(Owner(org, name))


class Reach:
    def __init__(self) -> None:
        self._granted: dict[str, Counter[Audience]] = {}  # By org: its policies for each audience.

    def add(self, policies: Iterable[tuple[str, StoredPolicy]]) -> None:
        for org, policy in policies:
            self._granted.setdefault(org, Counter())[policy.audience] += 1

    def follow(self, change: PolicyChanged) -> None:
        if change.new is not None:
            self.add([(change.org, change.new)])
        if change.old is not None:
            counts = self._granted[change.org]
            counts[change.old.audience] -= 1
            if not counts[change.old.audience]:
                del counts[change.old.audience]
            if not counts:
                del self._granted[change.org]

    def grants_any(self, org: str, audiences: Set[Audience]) -> bool:
        return overlap(self._granted.get(org, ()), audiences, UNMETERED)

    def test_for(self, audiences: Set[Audience]) -> Callable[[Published | Run], bool]:
        """Tests whether a request's events can reach any of them, as the policies stand now."""
        is_granted: dict[str, bool] = {}

        def can_reach(request: Published | Run) -> bool:
            if request.to is None and request.org not in is_granted:
                is_granted[request.org] = self.grants_any(request.org, audiences)
            if request.to is None and is_granted[request.org]:
                return True
            return any(each in audiences for each in named_by(request))

        return can_reach
