"""What the role `operator` allows on the matchers: listing, adding, draining and removing them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pubsub_proxy.base.addresses import Address
from pubsub_proxy.log import entries, levels
from pubsub_proxy.matching.membership import Membership
from pubsub_proxy.matching.pool import Member
from pubsub_proxy.matching.settings import MATCHERS_MAX
from pubsub_proxy.service.roles import Role
from pubsub_proxy.state.model import MatcherState
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import Conflict, Invalid, NotFound, OverQuota, Unavailable

_ADD_WAIT_S = 10
_DRAIN_WAIT_S = 20
_POLL_S = 0.02
_ADDRESSES_MAX = 10_000  # The state also keeps the addresses of removed matchers.


class MatcherOperator(Role):
    ROLE = "operator"

    async def describe(self) -> dict[str, Any]:
        """The matchers, and the log's feature level beside the highest that this proxy reads."""
        await self._read(lambda _: self._broker.membership.review())
        return {
            "level": self._broker.log.level,
            "max_level": levels.LATEST,
            "partitions": self._broker.settings.partitions,
            "replicas": self._broker.settings.replicas or len(self._broker.pool.grid),
            "matchers": [_show(member) for member in self._broker.pool],
        }

    async def add(self, address: Address | None) -> dict[str, Any]:
        """With no address, this proxy starts a matcher of its own."""
        if len(self._broker.pool.members) >= MATCHERS_MAX:
            raise OverQuota(f"there are {MATCHERS_MAX} matchers already", "remove one first")
        if address is not None:
            await self._set(name := str(address), MatcherState.ACTIVE)
        elif self._broker.membership.can_launch:
            name = await self._read(lambda _: self._broker.membership.launch())
        else:
            fix = "start one, and give its address"
            raise Invalid("address", "only `serve` starts matchers", fix)
        member = self._member(name)
        with suppress(TimeoutError):
            await _until(lambda: member.link.connected and member.is_settled, _ADD_WAIT_S)
        return _show(member)

    async def drain(self, name: str) -> dict[str, Any]:
        return await self._move_partitions_off(name, MatcherState.DRAINED)

    async def remove(self, name: str) -> None:
        await self._move_partitions_off(name, MatcherState.LEAVING)

    async def _move_partitions_off(self, name: str, state: MatcherState) -> dict[str, Any]:
        member = await self._read(lambda _: self._member(name))
        await self._set(name, state)
        try:
            await _until(lambda: not member.held, _DRAIN_WAIT_S)
        except TimeoutError:
            fix = "check that the other matchers are connected, and call this again"
            raise Unavailable("its partitions are still moving", fix) from None
        self._broker.membership.review()
        return _show(member)

    async def _set(self, name: str, state: MatcherState) -> None:
        """A matcher that this proxy started is known only here. Any other's state is in the log."""
        membership = self._broker.membership
        if name in membership.own:
            _check_not_last(membership, name, state)
            membership.own[name] = state
        else:
            await self._write_unwitnessed(partial(_set_in_log, membership, name, state))
        membership.review()

    def _member(self, name: str) -> Member:
        self._broker.membership.review()
        if name not in self._broker.pool.members:
            raise NotFound("there is no matcher of this name", "see GET /v1/cluster")
        return self._broker.pool.members[name]


def _set_in_log(
    membership: Membership, name: str, new: MatcherState, state: State, pending: PendingRecord
) -> None:
    pending.claim("matchers")
    _check_not_last(membership, name, new)
    if name not in state.matchers and len(state.matchers) >= _ADDRESSES_MAX:
        raise OverQuota("too many addresses have been used", "use an earlier one again")
    pending.add(entries.MatcherSet(pending.time_ns, "", "", name, new))


def _check_not_last(membership: Membership, name: str, state: MatcherState) -> None:
    if MatcherState.ACTIVE not in {**membership.desired_states(), name: state}.values():
        raise Conflict("this is the last active matcher", "add another first", code="last_matcher")


async def _until(condition: Callable[[], bool], timeout_s: float) -> None:
    async with asyncio.timeout(timeout_s):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_S)


def _show(member: Member) -> dict[str, Any]:
    return {
        "name": member.link.name,
        "address": str(member.link.address),
        "state": member.state,
        "connected": member.link.connected,
        "silent_s": round(member.link.silent_s, 1),
        "interpreter": member.link.interpreter,
        "partitions": member.serving.bit_count(),
    }
